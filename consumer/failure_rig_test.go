package consumer

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/internal/sched"
)

type rigMessage = Message[string, []byte]

var (
	rigTopic   = keyweir.RawTopic("orders")
	errRigCall = errors.New("the call failed")
)

// failureRig runs a consumer's routes and scheduler with no broker, on
// synctest's clock, so that waits are exact and take no real time.
type failureRig struct {
	*Consumer
	t     *testing.T
	parts map[string]*sched.Partition
	next  map[string]int64

	mu      sync.Mutex // guards the fields below
	calls   []rigCall
	dropped []Failure
	logged  strings.Builder
}

type rigCall struct {
	at       time.Time
	messages []rigMessage
	err      error
}

func onFakeClock(t *testing.T, test func(t *testing.T, r *failureRig)) {
	synctest.Test(t, func(t *testing.T) {
		test(t, &failureRig{t: t, parts: map[string]*sched.Partition{}, next: map[string]int64{}})
	})
}

// start gives each handler one partition.
func (r *failureRig) start(cfg Config, handlers ...Handler) {
	cfg.Group = "group"
	cfg.Cluster = keyweir.Cluster{Brokers: []string{"127.0.0.1:1"}, Logger: slog.New(slog.NewTextHandler(r, nil))}
	var err error
	if r.Consumer, err = New(cfg, handlers...); err != nil {
		r.t.Fatal(err)
	}
	r.group = nil // which never joins, and so would let no call start
	r.sched.Start()
	for topic, rt := range r.routes {
		r.parts[topic], _ = rt.sched.Open(context.Background(), 0, 0, nil)
	}
	r.t.Cleanup(func() {
		for _, p := range r.parts {
			p.Close()
		}
		synctest.Wait()
		r.sched.Close()
	})
}

func (r *failureRig) Write(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.logged.Write(p)
}

func (r *failureRig) logText() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.logged.String()
}

// dropping is a dead-letter setting that keeps what it is given.
func (r *failureRig) dropping() DeadLetter {
	return DeadLetter{Drop: func(_ context.Context, f Failure) error {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.dropped = append(r.dropped, f)
		return nil
	}}
}

// add queues records written as "key" or "key=value".
func (r *failureRig) add(records ...string) { r.addTo(rigTopic.Name(), records...) }

func (r *failureRig) addTo(topic string, records ...string) {
	var fetched []*kgo.Record
	for _, record := range records {
		key, value, _ := strings.Cut(record, "=")
		fetched = append(fetched, &kgo.Record{Key: []byte(key), Value: []byte(value), Offset: r.next[topic]})
		r.next[topic]++
	}
	r.parts[topic].Add(fetched)
}

// pass lets d go by, and everything that is then due happen.
func (r *failureRig) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// batches wraps fn so that its calls are noted.
func (r *failureRig) batches(fn func(context.Context, []rigMessage) error) func(context.Context, []rigMessage) error {
	return func(ctx context.Context, messages []rigMessage) error {
		call := rigCall{at: time.Now(), messages: slices.Clone(messages)}
		call.err = fn(ctx, messages)
		r.mu.Lock()
		defer r.mu.Unlock()
		r.calls = append(r.calls, call)
		return call.err
	}
}

// singly is batches for a handler of single records.
func (r *failureRig) singly(fn func(context.Context, rigMessage) error) func(context.Context, rigMessage) error {
	noted := r.batches(func(ctx context.Context, messages []rigMessage) error { return fn(ctx, messages[0]) })
	return func(ctx context.Context, m rigMessage) error { return noted(ctx, []rigMessage{m}) }
}

// eitherWay runs test with a handler of single records and with one of batches.
func eitherWay(t *testing.T, test func(t *testing.T, r *failureRig, handle rigHandle)) {
	for _, kind := range []string{"single", "batch"} {
		t.Run(kind, func(t *testing.T) {
			onFakeClock(t, func(t *testing.T, r *failureRig) {
				test(t, r, func(topic keyweir.Topic[string, []byte], fn func(context.Context, []rigMessage) error) Handler {
					if kind == "batch" {
						return HandleBatch(topic, Batch{MaxRecords: 8}, r.batches(fn))
					}
					return Handle(topic, r.singly(func(ctx context.Context, m rigMessage) error { return fn(ctx, []rigMessage{m}) }))
				})
			})
		})
	}
}

type rigHandle = func(keyweir.Topic[string, []byte], func(context.Context, []rigMessage) error) Handler

func rigSucceed(context.Context, []rigMessage) error { return nil }

func (r *failureRig) ended() []rigCall {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.calls)
}

// wantCalls compares the offsets in each call that has ended.
func (r *failureRig) wantCalls(want ...[]int64) {
	r.t.Helper()
	var got [][]int64
	for _, call := range r.ended() {
		var offsets []int64
		for _, m := range call.messages {
			offsets = append(offsets, m.Offset)
		}
		got = append(got, offsets)
	}
	if !slices.EqualFunc(got, want, slices.Equal) {
		r.t.Errorf("the calls had offsets %v, want %v", got, want)
	}
}

// wantSucceeded checks that n records were in calls that returned nil, each
// once and in its key's order.
func (r *failureRig) wantSucceeded(n int) {
	r.t.Helper()
	last, got := map[string]int64{}, 0
	for _, call := range r.ended() {
		for _, m := range call.messages {
			if call.err != nil {
				break
			}
			if before, ok := last[m.Key]; ok && m.Offset <= before {
				r.t.Fatalf("key %q had offset %d after %d", m.Key, m.Offset, before)
			}
			last[m.Key] = m.Offset
			got++
		}
	}
	if got != n {
		r.t.Errorf("%d records succeeded, want %d", got, n)
	}
}

// wantDropped compares the dropped records' offsets, and returns the records.
func (r *failureRig) wantDropped(want ...int64) []Failure {
	r.t.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	var got []int64
	for _, f := range r.dropped {
		got = append(got, f.Offset)
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		r.t.Fatalf("offsets %v were dropped, want %v", got, want)
	}
	return slices.Clone(r.dropped)
}

// wantDone compares how many records are done, in any way.
func (r *failureRig) wantDone(want int64) {
	r.t.Helper()
	if got := r.routes[rigTopic.Name()].sched.Status().Done; got != want {
		r.t.Errorf("%d records are done, want %d", got, want)
	}
}

// wantLowest compares the lowest unfinished offset, which is what a commit says.
func (r *failureRig) wantLowest(want int64) {
	r.t.Helper()
	if got := r.parts[rigTopic.Name()].Status().Lowest; got != want {
		r.t.Errorf("the lowest unfinished offset is %d, want %d", got, want)
	}
}

func (r *failureRig) unavailable() bool { return r.routes[rigTopic.Name()].sched.Status().Down }

// rigCodec passes bytes through, unless it returns an error for them.
type rigCodec func(ctx context.Context, value string) error

func (rigCodec) Encode(_ context.Context, value []byte, h keyweir.Headers) ([]byte, keyweir.Headers, error) {
	return value, h, nil
}

func (c rigCodec) Decode(ctx context.Context, data []byte, _ keyweir.Headers) ([]byte, error) {
	return data, c(ctx, string(data))
}

// rigKeys returns n records over so many keys.
func rigKeys(keys, n int) []string {
	records := make([]string, n)
	for i := range records {
		records[i] = string(rune('a' + i%keys))
	}
	return records
}

// failOnCrash turns a panic that would end the process into a failed test.
func (r *failureRig) failOnCrash() {
	rt := r.routes[rigTopic.Name()].sched
	run := rt.Run
	rt.Run = func(call *sched.Call) {
		defer func() {
			if value := recover(); value != nil {
				r.t.Errorf("a worker panicked: %v", value)
				call.RetryTogether(time.Hour, false)
			}
		}()
		run(call)
	}
}

package consumer_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/goleak"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/internal/dev/testkafka"
	"github.com/keyweir/keyweir/rebalance"
	"github.com/keyweir/keyweir/share"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type message = consumer.Message[string, []byte]

// mode is a kind of group. One test body runs over several.
type mode string

const (
	eager       mode = "eager"
	cooperative mode = "cooperative"
	kip848      mode = "kip848"
	shared      mode = "share"
)

var (
	groupModes = []mode{eager, cooperative, kip848}
	allModes   = []mode{eager, cooperative, kip848, shared}
	// bothKinds is for behaviour that does not depend on how partitions move.
	bothKinds = []mode{cooperative, shared}
)

// world is one test's cluster and group.
type world struct {
	*testkafka.Cluster
	t     *testing.T
	mode  mode
	group string
}

func over(t *testing.T, modes []mode, test func(t *testing.T, w *world)) {
	t.Parallel()
	for _, m := range modes {
		t.Run(string(m), func(t *testing.T) {
			t.Parallel()
			test(t, newWorld(t, m, testkafka.New(t)))
		})
	}
}

func newWorld(t *testing.T, m mode, cluster *testkafka.Cluster) *world {
	return &world{Cluster: cluster, t: t, mode: m, group: testkafka.Name("group")}
}

// config has the defaults, but for what the mode needs and quicker timers.
func (w *world) config() consumer.Config {
	cfg := consumer.Config{Cluster: w.Cluster.Cluster, Group: w.group, Retry: consumer.Retry{InitialWait: 5 * time.Millisecond, MaxWait: 100 * time.Millisecond}}
	if w.mode == shared {
		cfg.Share = &share.Config{}
		cfg.DeadLetter.Drop = func(_ context.Context, f consumer.Failure) error {
			w.t.Errorf("the record at offset %d was dropped: %v", f.Offset, f.Err)
			return nil
		}
		return cfg
	}
	cfg.Rebalance = rebalance.Config{HeartbeatInterval: 100 * time.Millisecond, CommitInterval: 50 * time.Millisecond}
	switch w.mode {
	case eager:
		cfg.Rebalance.Strategies = []rebalance.Strategy{rebalance.Range}
	case kip848:
		cfg.Rebalance.Protocol = rebalance.KIP848
	default:
	}
	return cfg
}

// member is a running consumer.
type member struct {
	*consumer.Consumer
	t      *testing.T
	cancel context.CancelFunc
	ended  chan struct{}
	err    error
	seen   bool // the test has looked at err
}

// start runs a consumer until the test ends, when it must stop cleanly unless
// the test has asked for its result.
func (w *world) start(cfg consumer.Config, handlers ...consumer.Handler) *member {
	w.t.Helper()
	c, err := consumer.New(cfg, handlers...)
	if err != nil {
		w.t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	m := &member{Consumer: c, t: w.t, cancel: cancel, ended: make(chan struct{})}
	go func() {
		defer close(m.ended)
		m.err = c.Run(ctx)
	}()
	w.t.Cleanup(func() {
		if !m.seen {
			m.stop()
		}
	})
	return m
}

// result waits for Run to return.
func (m *member) result() error {
	m.t.Helper()
	m.seen = true
	await(m.t, "Run to return", m.ended)
	return m.err
}

func (m *member) stop() {
	m.t.Helper()
	m.cancel()
	if err := m.result(); err != nil {
		m.t.Errorf("Run: %v", err)
	}
}

// owns waits until the member owns n partitions.
func (m *member) owns(n int) {
	m.t.Helper()
	testkafka.Eventually(m.t, fmt.Sprintf("a member to own %d partitions", n), func() bool {
		owned := 0
		for _, topic := range m.Status().Topics {
			owned += len(topic.Partitions)
		}
		return owned == n
	})
}

func await[T any](t *testing.T, what string, c <-chan T) T {
	t.Helper()
	select {
	case v := <-c:
		return v
	case <-time.After(testkafka.Patience):
		t.Fatalf("gave up waiting for %s", what)
		panic("unreachable")
	}
}

// wait blocks a handler until gate is closed or its call is cancelled.
func wait(ctx context.Context, gate <-chan struct{}) error {
	select {
	case <-gate:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// send writes one record for each key to a partition.
func (w *world) send(topic string, partition int, keys ...string) {
	w.t.Helper()
	var records []*kgo.Record
	for _, key := range keys {
		records = append(records, &kgo.Record{Topic: topic, Partition: int32(partition), Key: []byte(key), Value: []byte("v")})
	}
	w.Produce(records...)
}

// load writes n records, spread over the keys, each key in one partition.
func (w *world) load(topic string, partitions, keys, n int) {
	w.t.Helper()
	records := make([]*kgo.Record, n)
	for i := range records {
		key := i % keys
		records[i] = &kgo.Record{Topic: topic, Partition: int32(key % partitions), Key: fmt.Appendf(nil, "key-%d", key), Value: []byte("v")}
	}
	w.Produce(records...)
}

// committed returns a partition's committed offset and metadata, or -1.
func (w *world) committed(topic string, partition int) (int64, string) {
	offsets, _ := w.Admin.FetchOffsets(testkafka.Context(w.t), w.group) // a group that is not there yet has none
	if o, ok := offsets.Lookup(topic, int32(partition)); ok && o.Err == nil {
		return o.At, o.Metadata
	}
	return -1, ""
}

func (w *world) awaitCommit(topic string, partition int, offset int64) {
	w.t.Helper()
	testkafka.Eventually(w.t, fmt.Sprintf("partition %d to be committed at %d", partition, offset), func() bool {
		at, _ := w.committed(topic, partition)
		return at == offset
	})
}

func raw(topic string, fn func(context.Context, message) error) consumer.Handler {
	return consumer.Handle(keyweir.RawTopic(topic), fn)
}

type place struct {
	topic     string
	partition int32
	offset    int64
}

// journal records the calls that succeeded, over all members, and fails the
// test if one key is in two calls at once.
type journal struct {
	w *world

	mu      sync.Mutex // guards the fields below
	done    []message
	times   map[place]int
	running map[string]bool
}

func (w *world) journal() *journal {
	return &journal{w: w, times: map[place]int{}, running: map[string]bool{}}
}

// handle wraps fn, which may be nil.
func (j *journal) handle(topic string, fn func(context.Context, message) error) consumer.Handler {
	return raw(topic, func(ctx context.Context, m message) error {
		key := fmt.Sprint(m.Topic, m.Partition, m.Key)
		j.mu.Lock()
		if j.running[key] && j.w.mode != shared {
			j.w.t.Errorf("key %q is in two calls at once", m.Key)
		}
		j.running[key] = true
		j.mu.Unlock()
		defer func() {
			j.mu.Lock()
			defer j.mu.Unlock()
			delete(j.running, key)
		}()
		if fn != nil {
			if err := fn(ctx, m); err != nil {
				return err
			}
		}
		j.note(m)
		return nil
	})
}

func (j *journal) note(messages ...message) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, m := range messages {
		m.Value = m.Value[:min(len(m.Value), 64)]
		m.Value = slices.Clone(m.Value)
		j.done = append(j.done, m)
		j.times[place{m.Topic, m.Partition, m.Offset}]++
	}
}

func (j *journal) count() int {
	j.mu.Lock()
	defer j.mu.Unlock()
	return len(j.times)
}

func (j *journal) messages() []message {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clone(j.done)
}

// await waits until n different records are done.
func (j *journal) await(n int) {
	j.w.t.Helper()
	defer func() {
		if j.w.t.Failed() {
			j.w.t.Logf("%d records were done", j.count())
		}
	}()
	testkafka.Eventually(j.w.t, fmt.Sprintf("%d records to be done", n), func() bool { return j.count() >= n })
}

// exactlyOnce checks that n records were done, each once and, in a consumer
// group, in its key's order.
func (j *journal) exactlyOnce(n int) {
	j.w.t.Helper()
	j.await(n)
	done := j.messages()
	if len(done) != n {
		j.w.t.Errorf("%d calls succeeded for %d records, want %d of each", len(done), j.count(), n)
	}
	last := map[string]int64{}
	for _, m := range done {
		key := fmt.Sprint(m.Topic, m.Partition, m.Key)
		if before, ok := last[key]; ok && m.Offset <= before && j.w.mode != shared {
			j.w.t.Fatalf("key %q had offset %d after %d", m.Key, m.Offset, before)
		}
		last[key] = m.Offset
	}
}

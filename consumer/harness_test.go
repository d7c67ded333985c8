package consumer_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.uber.org/goleak"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/internal/checkpoint"
	"github.com/keyweir/keyweir/internal/client"
	"github.com/keyweir/keyweir/internal/dev/testkafka"
	"github.com/keyweir/keyweir/rebalance"
	"github.com/keyweir/keyweir/share"
)

// This file is the package's one harness. A world is a cluster and a group, a member
// is a consumer in it, a journal checks what members handled, and an otelRig reads
// what they reported.

func TestMain(m *testing.M) {
	if settings := os.Getenv(childVariable); settings != "" {
		runChild(settings)
		return
	}
	testkafka.RunManyAtOnce()
	goleak.VerifyTestMain(m)
}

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

// overAtOnce is over for tests that mostly wait for timers: their modes share
// one of the test runner's slots.
func overAtOnce(t *testing.T, modes []mode, test func(t *testing.T, w *world)) {
	t.Parallel()
	eachAtOnce(t, modes, func(t *testing.T, m mode) { test(t, newWorld(t, m, testkafka.New(t))) })
}

// overFakesAtOnce is overAtOnce for tests that inject faults.
func overFakesAtOnce(t *testing.T, modes []mode, test func(t *testing.T, w *world)) {
	t.Parallel()
	eachAtOnce(t, modes, func(t *testing.T, m mode) { test(t, newWorld(t, m, testkafka.Fake(t))) })
}

func eachAtOnce[T any](t *testing.T, cases []T, test func(*testing.T, T)) {
	var running sync.WaitGroup
	for _, c := range cases {
		running.Go(func() { t.Run(fmt.Sprint(c), func(t *testing.T) { test(t, c) }) })
	}
	running.Wait()
}

func newWorld(t *testing.T, m mode, cluster *testkafka.Cluster) *world {
	return &world{Cluster: cluster, t: t, mode: m, group: testkafka.Name("group")}
}

// config has the defaults, but for what the mode needs and quicker timers.
func (w *world) config() consumer.Config {
	cfg := consumer.Config{Cluster: w.Cluster.Cluster, Group: w.group}
	cfg.Retry = consumer.Retry{InitialWait: 5 * time.Millisecond, MaxWait: 100 * time.Millisecond}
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

// quickSession is short enough to wait out. A test that must not lose it belongs in TestShortSessions.
const quickSession = 1500 * time.Millisecond

func (w *world) configWithQuickSession() consumer.Config {
	w.t.Helper()
	cfg := w.config()
	if w.mode != kip848 {
		cfg.Rebalance.SessionTimeout = quickSession
		return cfg
	}
	session := strconv.FormatInt(quickSession.Milliseconds(), 10)
	req := kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: w.group,
		Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{
			{Name: "consumer.session.timeout.ms", Value: &session},
			{Name: "consumer.heartbeat.interval.ms", Value: new("100")},
		},
	}}}
	if resp, err := req.RequestWith(testkafka.Context(w.t), w.Client); err != nil || resp.Resources[0].ErrorCode != 0 {
		w.t.Fatalf("setting the group's session timeout: %+v, %v", resp, err)
	}
	testkafka.Eventually(w.t, "every broker to know the session timeout", func() bool {
		for _, broker := range w.Client.DiscoveredBrokers() {
			settings, _ := client.Settings(w.t.Context(), broker, kmsg.ConfigResourceTypeGroupConfig, w.group)
			if settings["consumer.session.timeout.ms"].Value != session {
				return false
			}
		}
		return true
	})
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
	m := w.prepare(cfg, handlers...)
	m.run()
	return m
}

// prepare is start without the run.
func (w *world) prepare(cfg consumer.Config, handlers ...consumer.Handler) *member {
	w.t.Helper()
	c, err := consumer.New(cfg, handlers...)
	if err != nil {
		w.t.Fatal(err)
	}
	return &member{Consumer: c, t: w.t, ended: make(chan struct{})}
}

func (m *member) run() {
	var ctx context.Context
	ctx, m.cancel = context.WithCancel(context.Background())
	go func() {
		defer close(m.ended)
		m.err = m.Run(ctx)
	}()
	m.t.Cleanup(func() {
		if !m.seen {
			m.stop()
		}
	})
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

// awaitNoLag waits until the member knows that it is through with every partition.
func (m *member) awaitNoLag() {
	m.t.Helper()
	testkafka.Eventually(m.t, "a member to show no lag", func() bool {
		for _, topic := range m.Status().Topics {
			for _, p := range topic.Partitions {
				if p.Lag != 0 {
					return false
				}
			}
			if len(topic.Partitions) == 0 {
				return false
			}
		}
		return true
	})
}

// hookEvents returns a hook and the events that it gets.
func hookEvents() (rebalance.Hook, <-chan rebalance.Event) {
	events := make(chan rebalance.Event, 1000)
	return func(_ context.Context, e rebalance.Event) error {
		events <- e
		return nil
	}, events
}

func wantErrorNaming(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got %v, want an error with %q", err, part)
		}
	}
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

// What sendAroundHeld writes to each partition: all its records, and those that
// refuseHeld lets through.
const aroundHeld, besideHeld = 6, 4

// sendAroundHeld writes records that refuseHeld finishes out of order, leaving
// offsets 1 and 3 unfinished.
func (w *world) sendAroundHeld(topic string, partitions int) {
	w.t.Helper()
	for p := range partitions {
		w.send(topic, p, "a", "held", "b", "held", "a", "c")
	}
}

// refuseHeld makes keys that start with "held" wait longer than any test.
func refuseHeld(_ context.Context, m message) error {
	if strings.HasPrefix(m.Key, "held") {
		return consumer.RetryAfter(time.Hour, errors.New("not on this member"))
	}
	return nil
}

// groupMemberIDs returns the members that the coordinator knows.
func (w *world) groupMemberIDs() (ids []string) {
	if w.mode == kip848 {
		groups, _ := w.Admin.DescribeConsumerGroups(w.t.Context(), w.group) // a group that is not there yet has none
		for _, m := range groups[w.group].Members {
			ids = append(ids, m.MemberID)
		}
		return ids
	}
	groups, _ := w.Admin.DescribeGroups(w.t.Context(), w.group)
	for _, m := range groups[w.group].Members {
		ids = append(ids, m.MemberID)
	}
	return ids
}

// commitAsOperator sets an offset of a group that has no members.
func (w *world) commitAsOperator(topic string, offset int64, metadata string) {
	w.t.Helper()
	offsets := kadm.Offsets{topic: {0: {Topic: topic, At: offset, LeaderEpoch: -1, Metadata: metadata}}}
	testkafka.Eventually(w.t, "the group to take an operator's commit", func() bool {
		return w.Admin.CommitAllOffsets(w.t.Context(), w.group, offsets) == nil
	})
}

// awaitHorizon waits for a commit whose checkpoint reaches horizon.
func (w *world) awaitHorizon(topic string, partition int, horizon int64) {
	w.t.Helper()
	testkafka.Eventually(w.t, fmt.Sprintf("a checkpoint up to %d", horizon), func() bool {
		offset, metadata := w.committed(topic, partition)
		done, _ := checkpoint.Decode(metadata, offset)
		return done != nil && done.Horizon == horizon
	})
}

// wantPointer returns where partition 0's commit says that its whole checkpoint is.
func (w *world) wantPointer(topic string) checkpoint.Pointer {
	w.t.Helper()
	offset, metadata := w.committed(topic, 0)
	done, _ := checkpoint.Decode(metadata, offset)
	if done == nil || done.Notes == nil || done.Notes.Whole.Sum == 0 {
		w.t.Fatalf("the commit at %d, with %d bytes of metadata, points to no whole checkpoint", offset, len(metadata))
	}
	return done.Notes.Whole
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

// handleBatches is handle for batches, which succeed or fail whole.
func (j *journal) handleBatches(topic string, limits consumer.Batch, fn func([]message) error) consumer.Handler {
	return consumer.HandleBatch(keyweir.RawTopic(topic), limits, func(_ context.Context, batch []message) error {
		err := fn(batch)
		if err == nil {
			j.note(batch...)
		}
		return err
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

// otelRig is one process's OpenTelemetry SDK.
type otelRig struct {
	t      *testing.T
	spans  *tracetest.SpanRecorder
	reader *sdkmetric.ManualReader
}

// otelConfig is config with an SDK of its own.
func (w *world) otelConfig() (consumer.Config, *otelRig) {
	cfg, o := w.config(), &otelRig{w.t, tracetest.NewSpanRecorder(), sdkmetric.NewManualReader()}
	cfg.Cluster.TracerProvider = sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(o.spans))
	cfg.Cluster.MeterProvider = sdkmetric.NewMeterProvider(sdkmetric.WithReader(o.reader))
	return cfg, o
}

// otelLabels is a set of attributes, each as "name=value".
type otelLabels []string

func otelLabelsOf(attributes []attribute.KeyValue) (labels otelLabels) {
	for _, a := range attributes {
		labels = append(labels, fmt.Sprint(a.Key, "=", a.Value.AsInterface()))
	}
	return labels
}

func (l otelLabels) has(wanted ...string) bool {
	return !slices.ContainsFunc(wanted, func(label string) bool { return !slices.Contains(l, label) })
}

// otelSeries is one series. A histogram's value is its count.
type otelSeries struct {
	name   string
	labels otelLabels
	value  float64
}

func (o *otelRig) collect() (all []otelSeries) {
	var collected metricdata.ResourceMetrics
	if err := o.reader.Collect(context.Background(), &collected); err != nil {
		o.t.Fatal(err)
	}
	for _, scope := range collected.ScopeMetrics {
		for _, m := range scope.Metrics {
			add := func(attributes attribute.Set, value float64) {
				all = append(all, otelSeries{strings.TrimPrefix(m.Name, "keyweir.consumer."), otelLabelsOf(attributes.ToSlice()), value})
			}
			var points []metricdata.DataPoint[float64]
			switch data := m.Data.(type) {
			case metricdata.Gauge[float64]:
				points = data.DataPoints
			case metricdata.Sum[float64]:
				points = data.DataPoints
			case metricdata.Sum[int64]:
				for _, p := range data.DataPoints {
					add(p.Attributes, float64(p.Value))
				}
			case metricdata.Histogram[float64]:
				for _, p := range data.DataPoints {
					add(p.Attributes, float64(p.Count))
				}
			default:
				o.t.Fatalf("%s is a %T", m.Name, data)
			}
			for _, p := range points {
				add(p.Attributes, p.Value)
			}
		}
	}
	return all
}

// read sums the series of a metric that have the labels. Names of keyweir's own
// are without their prefix.
func (o *otelRig) read(name string, labels ...string) (sum float64, series int) {
	for _, s := range o.collect() {
		if s.name == name && s.labels.has(labels...) {
			sum, series = sum+s.value, series+1
		}
	}
	return sum, series
}

func (o *otelRig) between(name string, least, most float64, labels ...string) {
	o.t.Helper()
	held := false
	defer func() {
		if !held {
			o.t.Logf("the series are %v", o.collect())
		}
	}()
	testkafka.Eventually(o.t, fmt.Sprintf("%s%v to be %v to %v", name, labels, least, most), func() bool {
		sum, series := o.read(name, labels...)
		held = series > 0 && sum >= least && sum <= most
		return held
	})
}

func (o *otelRig) reaches(name string, want float64, labels ...string) {
	o.t.Helper()
	o.between(name, want, want, labels...)
}

func (o *otelRig) rises(name string, labels ...string) {
	o.t.Helper()
	o.between(name, 1, 1e12, labels...)
}

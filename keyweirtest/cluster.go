package keyweirtest

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/internal/broker"
	"github.com/keyweir/keyweir/internal/client"
)

const patience = time.Minute

var errPatience = errors.New("gave up after a minute")

// Cluster is a Kafka cluster that lasts for one test.
type Cluster struct {
	// Cluster is what the code under test connects with. It logs to the test's output.
	keyweir.Cluster

	// Fake is the cluster itself, for injecting faults.
	Fake *kfake.Cluster

	t      testing.TB
	cl     *kgo.Client
	admin  *kadm.Client
	life   context.Context // ends, with the cause, when a member fails
	fail   context.CancelCauseFunc
	topics map[string][]string // by group, those that its members handle
}

// Start starts a cluster on loopback, and stops it when the test ends. Parallel
// tests can each have one. The options are kfake's; by default there are three
// brokers, and topics must be created before they are used.
func Start(t testing.TB, opts ...kfake.Opt) *Cluster {
	t.Helper()
	log := &testLog{out: t.Output()}
	t.Cleanup(log.close)
	c := &Cluster{t: t, topics: map[string][]string{}}
	c.life, c.fail = context.WithCancelCause(context.Background())
	t.Cleanup(func() { c.fail(nil) })

	var err error
	c.Fake, err = broker.Embed(opts...)
	c.must("starting the cluster", err)
	t.Cleanup(c.Fake.Close)
	c.Cluster = keyweir.Cluster{Brokers: c.Fake.ListenAddrs(), Logger: slog.New(slog.NewTextHandler(log, nil))}

	c.cl, err = client.New(c.Cluster, nil, kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0))
	c.must("connecting", err)
	t.Cleanup(c.cl.Close)
	c.admin = kadm.NewClient(c.cl)
	return c
}

// CreateTopics creates the topics, each with that many partitions.
func (c *Cluster) CreateTopics(partitions int, names ...string) {
	c.t.Helper()
	c.create(partitions, names)
}

// CreateCompactedTopics is CreateTopics for topics that keep each key's latest record.
func (c *Cluster) CreateCompactedTopics(partitions int, names ...string) {
	c.t.Helper()
	c.create(partitions, names, "cleanup.policy=compact")
}

func (c *Cluster) create(partitions int, names []string, configs ...string) {
	c.t.Helper()
	ctx, cancel := c.wait()
	defer cancel()
	for _, name := range names {
		c.must("CreateTopics", broker.CreateTopic(ctx, c.admin, name, partitions, configs...))
	}
}

// partitions returns how many the topic has.
func (c *Cluster) partitions(topic string) int {
	c.t.Helper()
	n := len(c.Fake.PartitionInfos(topic))
	if n == 0 {
		c.t.Fatalf("keyweirtest: topic %q does not exist: create it with CreateTopics", topic)
	}
	return n
}

// wait returns the context for one operation.
func (c *Cluster) wait() (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(c.life, patience, errPatience)
}

func (c *Cluster) must(doing string, err error) {
	c.t.Helper()
	if errors.Is(err, context.Canceled) && c.life.Err() != nil {
		err = context.Cause(c.life)
	}
	if err != nil {
		c.t.Fatalf("keyweirtest: %s: %v", doing, err)
	}
}

// testLog drops lines that come after the test's end, at which testing would panic.
type testLog struct {
	mu  sync.Mutex // guards out
	out io.Writer
}

func (l *testLog) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.out.Write(p)
}

func (l *testLog) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.out = io.Discard
}

// Package testkafka gives the project's tests a cluster: the brokers named in
// KEYWEIR_TEST_BROKERS when it is set, and an embedded one otherwise.
package testkafka

import (
	"context"
	"crypto/rand"
	"flag"
	"log/slog"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/internal/broker"
	"github.com/keyweir/keyweir/internal/client"
)

// Patience is how long a test waits for something that should happen.
const Patience = 60 * time.Second

// Cluster is a cluster for one test.
type Cluster struct {
	keyweir.Cluster                // logs to Log
	Log             *Log           // what the code under test has logged
	Fake            *kfake.Cluster // nil on real Kafka
	Client          *kgo.Client    // sends each record to the partition it names
	Admin           *kadm.Client

	t testing.TB
}

// RunManyAtOnce is for TestMain, and raises the default of -parallel. That is the
// number of cores, which is too few for tests that mostly wait for brokers.
func RunManyAtOnce() {
	if err := flag.Set("test.parallel", "8"); err != nil {
		panic(err)
	}
}

// Real reports whether New uses real brokers.
func Real() bool { return os.Getenv("KEYWEIR_TEST_BROKERS") != "" }

// New returns the real cluster if there is one, and otherwise an embedded one.
// Tests share the real one, so they must take names from Name and Topic.
func New(t testing.TB, opts ...kfake.Opt) *Cluster {
	t.Helper()
	if Real() {
		return connect(t, nil, os.Getenv("KEYWEIR_TEST_BROKERS"))
	}
	return Fake(t, opts...)
}

// Fake returns an embedded cluster, for tests that inject faults. It skips the
// test in a run against real brokers, which has nothing to add to it.
func Fake(t testing.TB, opts ...kfake.Opt) *Cluster {
	t.Helper()
	if Real() {
		t.Skip("needs the embedded broker")
	}
	fake, err := broker.Embed(opts...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(fake.Close)
	return connect(t, fake, fake.ListenAddrs()...)
}

func connect(t testing.TB, fake *kfake.Cluster, brokers ...string) *Cluster {
	t.Helper()
	c := &Cluster{Fake: fake, Log: newLog(t), t: t}
	c.Cluster = keyweir.Cluster{Brokers: brokers, Logger: slog.New(slog.NewTextHandler(c.Log, nil))}
	cl, err := client.New(c.Cluster, nil, kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerLinger(0), kgo.UnknownTopicRetries(40), kgo.MetadataMinAge(50*time.Millisecond))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(cl.Close)
	c.Client, c.Admin = cl, kadm.NewClient(cl)
	return c
}

// Context returns a context that ends with the test, or after Patience.
func Context(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), Patience)
	t.Cleanup(cancel)
	return ctx
}

// Name returns a topic or group name that no other test uses.
func Name(prefix string) string { return prefix + "-" + strings.ToLower(rand.Text()[:10]) }

// Topic creates a topic and returns its name. Configs are "name=value".
func (c *Cluster) Topic(partitions int, configs ...string) string {
	c.t.Helper()
	name := Name("topic")
	c.Create(name, partitions, configs...)
	return name
}

// Create creates the named topic and waits until its leaders serve it.
func (c *Cluster) Create(name string, partitions int, configs ...string) {
	c.t.Helper()
	if err := broker.CreateTopic(Context(c.t), c.Admin, name, partitions, configs...); err != nil {
		c.t.Fatal(err)
	}
}

// Produce writes records and waits for the broker's answer.
func (c *Cluster) Produce(records ...*kgo.Record) {
	c.t.Helper()
	if err := c.Client.ProduceSync(Context(c.t), records...).FirstErr(); err != nil {
		c.t.Fatalf("producing: %v", err)
	}
}

// Read returns a topic's first n records, each partition's in order.
func (c *Cluster) Read(topic string, n int) []*kgo.Record {
	c.t.Helper()
	cl, err := client.New(c.Cluster, nil, kgo.ConsumeTopics(topic), kgo.FetchMaxWait(100*time.Millisecond))
	if err != nil {
		c.t.Fatal(err)
	}
	defer cl.Close()
	ctx := Context(c.t)
	var records []*kgo.Record
	for len(records) < n {
		fetches := cl.PollRecords(ctx, n-len(records))
		if err := fetches.Err(); err != nil {
			c.t.Fatalf("read %d of %d records of %s: %v", len(records), n, topic, err)
		}
		records = append(records, fetches.Records()...)
	}
	return records
}

// Count returns the sum of a topic's end offsets.
func (c *Cluster) Count(topic string) int {
	c.t.Helper()
	ends, err := c.Admin.ListEndOffsets(Context(c.t), topic)
	if err != nil {
		c.t.Fatal(err)
	}
	var n int64
	ends.Each(func(end kadm.ListedOffset) { n += end.Offset })
	return int(n)
}

// Eventually waits for a state that sends no event, such as a broker's.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), Patience) // not the test's, which ends before its cleanups
	defer cancel()
	if broker.Await(ctx, holds) != nil {
		t.Fatalf("gave up waiting for %s", what)
	}
}

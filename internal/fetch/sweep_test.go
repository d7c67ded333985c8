package fetch_test

import (
	"context"
	"slices"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/internal/checkpoint"
	"github.com/keyweir/keyweir/internal/client"
	"github.com/keyweir/keyweir/internal/dev/testkafka"
	"github.com/keyweir/keyweir/internal/engine"
	"github.com/keyweir/keyweir/internal/fetch"
	"github.com/keyweir/keyweir/internal/sched"
)

// The parked key has every thousandth record.
const logLength, every = 6000, 1000

// backlog is a reader and a scheduler whose partitions each start with a key
// parked at offset 0.
type backlog struct {
	*testkafka.Cluster
	t      *testing.T
	topic  string
	reader fetch.Sweeper

	mu      sync.Mutex // guards handled
	handled map[int32][]int64
}

func newBacklog(t *testing.T, cluster *testkafka.Cluster, partitions int) *backlog {
	b := &backlog{Cluster: cluster, t: t, topic: cluster.Topic(partitions), handled: map[int32][]int64{}}
	b.reader.Log, b.reader.Budget = cluster.Logger, 1<<20
	records := make([]*kgo.Record, partitions*logLength)
	for i := range records {
		records[i] = &kgo.Record{Topic: b.topic, Partition: int32(i / logLength), Key: []byte("other")}
		if i%every == 0 {
			records[i].Key = []byte("parked")
		}
	}
	b.Produce(records...)
	return b
}

func (b *backlog) start(partitions ...int32) {
	cl, err := client.New(b.Cluster.Cluster, nil)
	if err != nil {
		b.t.Fatal(err)
	}
	e, err := engine.New(engine.Config{Concurrency: 4, BufferBytes: 1 << 20, OnFlow: func() {}})
	if err != nil {
		b.t.Fatal(err)
	}
	route := e.AddRoute(engine.Spec{MaxRecords: 1, One: func(_ context.Context, _ *engine.Route, r *sched.Record, _ keyweir.Headers) error {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.handled[r.Partition().Index] = append(b.handled[r.Partition().Index], r.Offset)
		return nil
	}})
	e.Start()
	b.t.Cleanup(func() { e.Close() })
	for _, index := range partitions {
		inherited := &checkpoint.Checkpoint{Horizon: logLength}
		inherited.HoldKey(checkpoint.Hash([]byte("parked")), 0)
		p, _ := route.Open(context.Background(), sched.Name{Topic: b.topic, Index: index}, 0, inherited)
		b.t.Cleanup(p.Close)
	}
	var reading sync.WaitGroup
	reading.Go(func() { b.reader.Run(b.t.Context(), cl, e.NextWant) })
	b.t.Cleanup(func() {
		reading.Wait()
		cl.Close()
	})
}

func (b *backlog) expect(partition int32, want ...int64) {
	b.t.Helper()
	var got []int64
	testkafka.Eventually(b.t, "the parked key to catch up", func() bool {
		b.mu.Lock()
		defer b.mu.Unlock()
		got = slices.Clone(b.handled[partition])
		return slices.Contains(got, want[len(want)-1])
	})
	if !slices.Equal(got, want) {
		b.t.Errorf("partition %d: handled %v, want %v", partition, got, want)
	}
}

var wholeKey = []int64{0, 1000, 2000, 3000, 4000, 5000}

func TestReaderHandsOverOnlyTheParkedKeysRecords(t *testing.T) {
	b := newBacklog(t, testkafka.New(t), 2)
	b.start(0, 1)
	b.expect(0, wholeKey...)
	b.expect(1, wholeKey...)
	if b.reader.Bytes.Load() == 0 || b.reader.DataLosses.Load() != 0 {
		t.Errorf("counted %d bytes and %d losses", b.reader.Bytes.Load(), b.reader.DataLosses.Load())
	}
}

func TestReaderFollowsALeaderThatMoves(t *testing.T) {
	b := newBacklog(t, testkafka.Fake(t, kfake.NumBrokers(2)), 1)
	b.Fake.ControlKey(int16(kmsg.Fetch), func(kmsg.Request) (kmsg.Response, error, bool) {
		b.Fake.DropControl()
		b.Fake.SleepControl(func() {
			if err := b.Fake.MoveTopicPartition(b.topic, 0, 1-b.Fake.LeaderFor(b.topic, 0)); err != nil {
				t.Error(err)
			}
		})
		return nil, nil, false
	})
	b.start(0)
	b.expect(0, wholeKey...)
}

func TestUnreadablePartitionIsLoggedAndHoldsUpNoOther(t *testing.T) {
	const missing = 7
	b := newBacklog(t, testkafka.New(t), 1)
	b.start(missing, 0)
	b.expect(0, wholeKey...)
	b.Log.Wait("cannot read a parked key's records", "partition=7")
}

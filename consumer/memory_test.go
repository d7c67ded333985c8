package consumer_test

import (
	"context"
	"runtime"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/internal/client"
	"github.com/keyweir/keyweir/internal/dev/testkafka"
)

func TestBlockedPartitionDoesNotStopTheOthers(t *testing.T) {
	over(t, groupModes, func(t *testing.T, w *world) {
		const each = 3000
		topic, j := w.Topic(3), w.journal()
		var backlog []*kgo.Record
		for i := range each {
			backlog = append(backlog, &kgo.Record{Topic: topic, Key: []byte(strconv.Itoa(i)), Value: make([]byte, 2000)})
		}
		for batch := range slices.Chunk(backlog, 30) {
			w.Produce(batch...)
		}
		cfg := w.config()
		cfg.BufferBytes, cfg.Ordering = 2<<20, consumer.ByPartition
		gate := make(chan struct{})
		m := w.start(cfg, j.handle(topic, func(ctx context.Context, m message) error {
			if m.Partition == 0 {
				return wait(ctx, gate)
			}
			return nil
		}))
		testkafka.Eventually(t, "the partition to fill", func() bool { return m.Status().BufferedBytes > cfg.BufferBytes/4 })
		for p := 1; p < 3; p++ {
			w.send(topic, p, slices.Repeat([]string{"a", "b"}, each/2)...)
			w.awaitCommit(topic, p, each)
		}
		if held := m.Status().BufferedBytes; held > cfg.BufferBytes {
			t.Errorf("%d bytes are buffered", held)
		}
		close(gate)
		j.exactlyOnce(3 * each)
	})
}

func settledHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // the second empties the pools
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// This test runs alone, since it weighs the process's heap.
func TestCompressibleBacklogStaysWithinTheBuffer(t *testing.T) {
	const partitions, each, buffer = 16, 150, 32 << 20
	w := newWorld(t, cooperative, testkafka.New(t))
	topic := w.Topic(partitions)
	cl, err := client.New(w.Cluster.Cluster, nil, kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(kgo.ZstdCompression()))
	if err != nil {
		t.Fatal(err)
	}
	value := make([]byte, 100_000)
	var records []*kgo.Record
	for i := range partitions * each {
		records = append(records, &kgo.Record{Topic: topic, Partition: int32(i % partitions), Key: []byte(strconv.Itoa(i)), Value: value})
	}
	err = cl.ProduceSync(testkafka.Context(t), records...).FirstErr()
	if cl.Close(); err != nil {
		t.Fatal(err)
	}

	before, gate := settledHeap(), make(chan struct{})
	cfg := w.config()
	cfg.BufferBytes = buffer
	m := w.start(cfg, raw(topic, func(ctx context.Context, _ message) error { return wait(ctx, gate) }))
	var last int64
	var since time.Time
	testkafka.Eventually(t, "the buffer to level off", func() bool {
		if now := m.Status().BufferedBytes; now != last {
			last, since = now, time.Now()
		}
		return last > buffer/2 && time.Since(since) > 400*time.Millisecond
	})
	grown := settledHeap() - before
	close(gate)
	if t.Logf("the heap grew by %d MiB, of which %d MiB is buffer", grown>>20, last>>20); grown > buffer*3/2 { // a quarter for fetches, and the clients themselves
		t.Errorf("that is over the bound for a buffer of %d MiB", buffer>>20)
	}
	for p := range partitions {
		w.awaitCommit(topic, p, each)
	}
}

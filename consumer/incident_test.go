package consumer_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"runtime/metrics"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/time/rate"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/internal/client"
	"github.com/keyweir/keyweir/internal/dev/testkafka"
)

var fullSize = flag.Bool("full-size", false, "run the incidents with default settings and the sizes of real ones")

// sized chooses between a quick test's figure and a real incident's.
func sized[T any](quick, full T) T {
	if *fullSize {
		return full
	}
	return quick
}

var errIncident = errors.New("the database said no")

// incidentConfig has this buffer in a quick test, and the defaults at full size.
func (w *world) incidentConfig(buffer int64) consumer.Config {
	cfg := w.config()
	cfg.BufferBytes = sized(buffer, 64<<20)
	if *fullSize {
		cfg.Retry, cfg.Rebalance.CommitInterval = consumer.Retry{}, 0
	}
	return cfg
}

// fill writes n records, in batches that are as small beside a quick test's
// buffer as a producer's usual ones are beside the default buffer.
func (w *world) fill(topic string, n int, codec kgo.CompressionCodec, record func(i int) kgo.Record) {
	w.t.Helper()
	cl, err := client.New(w.Cluster.Cluster, nil, kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.UnknownTopicRetries(40),
		kgo.ProducerBatchCompression(codec), kgo.ProducerBatchMaxBytes(sized[int32](32<<10, 1e6)))
	if err != nil {
		w.t.Fatal(err)
	}
	defer cl.Close()
	var first kgo.FirstErrPromise
	for i := range n {
		r := record(i)
		r.Topic = topic
		cl.Produce(w.t.Context(), &r, first.Promise())
	}
	if err := first.Err(); err != nil {
		w.t.Fatal(err)
	}
}

// crowd writes n records, of which every tenth belongs to one of so many keys
// that start with "bad". It returns how many are healthy.
func (w *world) crowd(topic string, n, badKeys int) (healthy int) {
	w.t.Helper()
	value := make([]byte, sized(200, 1000))
	w.fill(topic, n, kgo.SnappyCompression(), func(i int) kgo.Record {
		if i%10 == 0 {
			return kgo.Record{Key: fmt.Append(nil, "bad-", i/10%badKeys), Value: value}
		}
		return kgo.Record{Key: fmt.Append(nil, "good-", i%997), Value: value}
	})
	return n - n/10
}

// failBad fails the keys that start with "bad" until mended is set, or for ever if that is nil.
func failBad(mended *atomic.Bool) func(context.Context, message) error {
	return func(_ context.Context, m message) error {
		if strings.HasPrefix(m.Key, "bad") && (mended == nil || !mended.Load()) {
			return errIncident
		}
		return nil
	}
}

// partition returns the status of the first partition of the member's first topic.
func (m *member) partition() consumer.PartitionStatus {
	if owned := m.Status().Topics[0].Partitions; len(owned) > 0 {
		return owned[0]
	}
	return consumer.PartitionStatus{}
}

// randomPart returns a value that compresses size:random.
func randomPart(source *rand.ChaCha8, size, random int) []byte {
	value := make([]byte, size)
	_, _ = source.Read(value[:random]) // it cannot fail
	return value
}

func TestIncidentOnOneTopicLeavesAnotherUntouched(t *testing.T) {
	overAtOnce(t, []mode{cooperative}, func(t *testing.T, w *world) {
		const partitions = 12
		blocked, source := w.Topic(partitions), rand.NewChaCha8([32]byte{})
		w.fill(blocked, sized(6000, 120_000), kgo.ZstdCompression(), func(i int) kgo.Record {
			return kgo.Record{Partition: int32(i % partitions), Key: fmt.Append(nil, i%600), Value: randomPart(source, 1000, 250)}
		})
		for name, trouble := range map[string]func(context.Context, message) error{
			"failing":     func(context.Context, message) error { return errIncident },
			"unavailable": func(context.Context, message) error { return consumer.Unavailable(errIncident) },
			"paused":      func(context.Context, message) error { return nil },
			"slow":        func(context.Context, message) error { time.Sleep(sized(100*time.Millisecond, time.Second)); return nil },
		} {
			t.Run(name, func(t *testing.T) {
				w := newWorld(t, w.mode, w.Cluster)
				healthy, j, cfg, n := w.Topic(3), w.journal(), w.incidentConfig(2<<20), sized(2000, 11_999)
				m := w.prepare(cfg, raw(blocked, trouble), j.handle(healthy, nil))
				if name == "paused" {
					if err := m.Pause(blocked); err != nil {
						t.Fatal(err)
					}
				}
				m.run()
				testkafka.Eventually(t, "the blocked topic to take its share", func() bool { return m.Status().BufferedBytes > cfg.BufferBytes/4 })
				began := time.Now()
				w.load(healthy, 3, 100, n)
				j.exactlyOnce(n)
				t.Logf("%d healthy records took %v, with %d kB buffered", n, time.Since(began), m.Status().BufferedBytes>>10)
			})
		}
	})
}

func TestIncidentWithAnyNumberOfFailingKeysFinishesTheHealthyRecords(t *testing.T) {
	t.Parallel()
	for _, keys := range []int{20, 500, sized(1500, 5000)} {
		t.Run(fmt.Sprint(keys), func(t *testing.T) {
			w := newWorld(t, cooperative, testkafka.New(t))
			topic, j, n := w.Topic(1), w.journal(), sized(15_000, 400_000)
			healthy := w.crowd(topic, n, keys)
			var mended atomic.Bool
			began := time.Now()
			m := w.start(w.incidentConfig(1<<20), j.handle(topic, failBad(&mended)))
			j.exactlyOnce(healthy)
			testkafka.Eventually(t, "every failing key to wait", func() bool { return m.partition().WaitingKeys == keys })
			t.Logf("%d healthy records took %v, and the partition is %+v", healthy, time.Since(began), m.partition())
			if m.partition().ParkedKeys == 0 {
				t.Error("no key was parked, so the backlog is too small for this test")
			}
			mended.Store(true)
			began = time.Now()
			j.exactlyOnce(n)
			t.Logf("the rest took %v once mended, and %d kB were read again", time.Since(began), m.Status().RereadBytes>>10)
			w.awaitCommit(topic, 0, int64(n))
		})
	}
}

func TestIncidentWithACleanRestartRepeatsNothing(t *testing.T) {
	overAtOnce(t, []mode{cooperative, kip848}, func(t *testing.T, w *world) {
		topic, j, cfg, n := w.Topic(1), w.journal(), w.incidentConfig(1<<20), sized(12_000, 460_000)
		healthy := w.crowd(topic, n, 700)
		m := w.start(cfg, j.handle(topic, failBad(nil)))
		j.await(healthy)
		m.stop()
		w.wantPointer(topic)

		// The next owner stops in mid-sweep, and the one after finishes.
		var calls atomic.Int64
		m = w.start(cfg, j.handle(topic, func(context.Context, message) error {
			if calls.Add(1) > int64(n-healthy)/3 {
				return consumer.Defer(time.Hour)
			}
			return nil
		}))
		j.await(healthy + (n-healthy)/3)
		m.stop()
		w.start(cfg, j.handle(topic, nil))
		w.awaitCommit(topic, 0, int64(n))
		j.exactlyOnce(n)
	})
}

func TestIncidentOfScatteredRetryAftersRepeatsNothingInThreeRestarts(t *testing.T) {
	overAtOnce(t, []mode{cooperative}, func(_ *testing.T, w *world) {
		topic, j, cfg, each := w.Topic(1), w.journal(), w.incidentConfig(8<<20), sized(10_000, 100_000)
		for round := range 3 {
			w.fill(topic, each, kgo.NoCompression(), func(i int) kgo.Record {
				return kgo.Record{Key: fmt.Append(nil, round, "-", i%(each/2)), Value: []byte("v")}
			})
			var last atomic.Int64
			m := w.start(cfg, j.handle(topic, func(_ context.Context, m message) error {
				if m.Offset >= int64((round+1)*each-100) {
					last.Add(1)
				}
				if rand.NewPCG(uint64(m.Offset), 1).Uint64()%50 == 0 {
					return consumer.RetryAfter(30*time.Second, errIncident)
				}
				return nil
			}))
			testkafka.Eventually(w.t, "the member to reach the end", func() bool { return last.Load() > 50 })
			m.stop()
		}
		w.wantPointer(topic)
		w.start(cfg, j.handle(topic, nil))
		w.awaitCommit(topic, 0, int64(3*each))
		j.exactlyOnce(3 * each)
	})
}

func TestIncidentsRetriesLeaveHealthyRecordsTheirTurn(t *testing.T) {
	t.Parallel()
	eachAtOnce(t, []string{"rate limit", "call timeout"}, func(t *testing.T, limit string) {
		w := newWorld(t, cooperative, testkafka.New(t))
		topic, j, cfg := w.Topic(1), w.journal(), w.incidentConfig(8<<20)
		bad, healthy := sized(100, 400), 30
		var tried, retried, between atomic.Int64
		handler := j.handle(topic, func(ctx context.Context, m message) error {
			switch done := j.count(); {
			case m.Offset >= int64(bad):
				return nil
			case m.Attempt == 1:
				tried.Add(1)
			case done > 0 && done < healthy:
				between.Add(1)
			default:
				retried.Add(1)
			}
			if limit == "call timeout" {
				<-ctx.Done()
			}
			return errIncident
		})
		if limit == "rate limit" {
			handler = handler.WithRateLimit(rate.NewLimiter(sized[rate.Limit](500, 10), 1))
		} else {
			cfg.CallTimeout, cfg.DrainTimeout = sized(100*time.Millisecond, 5*time.Second), 10*time.Second
		}
		w.load(topic, 1, bad, bad)
		w.start(cfg, handler)
		testkafka.Eventually(t, "retries", func() bool { return tried.Load() == int64(bad) && retried.Load() > 0 })
		began := time.Now()
		w.fill(topic, healthy, kgo.NoCompression(), func(i int) kgo.Record { return kgo.Record{Key: fmt.Append(nil, "good-", i)} })
		j.exactlyOnce(healthy)
		t.Logf("%d healthy records took %v, with %d retries between them", healthy, time.Since(began), between.Load())
		if limit == "rate limit" && between.Load() > int64(healthy)/2 {
			t.Error("want about one retry for three healthy records")
		}
	})
}

func TestIncidentOfOneUnavailableRecordSlowsNoOther(t *testing.T) {
	overAtOnce(t, []mode{cooperative}, func(t *testing.T, w *world) {
		topic, j, n := w.Topic(1), w.journal(), sized(3000, 14_994)
		w.send(topic, 0, "bad")
		cfg := w.incidentConfig(8 << 20)
		cfg.Retry = consumer.Retry{} // with these waits, records that ran as probes would take minutes
		var refusals atomic.Int64
		m := w.start(cfg, j.handle(topic, func(_ context.Context, m message) error {
			if m.Key != "bad" {
				return nil
			}
			refusals.Add(1)
			return consumer.Unavailable(errIncident)
		}))
		testkafka.Eventually(t, "the record to fail again and again", func() bool { return refusals.Load() >= 3 })
		if m.Status().Topics[0].Outage {
			t.Error("one record was taken for an outage")
		}
		began := time.Now()
		w.load(topic, 1, 100, n)
		j.exactlyOnce(n)
		t.Logf("%d healthy records took %v", n, time.Since(began))
	})
}

func TestIncidentOfPlainErrorsMakesNoDeadLetterAndIsPaced(t *testing.T) {
	t.Parallel()
	eachAtOnce(t, []string{"single", "batch"}, func(t *testing.T, kind string) {
		w := newWorld(t, cooperative, testkafka.New(t))
		topic, j, cfg, n := w.Topic(3), w.journal(), w.incidentConfig(8<<20), sized(3000, 17_998)
		cfg.DeadLetter.Topic = w.Topic(1)
		// Ten attempts take a twentieth of the outage, and half of it at full size.
		cfg.Retry = sized(consumer.Retry{InitialWait: time.Millisecond, MaxWait: 10 * time.Millisecond}, consumer.Retry{})
		outage, probeWait := sized(time.Second, 90*time.Second), sized(10*time.Millisecond, 5*time.Second)
		var retries atomic.Int64
		back := sync.OnceValue(func() time.Time { return time.Now().Add(outage) })
		database := func(first message) error {
			if time.Now().After(back()) {
				return nil
			}
			if first.Attempt > 1 {
				retries.Add(1)
			}
			return errIncident
		}
		handler := j.handle(topic, func(_ context.Context, m message) error { return database(m) })
		if kind == "batch" {
			handler = j.handleBatches(topic, consumer.Batch{MaxRecords: 50}, func(batch []message) error { return database(batch[0]) })
		}
		w.load(topic, 3, n/3, n)
		m := w.start(cfg, handler)
		testkafka.Eventually(t, "an outage", func() bool { return m.Status().Topics[0].Outage })
		time.Sleep(time.Until(back()))
		j.exactlyOnce(n)
		t.Logf("%d retries in %v, and all was done %v later", retries.Load(), outage, time.Since(back()))
		// Each worker can start a retry before the evidence is in, and the waits between probes vary by a fifth.
		if most := int64(64 + 10 + outage/probeWait*5/4); retries.Load() > most || w.Count(cfg.DeadLetter.Topic) > 0 {
			t.Errorf("%d retries and %d dead letters, want at most %d and none", retries.Load(), w.Count(cfg.DeadLetter.Topic), most)
		}
		w.Log.Wait("looks like an outage", errIncident.Error())
	})
}

func TestIncidentThatFailsEveryBatchStillFinishesTheHealthyRecords(t *testing.T) {
	overAtOnce(t, []mode{cooperative}, func(t *testing.T, w *world) {
		topic, j, cfg, n := w.Topic(1), w.journal(), w.incidentConfig(8<<20), sized(3000, 100_000)
		healthy := w.crowd(topic, n, n/10)
		began := time.Now()
		w.start(cfg, j.handleBatches(topic, consumer.Batch{MaxRecords: sized(100, 0)}, func(batch []message) error {
			for _, m := range batch {
				if strings.HasPrefix(m.Key, "bad") {
					return errIncident
				}
			}
			return nil
		}))
		j.exactlyOnce(healthy)
		t.Logf("%d healthy records took %v", healthy, time.Since(began))
	})
}

// This test runs alone, since it weighs the process's heap.
func TestIncidentOfTinyFailingRecordsCountsItsWaitingKeys(t *testing.T) {
	w := newWorld(t, cooperative, testkafka.New(t))
	topic, cfg := w.Topic(1), w.incidentConfig(0)
	cfg.BufferBytes = sized[int64](8<<20, 16<<20)
	cfg.Rebalance.CommitInterval = time.Hour // an embedded broker would keep the checkpoints on this heap
	w.fill(topic, int(cfg.BufferBytes/100), kgo.NoCompression(), func(i int) kgo.Record {
		return kgo.Record{Key: fmt.Append(nil, i), Value: make([]byte, 20)}
	})
	before := settledHeap()
	m := w.start(cfg, raw(topic, func(context.Context, message) error { return errIncident }))
	testkafka.Eventually(t, "the limit on waiting keys", func() bool { return m.partition().PausedBy == consumer.LimitWaitingKeys })
	grown := settledHeap() - before
	t.Logf("the heap grew by %d kB, and the partition is %+v", grown>>10, m.partition())
	if grown > cfg.BufferBytes*3/2 {
		t.Errorf("that is over the bound for a buffer of %d kB", cfg.BufferBytes>>10)
	}
}

// This test runs alone, since it counts what the process allocates.
func TestIncidentOfSuddenCompressionStaysWithinTheBuffer(t *testing.T) {
	const size = 10_000
	w := newWorld(t, cooperative, testkafka.New(t))
	topic, cfg, source := w.Topic(1), w.incidentConfig(4<<20), rand.NewChaCha8([32]byte{})
	random := int(cfg.BufferBytes / size)
	n := random + sized(15_000, 150_000)
	w.fill(topic, n, kgo.ZstdCompression(), func(i int) kgo.Record {
		if i < random {
			return kgo.Record{Key: fmt.Append(nil, i), Value: randomPart(source, size, size)}
		}
		return kgo.Record{Key: fmt.Append(nil, i), Value: make([]byte, size)}
	})
	live := func() int64 {
		sample := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
		metrics.Read(sample)
		return int64(sample[0].Value.Uint64())
	}
	before, gate := settledHeap(), make(chan struct{})
	m := w.start(cfg, raw(topic, func(ctx context.Context, m message) error {
		if m.Offset < int64(random) {
			return nil // so that fetches grow to their full size
		}
		return wait(ctx, gate)
	}))
	var heap, buffered int64
	measure := func() { heap, buffered = max(heap, live()-before), max(buffered, m.Status().BufferedBytes) }
	testkafka.Eventually(t, "the buffer to fill with zeros", func() bool {
		measure()
		return m.Status().Topics[0].Finished == int64(random) && m.partition().PausedBy != ""
	})
	heap = max(heap, settledHeap()-before)
	t.Logf("%d MB of zeros: at most %d kB were buffered, and the heap grew by at most %d kB", (n-random)*size/1e6, buffered>>10, heap>>10)
	// The heap's allowance has room for the clients and the decompressor.
	if buffered > cfg.BufferBytes || heap > 2*cfg.BufferBytes+16<<20 {
		t.Errorf("that is over the bound for a buffer of %d kB", cfg.BufferBytes>>10)
	}
	close(gate)
	w.awaitCommit(topic, 0, int64(n))
	if finished := m.Status().Topics[0].Finished; finished != int64(n) {
		t.Errorf("%d of %d records were handled", finished, n)
	}
}

func TestIncidentsHeldRecordsAreCountedAndTheOldestIsNamed(t *testing.T) {
	overAtOnce(t, []mode{cooperative}, func(_ *testing.T, w *world) {
		topic := w.Topic(1)
		w.load(topic, 1, 105, 105)
		var others atomic.Int64
		w.start(w.incidentConfig(8<<20), raw(topic, func(_ context.Context, m message) error {
			switch {
			case m.Offset < 5:
				return nil
			case m.Offset == 5 && others.Load() < 99:
				return consumer.Defer(time.Millisecond) // so that it fails when the log's allowance is spent
			}
			others.Add(1)
			return consumer.Permanent(errIncident)
		}))
		w.Log.Wait("this is the oldest", "records=100", "partition=0 offset=5")
		w.awaitCommit(topic, 0, 5)
	})
}

func TestPausedPartitionIsNamedWithItsReason(t *testing.T) {
	t.Parallel()
	eachAtOnce(t, []consumer.Limit{consumer.LimitBuffer, consumer.LimitWaitingKeys}, func(t *testing.T, limit consumer.Limit) {
		w := newWorld(t, cooperative, testkafka.New(t))
		cfg, o := w.otelConfig()
		topic, gate := w.Topic(2), make(chan struct{})
		cfg.BufferBytes = 512 << 10
		const n = 6000
		w.fill(topic, n, kgo.NoCompression(), func(i int) kgo.Record {
			return kgo.Record{Partition: 1, Key: fmt.Append(nil, i), Value: make([]byte, 50)}
		})
		m := w.start(cfg, consumer.Handle(keyweir.RawTopic(topic), func(ctx context.Context, _ message) error {
			if limit == consumer.LimitBuffer {
				return wait(ctx, gate)
			}
			select {
			case <-gate:
				return nil
			default:
				return errIncident
			}
		}))
		w.Log.Wait("fetching is paused", "topic="+topic, "partitions=[1]", "limit="+string(limit))
		if owned := m.Status().Topics[0].Partitions; owned[0].PausedBy != "" || owned[1].PausedBy != limit {
			t.Errorf("the partitions are %+v, want only the second paused by %s", owned, limit)
		}
		o.reaches("paused", 1, otelPartition(1), "keyweir.limit="+string(limit))
		o.reaches("paused", 1)
		close(gate)
		w.awaitCommit(topic, 1, n)
		if _, series := o.read("paused"); series > 0 || m.Status().Topics[0].Partitions[1].PausedBy != "" {
			t.Errorf("with all done, %d series say paused, and the status is %+v", series, m.Status())
		}
	})
}

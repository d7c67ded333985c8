package consumer_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/internal/checkpoint"
	"github.com/keyweir/keyweir/internal/client"
	"github.com/keyweir/keyweir/internal/dev/testkafka"
)

const (
	parkValue = 2 << 10
	parkSmall = 512 << 10 // a buffer
	parkOther = 5         // every fifth record of a backlog is a healthy key's
)

// parkScene is a topic on which the keys that start with "stuck" do not get
// past their first record until they are released.
type parkScene struct {
	*world
	*journal
	t        *testing.T
	topic    string
	cfg      consumer.Config
	buffer   int64
	released chan struct{}
	writer   *kgo.Client
	logBytes atomic.Int64
	peak     atomic.Int64 // of BufferedBytes
	current  atomic.Pointer[member]
}

// newParkScene takes 0 for the default buffer. Its batches are a sixty-fourth of
// the buffer, as franz-go's largest are of the default one.
func newParkScene(w *world, buffer int64, partitions int, topicConfigs ...string) *parkScene {
	s := &parkScene{
		world: w, journal: w.journal(), t: w.t, topic: w.Topic(partitions, topicConfigs...),
		cfg: w.config(), buffer: cmp.Or(buffer, 64<<20), released: make(chan struct{}),
	}
	s.cfg.BufferBytes = buffer
	s.writer = s.newWriter()
	return s
}

func (s *parkScene) newWriter(opts ...kgo.Opt) *kgo.Client {
	cl, err := client.New(s.Cluster.Cluster, opts, kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.WithHooks(s),
		kgo.ProducerBatchMaxBytes(int32(min(s.buffer/64, 1e6))), kgo.UnknownTopicRetries(40))
	if err != nil {
		s.t.Fatal(err)
	}
	s.t.Cleanup(cl.Close)
	return cl
}

func (s *parkScene) OnProduceBatchWritten(_ kgo.BrokerMetadata, _ string, _ int32, m kgo.ProduceBatchMetrics) {
	const batchHeader = 61
	s.logBytes.Add(int64(m.CompressedBytes) + batchHeader)
}

func (s *parkScene) write(partition int32, n int, keyOf func(i int) string) {
	s.t.Helper()
	value := make([]byte, parkValue)
	records := make([]*kgo.Record, n)
	for i := range records {
		records[i] = &kgo.Record{Topic: s.topic, Partition: partition, Key: []byte(keyOf(i)), Value: value}
	}
	if err := s.writer.ProduceSync(testkafka.Context(s.t), records...).FirstErr(); err != nil {
		s.t.Fatal(err)
	}
}

// backlog writes so many times the buffer for the key "stuck", among records of
// other keys. The first record is the stuck key's, and the last another's.
func (s *parkScene) backlog(partition int32, buffers int) (stuck, others int) {
	others = buffers * int(s.buffer) / parkValue / (parkOther - 1)
	s.write(partition, others*parkOther, func(i int) string {
		if i%parkOther < parkOther-1 {
			return "stuck"
		}
		return fmt.Sprint("other-", i%499)
	})
	return others * (parkOther - 1), others
}

func (s *parkScene) isStuck(m message) bool {
	if c := s.current.Load(); c != nil && m.Offset%17 == 0 {
		now := c.Status().BufferedBytes
		for old := s.peak.Load(); now > old && !s.peak.CompareAndSwap(old, now); {
			old = s.peak.Load()
		}
	}
	select {
	case <-s.released:
		return false
	default:
		return strings.HasPrefix(m.Key, "stuck")
	}
}

var errParkStuck = errors.New("not yet")

func (s *parkScene) failing() consumer.Handler {
	return s.handle(s.topic, func(_ context.Context, m message) error {
		if s.isStuck(m) {
			return errParkStuck
		}
		return nil
	})
}

func (s *parkScene) hanging() consumer.Handler {
	return s.handle(s.topic, func(ctx context.Context, m message) error {
		if s.isStuck(m) {
			return wait(ctx, s.released)
		}
		return nil
	})
}

func (s *parkScene) run(h consumer.Handler) *member {
	m := s.start(s.cfg, h)
	s.current.Store(m)
	return m
}

func (s *parkScene) awaitParked(m *member, each ...int) {
	s.t.Helper()
	testkafka.Eventually(s.t, fmt.Sprintf("the partitions to have %v parked keys", each), func() bool {
		return slices.EqualFunc(m.Status().Topics[0].Partitions, each, func(p consumer.PartitionStatus, n int) bool { return p.ParkedKeys == n })
	})
}

// finish checks that the member catches up and then holds nothing.
func (s *parkScene) finish(m *member) consumer.Status {
	s.t.Helper()
	ends, err := s.Admin.ListEndOffsets(testkafka.Context(s.t), s.topic)
	if err != nil {
		s.t.Fatal(err)
	}
	ends.Each(func(end kadm.ListedOffset) { s.awaitCommit(s.topic, int(end.Partition), end.Offset) })
	s.awaitParked(m, make([]int, len(ends[s.topic]))...)
	status := m.Status()
	reread := float64(status.RereadBytes) / float64(s.logBytes.Load())
	s.t.Logf("read %.2f times the log again; buffered at most %d of %d bytes", reread, s.peak.Load(), s.buffer)
	if status.BufferedBytes != 0 || s.peak.Load() > s.buffer || status.RereadBytes == 0 || status.CheckpointOverflows != 0 {
		s.t.Errorf("buffered at most %d of %d bytes, and the status is now %+v", s.peak.Load(), s.buffer, status)
	}
	return status
}

// finishCheaply is finish for one parked key, whose cost in reads is promised.
func (s *parkScene) finishCheaply(m *member) {
	s.t.Helper()
	if status, size := s.finish(m), s.logBytes.Load(); status.RereadBytes > size*5/2 || status.DataLosses != 0 {
		s.t.Errorf("read %d bytes again of a log of %d, with %d losses", status.RereadBytes, size, status.DataLosses)
	}
}

func (s *parkScene) wantHeldCommit() {
	s.t.Helper()
	if offset, metadata := s.committed(s.topic, 0); offset != 0 || metadata == "" || len(metadata) > 100 {
		s.t.Errorf("the commit is at %d with %d bytes, want 0 with a few", offset, len(metadata))
	}
}

func overParking(t *testing.T, test func(t *testing.T, w *world)) { over(t, []mode{cooperative}, test) }

func TestStuckKeyWithTenBuffersBehindItDelaysOnlyItself(t *testing.T) {
	overParking(t, func(_ *testing.T, w *world) {
		s := newParkScene(w, parkSmall, 1)
		stuck, others := s.backlog(0, 10)
		m := s.run(s.hanging())
		s.await(others)
		s.awaitParked(m, 1)
		s.send(s.topic, 0, "stuck", "late")
		s.await(others + 1)
		close(s.released)
		s.finishCheaply(m)
		s.send(s.topic, 0, "stuck")
		s.exactlyOnce(stuck + others + 3)
	})
}

func TestParkedKeyIsHandedOverWithoutRepeats(t *testing.T) {
	over(t, groupModes, func(_ *testing.T, w *world) {
		s := newParkScene(w, parkSmall, 1)
		var stuck, others int
		// The second owner reads from the commit, and the third starts with the key parked.
		for range 2 {
			more, rest := s.backlog(0, 10)
			stuck, others = stuck+more, others+rest
			m := s.run(s.failing())
			s.await(others)
			s.awaitParked(m, 1)
			m.stop()
			s.wantHeldCommit()
		}
		close(s.released)
		halfway := s.run(s.handle(s.topic, func(_ context.Context, m message) error {
			if m.Offset > int64(stuck/4) {
				return errParkStuck
			}
			return nil
		}))
		s.await(others + stuck/8)
		s.awaitParked(halfway, 1)
		halfway.stop()
		s.finishCheaply(s.run(s.failing()))
		s.exactlyOnce(stuck + others)
	})
}

func TestParkedKeyLosesNothingInACrash(t *testing.T) {
	overParking(t, func(t *testing.T, w *world) {
		s := newParkScene(w, parkSmall, 1)
		s.cfg.Rebalance.InstanceID = "only" // so that the heir need not wait out a session
		stuck, others := s.backlog(0, 20)
		doomed := w.startMortal(s.cfg, func(*mortal) consumer.Handler {
			return s.handle(s.topic, func(_ context.Context, m message) error {
				if m.Key == "stuck" && m.Offset >= 100 {
					return errParkStuck
				}
				return nil
			})
		})
		s.await(others)
		testkafka.Eventually(t, "a commit in which the key is far behind", func() bool {
			offset, metadata := s.committed(s.topic, 0)
			stored, _ := checkpoint.Decode(metadata, offset)
			return offset == 100 && stored != nil && stored.Horizon > 5000
		})
		s.awaitParked(doomed.member, 1)
		doomed.kill()
		close(s.released)
		s.finishCheaply(s.run(s.failing()))
		var offsets []int64
		for _, m := range s.messages() {
			if m.Key == "stuck" {
				offsets = append(offsets, m.Offset)
			}
		}
		if s.count() != stuck+others || len(offsets) != stuck || !slices.IsSorted(offsets) {
			t.Errorf("%d of %d records are done, and the parked key had %d calls for %d (in order: %v)",
				s.count(), stuck+others, len(offsets), stuck, slices.IsSorted(offsets))
		}
	})
}

func TestHotKeyFallsBehindAloneAndIsReadAgainCheaply(t *testing.T) {
	overParking(t, func(_ *testing.T, w *world) {
		const n, others = 10_000, 8000
		s := newParkScene(w, parkSmall, 1)
		s.write(0, n, func(i int) string {
			if i%5 == 0 {
				return "stuck"
			}
			return fmt.Sprint("other-", i%499)
		})
		// The hot key has a fifth of the records, and runs at half the pace it needs.
		turns := make(chan struct{}, n)
		var done atomic.Int32
		m := s.run(s.handle(s.topic, func(ctx context.Context, m message) error {
			if !s.isStuck(m) {
				if m.Key != "stuck" && done.Add(1)%8 == 0 {
					turns <- struct{}{}
				}
				return nil
			}
			select {
			case <-turns:
				return nil
			case <-s.released:
				return nil
			case <-ctx.Done():
				return ctx.Err()
			}
		}))
		s.await(others + others/8)
		s.awaitParked(m, 1)
		close(s.released)
		s.finishCheaply(m)
		s.exactlyOnce(n)
	})
}

func TestParkingWorksWithBatchHandlers(t *testing.T) {
	overParking(t, func(_ *testing.T, w *world) {
		s := newParkScene(w, parkSmall, 1)
		stuck, others := s.backlog(0, 10)
		batch := consumer.Batch{MaxRecords: 20, MaxWait: time.Millisecond}
		m := s.run(consumer.HandleBatch(keyweir.RawTopic(s.topic), batch, func(_ context.Context, messages []message) error {
			if slices.ContainsFunc(messages, s.isStuck) {
				return errParkStuck
			}
			s.note(messages...)
			return nil
		}))
		s.await(others)
		s.awaitParked(m, 1)
		close(s.released)
		s.finishCheaply(m)
		s.exactlyOnce(stuck + others)
	})
}

func TestParkedKeySkipsMarkersAndAbortedRecords(t *testing.T) {
	overParking(t, func(t *testing.T, w *world) {
		s := newParkScene(w, parkSmall, 1)
		s.writer = s.newWriter(kgo.TransactionalID(testkafka.Name("txn")))
		var stuck, others int
		for _, end := range []kgo.TransactionEndTry{kgo.TryCommit, kgo.TryAbort, kgo.TryCommit, kgo.TryCommit, kgo.TryAbort} {
			if err := s.writer.BeginTransaction(); err != nil {
				t.Fatal(err)
			}
			if more, rest := s.backlog(0, 2); end == kgo.TryCommit {
				stuck, others = stuck+more, others+rest
			}
			if err := s.writer.EndTransaction(testkafka.Context(t), end); err != nil {
				t.Fatal(err)
			}
		}
		s.send(s.topic, 0, "after the last marker")
		m := s.run(s.hanging())
		s.await(others + 1)
		s.awaitParked(m, 1)
		close(s.released)
		s.finishCheaply(m)
		s.exactlyOnce(stuck + others + 1)
	})
}

func TestParkedKeyGetsItsLatestRecordAfterCompaction(t *testing.T) {
	overParking(t, func(t *testing.T, w *world) {
		s := newParkScene(w, parkSmall, 1, "cleanup.policy=compact", "segment.ms=100", "min.cleanable.dirty.ratio=0", "min.compaction.lag.ms=3600000")
		s.send(s.topic, 0, "first") // or the embedded broker, unlike Kafka, would move the log's start
		stuck, others := s.backlog(0, 10)
		others++
		m := s.run(s.hanging())
		s.await(others)
		s.awaitParked(m, 1)

		allow := []kadm.AlterConfig{{Name: "min.compaction.lag.ms", Value: new("0")}}
		if _, err := s.Admin.AlterTopicConfigs(testkafka.Context(t), allow, s.topic); err != nil {
			t.Fatal(err)
		}
		latest := int64(stuck + others - 2)
		testkafka.Eventually(t, "the log to be compacted", func() bool {
			s.send(s.topic, 0, "rolls the segment")
			others++
			if s.Fake != nil {
				s.Fake.Compact()
			}
			return s.Read(s.topic, 2)[1].Offset > parkOther*100
		})
		close(s.released)
		status := s.finish(m)
		done := s.messages()
		s.exactlyOnce(len(done))
		if gotLatest := slices.ContainsFunc(done, func(m message) bool { return m.Offset == latest }); !gotLatest || len(done) >= stuck+others || status.DataLosses != 0 {
			t.Errorf("%d of %d records were handled (the key's latest: %v), with %d losses", len(done), stuck+others, gotLatest, status.DataLosses)
		}
	})
}

func TestRetentionOfAParkedKeysRecordsIsReportedAndItGoesOn(t *testing.T) {
	overParking(t, func(t *testing.T, w *world) {
		const start = 2000
		s := newParkScene(w, parkSmall, 1)
		stuck, others := s.backlog(0, 10)
		m := s.run(s.hanging())
		s.await(others)
		s.awaitParked(m, 1)
		var trim kadm.Offsets
		trim.AddOffset(s.topic, 0, start, -1)
		if trimmed, err := s.Admin.DeleteRecords(testkafka.Context(t), trim); err != nil || trimmed.Error() != nil {
			t.Fatal(err, trimmed.Error())
		}
		close(s.released)
		if losses := s.finish(m).DataLosses; losses != 1 {
			t.Errorf("%d data losses, want 1", losses)
		}
		s.Log.Wait("data loss", "parked key", fmt.Sprint("to=", start))
		done := s.messages()
		s.exactlyOnce(len(done))
		if left := slices.DeleteFunc(done, func(m message) bool { return m.Offset < start }); len(left) != stuck+others-start {
			t.Errorf("%d of the %d records that are left were handled", len(left), stuck+others-start)
		}
	})
}

func TestKeysThatHangOneAfterAnotherAreAllParked(t *testing.T) {
	overParking(t, func(t *testing.T, w *world) {
		const keys, each = 17, parkSmall / parkValue
		s := newParkScene(w, parkSmall, 1)
		s.write(0, keys*each, func(i int) string { return fmt.Sprint("stuck-", i/each) })
		s.send(s.topic, 0, "behind them")
		m := s.run(s.hanging())
		s.await(1)
		s.awaitParked(m, keys)
		close(s.released)
		s.finish(m)
		s.exactlyOnce(keys*each + 1)
	})
}

func TestNothingIsReadAgainWhileNoKeyIsBehind(t *testing.T) {
	overParking(t, func(t *testing.T, w *world) {
		const n = 10 * parkSmall / parkValue
		s := newParkScene(w, parkSmall, 1)
		s.write(0, n, func(i int) string { return fmt.Sprint("other-", i%499) })
		m := s.run(s.hanging())
		s.exactlyOnce(n)
		if reread := m.Status().RereadBytes; reread != 0 {
			t.Errorf("%d bytes were read again", reread)
		}
	})
}

// This test does not run in parallel, since it weighs the process's heap.
func TestStuckKeyWithTenDefaultBuffersBehindItStaysWithinTheMemoryTarget(t *testing.T) {
	if !testkafka.Real() {
		t.Skip("the embedded broker's log would be on the heap")
	}
	w := newWorld(t, cooperative, testkafka.New(t))
	s := newParkScene(w, 0, 1)
	s.cfg = consumer.Config{Cluster: s.cfg.Cluster, Group: s.cfg.Group}
	stuck, others := s.backlog(0, 10)
	s.writer.Close()

	// The journal would outweigh the consumer, so this keeps a byte for each record.
	calls := make([]uint8, stuck+others)
	var done, lastStuck, heap atomic.Int64
	weigh := make(chan struct{}, 1)
	handler := raw(s.topic, func(_ context.Context, m message) error {
		if s.isStuck(m) {
			return consumer.RetryAfter(100*time.Millisecond, errParkStuck)
		}
		if m.Key == "stuck" && lastStuck.Swap(m.Offset) > m.Offset {
			t.Errorf("the stuck key's offset %d is out of order", m.Offset)
		}
		calls[m.Offset]++
		if done.Add(1)%2000 == 0 {
			weigh <- struct{}{}
			var stats runtime.MemStats
			runtime.GC()
			runtime.ReadMemStats(&stats)
			heap.Store(max(heap.Load(), int64(stats.HeapAlloc)))
			<-weigh
		}
		return nil
	})
	reach := func(phase string, n int) {
		began := time.Now()
		testkafka.Eventually(t, phase, func() bool { return done.Load() >= int64(n) })
		peak := heap.Swap(0)
		t.Logf("%s: %v, with a live heap of at most %.1f MiB", phase, time.Since(began).Round(time.Millisecond), float64(peak)/(1<<20))
		if peak > 2*s.buffer+32<<20 {
			t.Errorf("%s: the live heap reached %d bytes", phase, peak)
		}
	}
	first := s.run(handler)
	reach("half of the other keys' records", others/2)
	first.stop()
	s.wantHeldCommit()
	second := s.run(handler)
	reach("the rest of them, after a handover", others)
	s.awaitParked(second, 1)
	close(s.released)
	reach("the stuck key's records", others+stuck)
	s.finishCheaply(second)
	second.stop()
	if i := slices.IndexFunc(calls, func(n uint8) bool { return n != 1 }); i >= 0 {
		t.Errorf("offset %d was handled %d times", i, calls[i])
	}
}

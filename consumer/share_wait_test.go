package consumer_test

import (
	"cmp"
	"context"
	"crypto/rand"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/internal/client"
	"github.com/keyweir/keyweir/internal/dev/testkafka"
	"github.com/keyweir/keyweir/internal/replay"
)

// pastTheWindow is more records than the broker hands out behind an unfinished one.
const pastTheWindow = 2300

func TestShareWaitingRecordDoesNotStopItsPartition(t *testing.T) {
	t.Parallel()
	for name, err := range map[string]error{
		"a long deferral": consumer.Defer(time.Hour),
		"short deferrals": consumer.Defer(20 * time.Millisecond),
		"a long retry":    consumer.RetryAfter(time.Hour, errDatabaseDown),
		"unavailable":     consumer.Unavailable(errDatabaseDown),
	} {
		t.Run(name, func(t *testing.T) {
			w := shareWorld(t, true)
			topic, j := w.Topic(1), w.journal()
			w.send(topic, 0, "waits")
			w.load(topic, 1, 100, pastTheWindow)
			w.start(w.config(), j.handle(topic, func(_ context.Context, m message) error {
				if m.Key == "waits" {
					return err
				}
				return nil
			}))
			j.exactlyOnce(pastTheWindow)
		})
	}
}

func TestShareDeferredRecordComesBackUnchangedAndOnTime(t *testing.T) {
	w := shareWorld(t, true)
	const delay = 5 * time.Second
	topic := w.Topic(2)
	w.send(topic, 1, "first")
	w.Produce(&kgo.Record{
		Topic: topic, Partition: 1, Key: []byte("later"), Timestamp: time.Now().Add(-time.Minute),
		Headers: []kgo.RecordHeader{{Key: "keyweir.copy", Value: []byte("the user's own")}, {Key: "null"}, replay.For(topic, w.group)},
	}, &kgo.Record{Topic: topic, Partition: 1, Key: []byte("later"), Headers: []kgo.RecordHeader{replay.For(topic, "another")}})
	type call struct {
		message
		at time.Time
	}
	calls := make(chan call, 10)
	var deferred atomic.Bool
	handler := raw(topic, func(_ context.Context, m message) error {
		if m.Key != "later" {
			return nil
		}
		calls <- call{m, time.Now()}
		if !deferred.Swap(true) {
			return consumer.Defer(delay)
		}
		return nil
	})
	cfg := w.config()
	cfg.Share.MaxHold = 200 * time.Millisecond
	m := w.start(cfg, handler)
	first := await(t, "the first call", calls)
	testkafka.Eventually(t, "the copy to be held", func() bool { s := m.Status(); return s.Waiting == 1 && s.Held == 1 })
	m.stop()
	w.start(cfg, handler)
	second := await(t, "the second call", calls)
	if waited := second.at.Sub(first.at); waited < delay {
		t.Errorf("it came back after %v", waited)
	}
	if !reflect.DeepEqual(first.message, second.message) {
		t.Errorf("it was %+v, and came back as %+v", first.message, second.message)
	}
	if n := w.Count(client.OwnTopic(w.group)); n < 2 || n > 3 {
		t.Errorf("%d copies were written, want one for the wait, one for the stop, and at most one more", n)
	}
}

func TestShareMoreRecordsCanWaitThanTheWindowHolds(t *testing.T) {
	w := shareWorld(t, true)
	topic, j := w.Topic(1), w.journal()
	w.load(topic, 1, 100, pastTheWindow)
	w.send(topic, 0, "soon")
	var seen sync.Map
	w.start(w.config(), j.handle(topic, func(_ context.Context, m message) error {
		_, again := seen.LoadOrStore(m.Offset, true)
		switch {
		case m.Key != "soon" && again:
			t.Errorf("offset %d ran early", m.Offset)
		case m.Key != "soon":
			return consumer.Defer(time.Hour)
		case !again:
			return consumer.Defer(5 * time.Second)
		}
		return nil
	}))
	j.exactlyOnce(1)
}

func TestShareLongRetriesInAnOutageDoNotCount(t *testing.T) {
	w := shareWorld(t, true)
	const records = 16
	topic, own := w.Topic(1), client.OwnTopic(w.group)
	w.load(topic, 1, records, records)
	together := [2]func(context.Context, message) error{allAtOnce(records), allAtOnce(records)}
	w.start(w.config(), raw(topic, func(ctx context.Context, m message) error {
		return cmp.Or(together[min(m.Attempt-1, 1)](ctx, m), consumer.RetryAfter(5*time.Second, errDatabaseDown))
	}))
	for _, second := range w.Read(own, 2*records)[records:] {
		if header := string(second.Headers[0].Value); !strings.Contains(header, "blamed=1&") || !strings.Contains(header, "failed=2&") {
			t.Fatalf("after two failures, of which the second was in a known outage, a copy says %s", header)
		}
	}
}

func TestShareFailuresStillCountAcrossRestarts(t *testing.T) {
	w := shareWorld(t, true)
	topic, letters := w.Topic(1), w.Topic(1)
	w.send(topic, 0, "poison")
	cfg := w.config()
	cfg.Retry.MaxAttempts, cfg.DeadLetter = 3, consumer.DeadLetter{Topic: letters}
	attempts := make(chan int, 10)
	for want := 1; want <= 3; want++ {
		m := w.start(cfg, raw(topic, func(_ context.Context, m message) error {
			attempts <- m.Attempt
			return consumer.RetryAfter(time.Second, errDatabaseDown)
		}))
		if got := await(t, "a call", attempts); got != want {
			t.Errorf("call %d was attempt %d", want, got)
		}
		m.stop()
	}
	w.wantLetters(letters, "poison")
}

func TestSharePausedMemberLetsOthersHaveItsRecords(t *testing.T) {
	w := shareWorld(t, true)
	topic, j := w.Topic(1), w.journal()
	w.load(topic, 1, 5, 5)
	cfg := w.config()
	cfg.Concurrency = 4
	paused := make(chan struct{})
	m := w.start(cfg, j.handle(topic, func(ctx context.Context, _ message) error { return wait(ctx, paused) }))
	m.holds(5)
	if err := m.Pause(); err != nil {
		t.Fatal(err)
	}
	close(paused)
	w.start(cfg, j.handle(topic, nil))
	j.exactlyOnce(5)
}

func TestShareGroupReportsItsLag(t *testing.T) {
	w := shareWorld(t, true)
	cfg, o := w.otelConfig()
	topic := w.Topic(2)
	w.load(topic, 2, 10, 30)
	gate := make(chan struct{})
	w.start(cfg, raw(topic, func(ctx context.Context, m message) error {
		if err := wait(ctx, gate); err != nil || m.Offset > 0 {
			return err
		}
		return consumer.Defer(time.Hour)
	}))
	o.reaches("share.lag", 30, "messaging.destination.name="+topic)
	close(gate)
	o.reaches("share.lag", 0, "messaging.destination.name="+topic)
	o.reaches("share.waiting", 2)
	o.reaches("share.copies", 2)
}

// deferOnce returns a handler that defers each record's first call for long enough to have it copied.
func deferOnce() func(context.Context, message) error {
	var seen sync.Map
	return func(_ context.Context, m message) error {
		if _, again := seen.LoadOrStore(place{m.Topic, m.Partition, m.Offset}, true); again {
			return nil
		}
		return consumer.Defer(5 * time.Second)
	}
}

func TestShareCopyIsKeptForAMemberThatConsumesItsTopic(t *testing.T) {
	w := shareWorld(t, true)
	topic, j := w.Topic(1), w.journal()
	w.send(topic, 0, "later")
	handler := j.handle(topic, deferOnce())
	m := w.start(w.config(), handler)
	testkafka.Eventually(t, "the copy", func() bool { return m.Status().Copies == 1 })
	m.stop()
	m = w.start(w.config(), raw(w.Topic(1), ignoreRecord))
	w.Log.Wait("is kept for one that can", topic)
	m.stop()
	w.start(w.config(), handler)
	j.exactlyOnce(1)
}

func TestShareRecordTooLargeToCopyWaitsInPlace(t *testing.T) {
	w := shareWorld(t, true)
	topic, j := w.Topic(1), w.journal()
	value := make([]byte, 100_000)
	_, _ = rand.Read(value) // it never fails
	w.Produce(&kgo.Record{Topic: topic, Key: []byte("large"), Value: value})
	w.send(topic, 0, "small")
	cfg := w.config()
	cfg.GroupTopic = w.Topic(1, "max.message.bytes=2000")
	m := w.start(cfg, j.handle(topic, deferOnce()))
	w.Log.Wait("cannot copy a record", "max.message.bytes")
	j.exactlyOnce(2)
	if s := m.Status(); s.Copies != 1 || s.CopyFailures != 1 {
		t.Errorf("%d copies and %d failures, want one of each", s.Copies, s.CopyFailures)
	}
}

func TestShareOwnTopicIsMadeAgainWhenItIsDeleted(t *testing.T) {
	w := shareWorld(t, true)
	topic, j := w.Topic(1), w.journal()
	m := w.start(w.config(), j.handle(topic, deferOnce()))
	canCopy := func() bool { return m.Status().CanCopy }
	testkafka.Eventually(t, "the topic to be made", canCopy)
	if _, err := w.Admin.DeleteTopic(testkafka.Context(t), client.OwnTopic(w.group)); err != nil {
		t.Fatal(err)
	}
	w.Log.Wait("own topic was deleted")
	testkafka.Eventually(t, "the topic to be made again", canCopy)
	w.send(topic, 0, "later")
	j.exactlyOnce(1)
	if n := m.Status().Copies; n != 1 {
		t.Errorf("%d copies", n)
	}
}

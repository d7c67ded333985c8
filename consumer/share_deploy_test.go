package consumer_test

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/internal/client"
	"github.com/keyweir/keyweir/internal/dev/testkafka"
)

var errDatabaseDown = errors.New("the database is down")

func (m *member) holds(n int) {
	m.t.Helper()
	testkafka.Eventually(m.t, "a member to hold its records", func() bool { return m.Status().Held >= n })
}

// allAtOnce returns a handler whose calls succeed only once n of them are running.
func allAtOnce(n int32) func(context.Context, message) error {
	var running atomic.Int32
	all := make(chan struct{})
	return func(ctx context.Context, _ message) error {
		if running.Add(1) == n {
			close(all)
		}
		return wait(ctx, all)
	}
}

// foreignMember joins the share group with franz-go alone, as a Java consumer would.
func (w *world) foreignMember(topic string) *kgo.Client {
	cl, err := client.New(w.Cluster.Cluster, nil, kgo.ClientID("foreign"), kgo.ShareGroup(w.group), kgo.ConsumeTopics(topic),
		kgo.FetchMaxWait(25*time.Millisecond))
	if err != nil {
		w.t.Fatal(err)
	}
	w.t.Cleanup(cl.Close)
	return cl
}

// idleForeignMember is in the group, and takes no records until it is resumed.
func (w *world) idleForeignMember(topic string) *kgo.Client {
	cl := w.foreignMember(topic)
	cl.PauseFetchTopics(topic)
	testkafka.Eventually(w.t, "the other client to join", func() bool {
		described, _ := w.Admin.DescribeShareGroups(testkafka.Context(w.t), w.group)
		return len(described[w.group].Members) > 0
	})
	return cl
}

func TestShareRestartsDuringAnOutageCostNothing(t *testing.T) {
	t.Parallel()
	const records = 16
	for name, c := range map[string]struct {
		err   error
		batch bool
	}{
		"unavailable":            {consumer.Unavailable(errDatabaseDown), false},
		"unavailable in batches": {consumer.Unavailable(errDatabaseDown), true},
	} {
		t.Run(name, func(t *testing.T) {
			w := shareWorld(t, true)
			topic, j := w.Topic(1), w.journal()
			w.load(topic, 1, records, records)
			cfg := w.config() // whose Drop fails the test
			handler := raw(topic, func(context.Context, message) error { return c.err })
			if c.batch {
				handler = j.handleInBatches(topic, consumer.Batch{}, func(context.Context, []message) error { return c.err })
			}
			for range 7 {
				m := w.start(cfg, handler)
				m.holds(records)
				if n := m.Status().Suspects; n > 0 {
					t.Errorf("%d suspects", n)
				}
				m.stop()
			}
			w.start(cfg, j.handle(topic, allAtOnce(records)))
			j.exactlyOnce(records)
		})
	}
}

func TestShareOutageOutlastsTheAttemptsOfRecordsThatWaitAsCopies(t *testing.T) {
	w := shareWorld(t, true)
	const records, restarts = 16, 12 // the default is 10 attempts
	topic, j := w.Topic(1), w.journal()
	w.load(topic, 1, records, records)
	for range restarts {
		together := allAtOnce(records) // so that all begin before the outage can be seen
		m := w.start(w.config(), raw(topic, func(ctx context.Context, m message) error {
			return cmp.Or(together(ctx, m), errDatabaseDown)
		}))
		testkafka.Eventually(t, "the outage to be seen", func() bool { return m.Status().Topics[0].Outage })
		m.stop()
	}
	w.start(w.config(), j.handle(topic, nil))
	j.exactlyOnce(records)
}

func TestShareRollingDeploysOfLongJobsCostNothing(t *testing.T) {
	w := shareWorld(t, true)
	const jobs = 40
	topic, j := w.Topic(1), w.journal()
	w.load(topic, 1, jobs, jobs)
	cfg := w.config()
	cfg.Concurrency, cfg.DrainTimeout = 2*jobs, 10*time.Millisecond
	var running atomic.Int32
	finish := make(chan struct{})
	handler := j.handle(topic, func(ctx context.Context, _ message) error {
		running.Add(1)
		defer running.Add(-1)
		return wait(ctx, finish)
	})
	allRun := func() { testkafka.Eventually(t, "every job to run", func() bool { return running.Load() == jobs }) }
	members := []*member{w.start(cfg, handler), w.start(cfg, handler)}
	for i := range 12 {
		allRun()
		if n := members[i%2].Status().Suspects; n > 0 {
			t.Errorf("%d suspects after %d restarts", n, i)
		}
		members[i%2].stop()
		members[i%2] = w.start(cfg, handler)
	}
	allRun()
	close(finish)
	j.exactlyOnce(jobs)
	for _, m := range j.messages() {
		if m.Attempt > 2 {
			t.Fatalf("offset %d was on attempt %d", m.Offset, m.Attempt)
		}
	}
}

func TestShareMembersOfOnePartitionAllWorkWhileCopiesWait(t *testing.T) {
	w := shareWorld(t, true)
	const members = 4
	topic, j := w.Topic(1), w.journal()
	w.send(topic, 0, "later")
	cfg := w.config()
	cfg.Concurrency = 1
	together := allAtOnce(members)
	for range members {
		m := w.start(cfg, j.handle(topic, func(ctx context.Context, m message) error {
			if m.Key == "later" {
				return consumer.Defer(time.Hour)
			}
			return together(ctx, m)
		}))
		testkafka.Eventually(t, "the copy to be seen", func() bool { return m.Status().Waiting == 1 })
	}
	w.load(topic, 1, 20, 20)
	j.exactlyOnce(20)
}

func TestShareLastMemberLeavesItsRecordsToAnotherClient(t *testing.T) {
	w := shareWorld(t, true)
	topic := w.Topic(1)
	w.setShareGroup("share.auto.offset.reset", "earliest")
	foreign := w.idleForeignMember(topic)
	w.load(topic, 1, 5, 5)
	cfg := w.config()
	cfg.DrainTimeout = time.Millisecond
	for range 2 {
		m := w.start(cfg, raw(topic, callOf(time.Hour)))
		m.holds(5)
		m.stop()
	}
	foreign.ResumeFetchTopics(topic)
	for got := 0; got < 5; {
		fetches := foreign.PollFetches(testkafka.Context(t))
		if err := fetches.Err(); err != nil {
			t.Fatalf("the other client got %d records: %v", got, err)
		}
		got += fetches.NumRecords()
	}
}

func TestShareMembersKnowEachOtherWhateverTheirClientIDs(t *testing.T) {
	w := shareWorld(t, true)
	topic := w.Topic(1)
	start := func(opts ...kgo.Opt) *member {
		cfg := w.config()
		cfg.DrainTimeout, cfg.Cluster.Options = time.Millisecond, append(slices.Clip(cfg.Cluster.Options), opts...)
		return w.start(cfg, raw(topic, callOf(time.Hour)))
	}
	w.send(topic, 0, "long")
	first := start(kgo.ClientID("pod-1"))
	first.holds(1)
	first.stop() // which releases it, so that the next stop must copy it
	second := start(kgo.ClientID("pod-2"))
	second.holds(1)
	third := start(kgo.ClientID("pod-3"), kgo.Rack("east"))
	testkafka.Eventually(t, "the third member to join", func() bool {
		described, _ := w.Admin.DescribeShareGroups(testkafka.Context(t), w.group)
		return slices.ContainsFunc(described[w.group].Members, func(m kadm.ShareGroupMember) bool { return m.ClientID == "pod-3" })
	})
	second.stop()
	if copies, warnings := second.Status().Copies, w.Log.Count("of another client"); copies != 1 || warnings > 0 {
		t.Errorf("the stop made %d copies and %d warnings of another client, want 1 and 0", copies, warnings)
	}
	third.holds(1)
}

func TestShareCopiesArriveInAGroupThatStartsAtTheLatest(t *testing.T) {
	t.Parallel()
	for name, occupied := range map[string]bool{"a new group": false, "a group with members, as in an upgrade": true} {
		t.Run(name, func(t *testing.T) {
			w := shareWorld(t, true)
			topic, j := w.Topic(1), w.journal()
			if occupied {
				w.idleForeignMember(topic)
			}
			cfg := w.config()
			cfg.Start = consumer.Latest()
			m := w.start(cfg, j.handle(topic, func(_ context.Context, m message) error {
				if m.Key == "later" {
					return consumer.Defer(5 * time.Second)
				}
				return nil
			}))
			testkafka.Eventually(t, "the group to have its start", func() bool {
				w.send(topic, 0, "first")
				return j.count() > 0
			})
			w.send(topic, 0, "later", "later", "later")
			testkafka.Eventually(t, "the copies", func() bool { return m.Status().Copies >= 3 })
			m.stop()
			w.start(cfg, j.handle(topic, nil))
			testkafka.Eventually(t, "the copies to be handled", func() bool {
				done := 0
				for _, m := range j.messages() {
					if m.Key == "later" {
						done++
					}
				}
				return done == 3
			})
		})
	}
}

func TestShareNeverDropsAHealthyRecordWithoutItsOwnTopic(t *testing.T) {
	w := shareWorld(t, true)
	topic, j := w.Topic(1), w.journal()
	w.load(topic, 1, 3, 3)
	cfg := w.config()
	cfg.DrainTimeout, cfg.GroupTopic = time.Millisecond, w.Topic(1, "cleanup.policy=compact")
	for range 4 {
		m := w.start(cfg, raw(topic, callOf(time.Hour)))
		m.holds(3)
		m.stop()
	}
	m := w.start(cfg, j.handle(topic, nil))
	j.exactlyOnce(3)
	w.Log.Wait("without the group's own topic", "cleanup.policy")
	if m.Status().CanCopy || w.Count(cfg.GroupTopic) > 0 {
		t.Error("copies went to a compacted topic")
	}
}

func TestShareSaysWhatToRunWhenItMayNotUseItsOwnTopic(t *testing.T) {
	t.Parallel()
	for _, key := range []kmsg.Key{kmsg.CreateTopics, kmsg.Fetch, kmsg.Produce} {
		t.Run(key.Name(), func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, shared, testkafka.Fake(t))
			topic, j, own := w.Topic(1), w.journal(), client.OwnTopic(w.group)
			w.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{key}, Topic: own, Err: kerr.TopicAuthorizationFailed, Count: -1})
			w.send(topic, 0, "later")
			var calls atomic.Int32
			handler := j.handle(topic, func(context.Context, message) error {
				if calls.Add(1) == 1 {
					return consumer.Defer(time.Hour)
				}
				return nil
			})
			m := w.start(w.config(), handler)
			w.Log.Wait("kafka-acls.sh", own)
			testkafka.Eventually(t, "the first call", func() bool { return calls.Load() == 1 })
			m.stop()
			w.start(w.config(), handler)
			j.exactlyOnce(1)
		})
	}
}

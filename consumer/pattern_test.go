package consumer_test

import (
	"context"
	"regexp"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/internal/dev/testkafka"
	"github.com/keyweir/keyweir/rebalance"
)

func (m *member) awaitTopics(want ...string) {
	m.t.Helper()
	testkafka.Eventually(m.t, "the member to have its topics", func() bool {
		return slices.EqualFunc(m.Status().Topics, want, func(t consumer.TopicStatus, name string) bool { return t.Name == name })
	})
}

func TestPatternFollowsTopicsAsTheyComeAndGo(t *testing.T) {
	overAtOnce(t, groupModes, func(t *testing.T, w *world) {
		prefix, j, cfg := testkafka.Name("tenant"), w.journal(), w.config()
		a, b := prefix+".a", prefix+".b"
		cfg.Start, cfg.DeadLetter.Topic = consumer.Latest(), prefix+".dead"
		var disturbed atomic.Bool
		if w.mode != eager {
			cfg.Rebalance.OnRevoked = func(_ context.Context, e rebalance.Event) error {
				disturbed.Store(disturbed.Load() || !e.Stopping && e.Partitions[0].Topic == a)
				return nil
			}
		}
		w.Create(cfg.DeadLetter.Topic, 1)
		m := w.start(cfg, j.handle("hooks", nil).Matching(regexp.MustCompile("^"+prefix+`\.`)))
		testkafka.Eventually(t, "a member with no match to be idle", func() bool { return m.Status().State == consumer.StateIdle })

		w.Create(a, 2)
		w.load(a, 2, 4, 10)
		j.await(10)
		w.Create(b, 1)
		w.load(b, 1, 4, 10)
		j.await(20)
		m.awaitTopics(a, b)

		if _, err := w.Admin.DeleteTopic(t.Context(), b); err != nil {
			t.Fatal(err)
		}
		m.awaitTopics(a)
		w.load(a, 2, 4, 10)
		j.exactlyOnce(30)
		if disturbed.Load() {
			t.Error("partitions were revoked")
		}
	})
}

func TestLatestSkipsNothingOfAMatchingTopicCreatedBetweenRuns(t *testing.T) {
	over(t, []mode{cooperative}, func(_ *testing.T, w *world) {
		prefix, j, cfg := testkafka.Name("tenant"), w.journal(), w.config()
		cfg.Start = consumer.Latest()
		handler := j.handle("hooks", nil).Matching(regexp.MustCompile("^" + prefix))
		w.Create(prefix+".old", 1)
		w.load(prefix+".old", 1, 1, 3)
		first := w.start(cfg, handler)
		w.awaitCommit(prefix+".old", 0, 3)
		first.stop()
		w.Create(prefix+".new", 1)
		w.load(prefix+".new", 1, 1, 5)
		w.start(cfg, handler)
		j.exactlyOnce(5)
	})
}

func TestTopicThatTwoHandlersMatchIsRefused(t *testing.T) {
	over(t, []mode{cooperative}, func(t *testing.T, w *world) {
		topic := w.Topic(1)
		named := w.journal().handle(topic, nil)
		matching := named.Matching(regexp.MustCompile("^" + topic))
		_, err := consumer.New(w.config(), named, matching)
		wantErrorNaming(t, err, topic, "also matches")
		wantErrorNaming(t, w.start(w.config(), matching, matching).result(), topic, "two handlers")
		w.mode = shared
		_, err = consumer.New(w.config(), matching)
		wantErrorNaming(t, err, "Matching", "Share")
	})
}

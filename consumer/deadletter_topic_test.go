package consumer_test

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/internal/dev/testkafka"
)

func (w *world) allowMessagesOf(topic, bytes string) {
	w.t.Helper()
	answers, err := w.Admin.AlterTopicConfigs(testkafka.Context(w.t), []kadm.AlterConfig{{Name: "max.message.bytes", Value: &bytes}}, topic)
	if err != nil || answers[0].Err != nil {
		w.t.Fatal(err, answers)
	}
}

func TestOwnDeadLetterTopicCannotBeConsumed(t *testing.T) {
	cfg := consumer.Config{Cluster: keyweir.Cluster{Brokers: []string{"127.0.0.1:1"}}, Group: "g", DeadLetter: consumer.DeadLetter{Topic: "dlq"}}
	_, err := consumer.New(cfg, raw("orders", refuseBadValues), raw("dlq", refuseBadValues))
	if err == nil || !strings.Contains(err.Error(), `DeadLetter.Topic "dlq" is also consumed`) {
		t.Errorf("got %v", err)
	}
}

func TestUnfitDeadLetterTopicFailsTheStart(t *testing.T) {
	over(t, bothKinds, func(t *testing.T, w *world) {
		topic := w.Topic(1)
		w.sendPairs(topic, "a")
		unfit := map[string]string{
			testkafka.Name("missing"):                   "does not exist",
			w.Topic(1, "cleanup.policy=compact"):        "is compacted",
			w.Topic(1, "cleanup.policy=compact,delete"): "is compacted",
		}
		if w.Fake != nil {
			forbidden := w.Topic(1)
			unfit[forbidden] = "is forbidden"
			w.Fake.Fault(kfake.Fault{Topic: forbidden, Err: kerr.TopicAuthorizationFailed, Count: -1})
		}
		members := map[string]*member{}
		for dlq := range unfit {
			members[dlq] = w.start(w.buryingIn(dlq), raw(topic, func(context.Context, message) error {
				t.Error("a record was handled")
				return nil
			}))
		}
		for dlq, why := range unfit {
			err := members[dlq].result()
			if err == nil || !strings.Contains(err.Error(), "DeadLetter.Topic") || !strings.Contains(err.Error(), dlq+`" `+why) {
				t.Errorf("got %v, want an error that %s %s", err, dlq, why)
			}
		}
	})
}

func TestRecordIsHeldWhileItsDeadLetterIsForbidden(t *testing.T) {
	over(t, bothKinds, func(t *testing.T, w *world) {
		if w.Fake == nil {
			t.Skip("needs the embedded broker")
		}
		topic, dlq, j := w.Topic(1), w.Topic(1), w.journal()
		fault := w.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Topic: dlq, Err: kerr.TopicAuthorizationFailed, Count: -1})
		w.sendPairs(topic, "a=bad", "b")
		m := w.start(w.buryingIn(dlq), j.handle(topic, refuseBadValues))
		w.Log.Wait("level=ERROR", dlq, "is forbidden", "offset=0")
		j.await(1)
		m.stop()
		if at, _ := w.committed(topic, 0); at > 0 {
			t.Fatalf("offset %d was committed with no dead letter", at)
		}

		before := w.Log.Count("is forbidden")
		m = w.start(w.buryingIn(dlq), j.handle(topic, refuseBadValues))
		testkafka.Eventually(t, "the next member to be refused", func() bool { return w.Log.Count("is forbidden") > before })
		fault.Remove()
		m.throughWith(1)
		if letter := w.Read(dlq, 1)[0]; string(letter.Key) != "a" || w.Count(dlq) != 1 {
			t.Errorf("%d letters, the first with key %q", w.Count(dlq), letter.Key)
		}
		j.exactlyOnce(1)
	})
}

func TestRecordIsNotDoneBeforeTheBrokerConfirmsItsDeadLetter(t *testing.T) {
	t.Parallel()
	w := newWorld(t, cooperative, testkafka.Fake(t))
	topic, dlq, j := w.Topic(1), w.Topic(1), w.journal()
	w.sendPairs(topic, "a", "a=bad", "a", "b")
	asked, answer := make(chan struct{}), make(chan struct{})
	w.Fake.ControlKey(int16(kmsg.Produce), func(kmsg.Request) (kmsg.Response, error, bool) {
		w.Fake.DropControl()
		close(asked)
		w.Fake.SleepControl(func() { _ = wait(t.Context(), answer) })
		return nil, nil, false
	})
	w.start(w.buryingIn(dlq), j.handle(topic, refuseBadValues))
	await(t, "the dead letter", asked)
	j.await(2)
	w.awaitCommit(topic, 0, 1)
	if j.count() != 2 {
		t.Error("the key moved on before the broker's answer")
	}
	close(answer)
	w.awaitCommit(topic, 0, 4)
	j.exactlyOnce(3)
}

func TestDeletedDeadLetterTopicIsReportedAndFoundAgain(t *testing.T) {
	over(t, []mode{cooperative}, func(t *testing.T, w *world) {
		topic, dlq := w.Topic(1), w.Topic(1)
		w.sendPairs(topic, "a=bad")
		m := w.start(w.buryingIn(dlq), raw(topic, refuseBadValues))
		m.throughWith(1)
		if _, err := w.Admin.DeleteTopic(testkafka.Context(t), dlq); err != nil {
			t.Fatal(err)
		}
		testkafka.Eventually(t, "the topic to be gone", func() bool {
			ends, err := w.Admin.ListEndOffsets(testkafka.Context(t), dlq)
			return err != nil || ends.Error() != nil
		})
		w.sendPairs(topic, "b=bad")
		w.Log.Wait("level=ERROR", dlq, "does not exist", "offset=1")
		w.awaitCommit(topic, 0, 1)

		w.Create(dlq, 1)
		w.awaitCommit(topic, 0, 2)
		if letter := w.Read(dlq, 1)[0]; string(letter.Key) != "b" {
			t.Errorf("the new topic starts with key %q", letter.Key)
		}
	})
}

func TestDeadLettersResumeOnceAProducerIDIsGranted(t *testing.T) {
	t.Parallel()
	w := newWorld(t, cooperative, testkafka.Fake(t))
	topic, letters := w.Topic(1), w.Topic(1)
	w.send(topic, 0, "bad")
	w.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.InitProducerID}, Err: kerr.ClusterAuthorizationFailed})
	cfg := w.config()
	cfg.DeadLetter.Topic = letters
	w.start(cfg, raw(topic, func(context.Context, message) error { return consumer.Permanent(errors.New("no")) }))
	w.Log.Wait("could not be sent to the dead-letter topic")
	w.awaitCommit(topic, 0, 1)
	if n := w.Count(letters); n != 1 {
		t.Errorf("%d dead letters", n)
	}
}

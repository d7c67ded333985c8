package consumer_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/internal/dev/testkafka"
)

var errRefused = errors.New("the payment was refused")

// buryingIn returns the world's settings with a dead-letter topic.
func (w *world) buryingIn(topic string) consumer.Config {
	cfg := w.config()
	cfg.DeadLetter = consumer.DeadLetter{Topic: topic}
	return cfg
}

// sendPairs writes records given as "key" or "key=value" to partition 0.
func (w *world) sendPairs(topic string, pairs ...string) {
	w.t.Helper()
	var records []*kgo.Record
	for _, pair := range pairs {
		key, value, _ := strings.Cut(pair, "=")
		records = append(records, &kgo.Record{Topic: topic, Key: []byte(key), Value: []byte(value)})
	}
	w.Produce(records...)
}

func refuseBadValues(_ context.Context, m message) error {
	if bytes.HasPrefix(m.Value, []byte("bad")) {
		return consumer.Permanent(errRefused)
	}
	return nil
}

func letterHeader(r *kgo.Record, name string) string {
	value, _ := keyweir.Headers(r.Headers).Get("__dlq.errors." + name)
	return string(value)
}

// throughWith waits until the first topic has n finished records, and returns its status.
func (m *member) throughWith(n int64) (s consumer.TopicStatus) {
	m.t.Helper()
	testkafka.Eventually(m.t, fmt.Sprintf("%d records to be finished", n), func() bool {
		s = m.Status().Topics[0]
		return s.Finished >= n
	})
	return s
}

func TestDeadLetterIsTheOriginalPlusKafkasHeaders(t *testing.T) {
	over(t, bothKinds, func(t *testing.T, w *world) {
		topic, dlq := w.Topic(3), w.Topic(1)
		own := []kgo.RecordHeader{{Key: "twice", Value: []byte{0xff, 0}}, {Key: "null"}, {Key: "empty", Value: []byte{}}, {Key: "twice", Value: []byte("2")}}
		originals := []*kgo.Record{
			{Key: []byte{0, 0xff, '\n'}, Value: []byte{0xfe, 0, 1}, Headers: own},
			{Key: []byte("tombstone")},
			{Key: []byte{}, Value: []byte{}},
			{Value: bytes.Repeat([]byte("large"), 2000), Headers: own},
		}
		for _, r := range originals {
			r.Topic, r.Partition = topic, 2
		}
		w.Produce(originals...)
		cfg := w.buryingIn(dlq)
		cfg.Retry.MaxAttempts = 3
		m := w.start(cfg, raw(topic, func(context.Context, message) error { return errRefused }))

		letters := map[string]*kgo.Record{}
		for _, r := range w.Read(dlq, len(originals)) {
			letters[letterHeader(r, "offset")] = r
		}
		for i, original := range originals {
			want := append(keyweir.Headers(original.Headers), keyweir.Headers{
				{Key: "__dlq.errors.topic", Value: []byte(topic)},
				{Key: "__dlq.errors.partition", Value: []byte("2")},
				{Key: "__dlq.errors.offset", Value: fmt.Append(nil, i)},
				{Key: "__dlq.errors.group", Value: []byte(w.group)},
				{Key: "__dlq.errors.delivery.count", Value: []byte("3")},
				{Key: "__dlq.errors.message", Value: []byte("the payment was refused")},
			}...)
			// DeepEqual tells null from empty.
			if got := letters[fmt.Sprint(i)]; got == nil || !reflect.DeepEqual([]any{got.Key, got.Value, keyweir.Headers(got.Headers)}, []any{original.Key, original.Value, want}) {
				t.Errorf("record %d became %+v, want headers %q", i, got, want)
			}
		}
		if s := m.throughWith(4); s.DeadLetters != 4 || s.Retries != 8 || w.Count(dlq) != 4 {
			t.Errorf("the status is %+v with %d letters, want 4 letters and 8 retries", s, w.Count(dlq))
		}
	})
}

func TestKeyMovesOnOnceItsRecordIsADeadLetter(t *testing.T) {
	over(t, bothKinds, func(t *testing.T, w *world) {
		topic, dlq, j := w.Topic(1), w.Topic(1), w.journal()
		w.sendPairs(topic, "a", "a=bad", "a")
		m := w.start(w.buryingIn(dlq), j.handle(topic, refuseBadValues))
		m.throughWith(3)
		m.stop()

		w.sendPairs(topic, "a")
		w.start(w.buryingIn(dlq), j.handle(topic, refuseBadValues))
		j.exactlyOnce(3)
		if letter := w.Read(dlq, 1)[0]; letterHeader(letter, "delivery.count") != "1" || w.Count(dlq) != 1 {
			t.Errorf("%d letters, the first with headers %q; want one after one attempt", w.Count(dlq), letter.Headers)
		}
	})
}

func TestDeadLettersOfAKeyStayTogetherInATopicOfAnotherShape(t *testing.T) {
	over(t, bothKinds, func(t *testing.T, w *world) {
		topic, dlq := w.Topic(5), w.Topic(2)
		w.load(topic, 5, 10, 50)
		w.start(w.buryingIn(dlq), raw(topic, func(context.Context, message) error { return consumer.Permanent(errRefused) }))
		last := map[string]*kgo.Record{}
		for _, r := range w.Read(dlq, 50) {
			if before := last[string(r.Key)]; before != nil {
				inOrder := letterHeader(before, "offset") < letterHeader(r, "offset") // each has one digit
				if before.Partition != r.Partition || !inOrder && w.mode != shared {
					t.Errorf("letter %+v came after %+v", r, before)
				}
			}
			last[string(r.Key)] = r
		}
	})
}

func TestDeadLetterLevelsOffOverFiftyReplays(t *testing.T) {
	over(t, []mode{cooperative}, func(t *testing.T, w *world) {
		topic, dlq := w.Topic(1), w.Topic(1)
		w.Produce(&kgo.Record{Topic: topic, Key: []byte("k"), Value: []byte("v"), Headers: keyweir.Headers{{Key: "tenant", Value: []byte("t-1")}}})
		w.start(w.buryingIn(dlq), raw(topic, func(context.Context, message) error {
			return consumer.Permanent(errors.New(strings.Repeat("é\xff\n", 2500)))
		}))
		reader, err := kgo.NewClient(kgo.SeedBrokers(strings.Split(strings.Join(w.Brokers, ","), ",")...), kgo.ConsumeTopics(dlq))
		if err != nil {
			t.Fatal(err)
		}
		defer reader.Close()
		var first []kgo.RecordHeader
		for round := range 50 {
			fetches := reader.PollRecords(testkafka.Context(t), 1)
			if err := fetches.Err(); err != nil {
				t.Fatal(err)
			}
			letter := fetches.Records()[0]
			if round == 0 {
				first = letter.Headers
			}
			if !reflect.DeepEqual(letter.Headers, first) || first[0].Key != "tenant" || len(letterHeader(letter, "message")) > 1024 {
				t.Fatalf("round %d has headers %q, and the first had %q", round, letter.Headers, first)
			}
			w.Produce(&kgo.Record{Topic: topic, Key: letter.Key, Value: letter.Value, Headers: letter.Headers})
		}
	})
}

func TestRecordTooLargeForTheDeadLetterTopicIsHeldUntilItFits(t *testing.T) {
	over(t, bothKinds, func(t *testing.T, w *world) {
		topic, dlq, j := w.Topic(1, "max.message.bytes=20000"), w.Topic(1, "max.message.bytes=20000"), w.journal()
		large := make([]byte, 19_900)
		rand.Read(large) // so that compression does not help
		copy(large, "bad")
		w.sendPairs(topic, "large="+string(large))
		w.sendPairs(topic, "small=bad", "healthy")
		m := w.start(w.buryingIn(dlq), j.handle(topic, refuseBadValues))
		w.Log.Wait("level=ERROR", dlq, "too small", "max.message.bytes", "offset=0")
		if s := m.throughWith(2); s.Finished != 2 || s.DeadLetters != 1 {
			t.Fatalf("the status is %+v, want the large record held and the others finished", s)
		}

		w.allowMessagesOf(dlq, "30000")
		if letter := w.Read(dlq, 2)[1]; !bytes.Equal(letter.Value, large) {
			t.Errorf("the second letter has key %q and %d bytes", letter.Key, len(letter.Value))
		}
		m.throughWith(3)
	})
}

func TestDropIsCalledUntilItSucceeds(t *testing.T) {
	over(t, bothKinds, func(t *testing.T, w *world) {
		topic, j := w.Topic(1), w.journal()
		sent := time.Now().Add(-time.Minute).Truncate(time.Millisecond)
		headers := keyweir.Headers{{Key: "tenant", Value: []byte("t-1")}}
		w.sendPairs(topic, "a")
		w.Produce(&kgo.Record{Topic: topic, Key: []byte("a"), Value: []byte("bad"), Headers: headers, Timestamp: sent})
		w.sendPairs(topic, "a")
		var drops, calls atomic.Int32
		cfg := w.config()
		cfg.DeadLetter.Drop = func(_ context.Context, f consumer.Failure) error {
			want := consumer.Message[[]byte, []byte]{Key: []byte("a"), Value: []byte("bad"), Topic: topic, Offset: 1, Timestamp: sent, Headers: headers, Attempt: 1}
			if !reflect.DeepEqual(f.Message, want) || !errors.Is(f.Err, errRefused) || !errors.Is(f.Err, consumer.ErrPermanent) {
				t.Errorf("Drop got %+v, want %+v", f, want)
			}
			if w.mode != shared && j.count() != 1 {
				t.Error("the key moved on before Drop had succeeded")
			}
			switch drops.Add(1) {
			case 1:
				return errors.New("the archive is full")
			case 2:
				panic("the archive broke")
			}
			return nil
		}
		m := w.start(cfg, j.handle(topic, func(ctx context.Context, m message) error {
			calls.Add(1)
			return refuseBadValues(ctx, m)
		}))
		if s := m.throughWith(3); s.Dropped != 1 || drops.Load() != 3 || calls.Load() != 3 {
			t.Errorf("%d dropped after %d calls of Drop and %d of the handler, want 1, 3 and 3", s.Dropped, drops.Load(), calls.Load())
		}
		w.Log.Wait("could not be dropped", "the archive is full")
	})
}

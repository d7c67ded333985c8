package consumer_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/internal/dev/testkafka"
)

// restartUntil replaces the member each time that a record whose key starts with
// "poison" kills it, until done holds. It returns the number of crashes, and the last member.
func (w *world) restartUntil(cfg consumer.Config, j *journal, topic string, job, fuse time.Duration,
	done func() bool,
) (crashes int, survivor *mortal) {
	for ; crashes <= 30; crashes++ {
		p := w.startMortal(cfg, func(p *mortal) consumer.Handler {
			return j.handle(topic, func(ctx context.Context, m message) error {
				if m.Key == "waits" {
					return consumer.Defer(50 * time.Millisecond)
				}
				if !strings.HasPrefix(m.Key, "poison") {
					return callOf(job)(ctx, m)
				}
				if callOf(fuse)(ctx, m) == nil {
					p.kill()
				}
				return wait(ctx, nil)
			})
		})
		var died bool
		testkafka.Eventually(w.t, "a crash, or the end of the work", func() bool {
			died = p.hasDied()
			return died || done()
		})
		if !died {
			return crashes, p
		}
	}
	w.t.Fatal("the crashes do not end")
	return crashes, nil
}

// letterKeys has each key once, since a crash may repeat a letter.
func (w *world) letterKeys(topic string) (keys []string) {
	for _, letter := range w.Read(topic, w.Count(topic)) {
		keys = append(keys, string(letter.Key))
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

func (w *world) wantLetters(topic string, keys ...string) {
	w.t.Helper()
	if got := w.letterKeys(topic); !slices.Equal(got, keys) {
		w.t.Errorf("the dead letters are %q, want %q", got, keys)
	}
}

func TestShareRecordsThatEndTheProcessAreTheOnlyDeadLetters(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		keys      string
		job, fuse time.Duration
	}{
		"one":                 {"a b c poison1 d e f", 50 * time.Millisecond, 0},
		"two":                 {"a b poison1 c d e f poison2 g h", 50 * time.Millisecond, 0},
		"two, late in a call": {"a poison1 b c poison2 d", 500 * time.Millisecond, 300 * time.Millisecond},
	} {
		t.Run(name, func(t *testing.T) {
			w := shareWorld(t, false)
			topic, letters, j := w.Topic(1), w.Topic(1), w.journal()
			keys := strings.Fields(c.keys)
			w.send(topic, 0, keys...)
			culprits := slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return !strings.HasPrefix(key, "poison") })
			cfg := w.config()
			cfg.DeadLetter = consumer.DeadLetter{Topic: letters}
			crashes, _ := w.restartUntil(cfg, j, topic, c.job, c.fuse, func() bool {
				return j.count() == len(keys)-len(culprits) && len(w.letterKeys(letters)) >= len(culprits)
			})
			w.wantLetters(letters, culprits...)
			t.Logf("%d crashes", crashes)
		})
	}
}

func TestShareRecordThatEndsTheProcessIsNeverDropped(t *testing.T) {
	w := shareWorld(t, false)
	topic, letters, j := w.Topic(1), w.Topic(1), w.journal()
	w.send(topic, 0, "poison")
	cfg := w.config() // whose Drop fails the test
	// A crash can leave the record with two copies, and then the first verdict is not the last crash.
	sendHealthy := sync.OnceFunc(func() { w.send(topic, 0, "healthy") })
	_, survivor := w.restartUntil(cfg, j, topic, 0, 0, func() bool {
		if w.Log.Count("died twice", "set DeadLetter.Topic") > 0 {
			sendHealthy()
		}
		return j.count() > 0
	})
	survivor.cancel()
	_ = survivor.result() // the second copy may have killed it

	cfg.DeadLetter = consumer.DeadLetter{Topic: letters}
	w.restartUntil(cfg, j, topic, 0, 0, func() bool { return w.Count(letters) > 0 })
	w.wantLetters(letters, "poison")
}

func TestShareRecordThatKeepsWaitingDoesNotHoldUpATrial(t *testing.T) {
	w := shareWorld(t, false)
	topic, letters, j := w.Topic(1), w.Topic(1), w.journal()
	w.send(topic, 0, "waits", "poison")
	cfg := w.config()
	cfg.DeadLetter = consumer.DeadLetter{Topic: letters}
	w.restartUntil(cfg, j, topic, 0, 100*time.Millisecond, func() bool { return w.Count(letters) > 0 })
	w.wantLetters(letters, "poison")
}

func TestShareSuspectsDoNotStopOtherWork(t *testing.T) {
	w := shareWorld(t, false)
	const suspects, others = 6, 20
	topic, j := w.Topic(1), w.journal()
	w.load(topic, 1, suspects, suspects)
	for range 2 {
		p := w.startMortal(w.config(), func(*mortal) consumer.Handler { return raw(topic, callOf(time.Hour)) })
		p.holds(suspects)
		p.kill()
	}
	// The suspects' calls end only once all run, and all the others have run beside them.
	together := allAtOnce(suspects + others)
	m := w.start(w.config(), j.handle(topic, together))
	testkafka.Eventually(t, "a suspect to run", func() bool { s := m.Status(); return s.Suspects > 0 && s.Running > 0 })
	w.load(topic, 1, others, others)
	j.exactlyOnce(suspects + others)
}

func TestShareCutConnectionsMakeNoDeadLetter(t *testing.T) {
	w := shareWorld(t, false)
	topic, j := w.Topic(1), w.journal()
	w.send(topic, 0, "long")
	var calls atomic.Int32
	w.startMortal(w.config(), func(p *mortal) consumer.Handler {
		return j.handle(topic, func(ctx context.Context, _ message) error {
			if calls.Add(1) > 7 {
				return nil
			}
			p.cutConnections()
			return wait(ctx, nil)
		})
	})
	j.await(1)
}

func TestShareRecordOnItsLastDeliveryOutlivesACrash(t *testing.T) {
	w := shareWorld(t, false)
	topic, j := w.Topic(1), w.journal()
	w.setShareGroup("share.auto.offset.reset", "earliest")
	w.send(topic, 0, "healthy")
	foreign := w.foreignMember(topic)
	for count := int32(0); count < 4; {
		fetches := foreign.PollFetches(testkafka.Context(t))
		if err := fetches.Err(); err != nil {
			t.Fatal(err)
		}
		if r := fetches.Records()[0]; r.DeliveryCount() < 4 {
			r.Ack(kgo.AckRelease)
		} else {
			count = r.DeliveryCount()
			foreign.Close() // which releases it, and fetches no more
		}
	}
	p := w.startMortal(w.config(), func(p *mortal) consumer.Handler {
		return raw(topic, func(ctx context.Context, _ message) error {
			p.kill()
			return wait(ctx, nil)
		})
	})
	await(t, "the crash", p.died)
	w.start(w.config(), j.handle(topic, nil))
	j.exactlyOnce(1)
}

func TestShareCulpritsAreFoundAmongSeveralBusyMembers(t *testing.T) {
	w := shareWorld(t, false)
	const records = 300
	topic, letters, j := w.Topic(1), w.Topic(1), w.journal()
	for i := range 3 {
		w.load(topic, 1, records/3, records/3)
		w.send(topic, 0, fmt.Sprint("poison", i))
	}
	cfg := w.config()
	cfg.Concurrency, cfg.DeadLetter = 8, consumer.DeadLetter{Topic: letters}
	done := func() bool { return j.count() == records && len(w.letterKeys(letters)) >= 3 }
	ended := make(chan struct{})
	for range 3 {
		go func() {
			defer func() { ended <- struct{}{} }()
			w.restartUntil(cfg, j, topic, 20*time.Millisecond, 0, done)
		}()
	}
	for range 3 {
		<-ended
	}
	w.wantLetters(letters, "poison0", "poison1", "poison2")
}

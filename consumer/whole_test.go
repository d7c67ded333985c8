package consumer_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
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

// What can befall a whole checkpoint between two owners.
const (
	untouched      = "nothing"
	compacted      = "compaction"
	staleWriter    = "a stale writer"
	commitLost     = "a crash before the commit"
	trimmed        = "retention"
	topicDeleted   = "a deleted topic"
	writeForbidden = "forbidden writes"
	readForbidden  = "forbidden reads"
)

// succession is a row of owners of one partition. Each finishes a random part of what is left.
type succession struct {
	*world
	topic, own string
	keys       []int // by offset

	mu      sync.Mutex // guards the fields below
	done    []bool
	next    map[int]int // for each key, an offset up to which its records are done
	repeats int
}

// run runs a member until it has finished so many records, and returns it in mid-stride.
func (s *succession) run(seed uint64, records int) *member {
	cfg, finished := s.config(), 0
	cfg.BufferBytes = 1 << 20
	m := s.start(cfg, raw(s.topic, func(_ context.Context, m message) error {
		s.mu.Lock()
		defer s.mu.Unlock()
		key := s.keys[m.Offset]
		switch {
		case s.done[m.Offset]:
			s.repeats++
			return nil
		case seed != 0 && (key < 700 || rand.NewPCG(seed, uint64(key)).Uint64()%2 == 0):
			return consumer.Defer(time.Hour)
		}
		for offset := s.next[key]; offset < int(m.Offset); offset++ {
			if s.keys[offset] == key && !s.done[offset] {
				s.t.Errorf("offset %d ran before %d", m.Offset, offset)
			}
		}
		s.done[m.Offset], s.next[key], finished = true, int(m.Offset), finished+1
		return nil
	}))
	testkafka.Eventually(s.t, "an owner's part", func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return finished >= records
	})
	return m
}

func (s *succession) forbid(key kmsg.Key) func() {
	return s.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{key}, Topic: s.own, Err: kerr.TopicAuthorizationFailed, Count: -1}).Remove
}

// handOver ends an owner, and lets the event happen. It returns what undoes the event.
func (s *succession) handOver(m *member, event string) (undo func()) {
	undo, ctx := func() {}, testkafka.Context(s.t)
	switch event {
	case commitLost, staleWriter:
		// The copy is written, and the coordinator refuses the commit that would point to it.
		refusal := kerr.GroupAuthorizationFailed
		if event == staleWriter {
			refusal = kerr.UnknownMemberID
		}
		fault := s.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetCommit}, Err: refusal, Count: -1})
		m.cancel()
		_ = m.result() // it says that the last commit failed
		fault.Remove()
		s.Fake.Compact()
		return undo
	case writeForbidden:
		defer s.forbid(kmsg.Produce)()
	}
	m.stop()
	switch event {
	case compacted:
		s.Fake.Compact()
	case readForbidden:
		return s.forbid(kmsg.Fetch)
	case topicDeleted:
		_, _ = s.Admin.DeleteTopic(ctx, s.own) // it may be gone already
	case trimmed:
		_, _ = s.Admin.DeleteRecords(ctx, kadm.Offsets{s.own: {0: {Topic: s.own, At: -1}}})
	}
	return undo
}

func TestEveryDoubtAboutAWholeCheckpointEndsInARepeat(t *testing.T) {
	t.Parallel()
	events := []string{untouched, compacted, staleWriter, commitLost, trimmed, topicDeleted, writeForbidden, readForbidden}
	for seed := range uint64(len(events)) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			w, random := newWorld(t, cooperative, testkafka.Fake(t)), rand.New(rand.NewPCG(seed, 2))
			const n = 12_000
			s := &succession{world: w, topic: w.Topic(1), own: client.OwnTopic(w.group), done: make([]bool, n), next: map[int]int{}}
			w.fill(s.topic, n, kgo.NoCompression(), func(int) kgo.Record {
				s.keys = append(s.keys, random.IntN(2500))
				return kgo.Record{Key: fmt.Append(nil, s.keys[len(s.keys)-1]), Value: make([]byte, 50)}
			})
			first := s.run(1+seed<<8, 3500)
			first.stop()
			w.wantPointer(s.topic)

			undo, doubt, history := func() {}, false, []string{events[seed], events[random.IntN(len(events))]}
			for i, event := range history {
				m := s.run(uint64(2+i)+seed<<8, 100+random.IntN(300))
				undo()
				if s.mu.Lock(); s.repeats > 0 && !doubt {
					t.Errorf("%d repeats after %q", s.repeats, history[:i])
				}
				s.mu.Unlock()
				undo, doubt = s.handOver(m, event), doubt || event != untouched && event != compacted
			}
			last := s.run(0, 0)
			w.awaitCommit(s.topic, 0, n)
			last.stop()
			t.Logf("%q: %d repeats", history, s.repeats)
			for offset, done := range s.done {
				if !done {
					t.Fatalf("offset %d was skipped", offset)
				}
			}
			if s.repeats > 0 && !doubt {
				t.Error("there was no reason to repeat anything")
			}
		})
	}
}

func TestForbiddenOwnTopicGivesOneLogLineWithTheCommand(t *testing.T) {
	t.Parallel()
	eachAtOnce(t, []kmsg.Key{kmsg.CreateTopics, kmsg.Produce}, func(t *testing.T, forbidden kmsg.Key) {
		w := newWorld(t, cooperative, testkafka.Fake(t))
		topic, j, own := w.Topic(1), w.journal(), client.OwnTopic(w.group)
		const n = 12_000
		healthy := w.crowd(topic, n, 700)
		w.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{forbidden}, Topic: own, Err: kerr.TopicAuthorizationFailed, Count: -1})
		m := w.start(w.config(), j.handle(topic, failBad(nil)))
		j.await(healthy)
		w.Log.Wait("kafka-acls.sh", own)
		for range 3 { // each changes the note of waiting keys, and so is another commit
			before := m.Status().CheckpointOverflows
			w.send(topic, 0, fmt.Sprint("bad-new-", before))
			testkafka.Eventually(t, "another overflow", func() bool { return m.Status().CheckpointOverflows > before })
		}
		if lines := w.Log.Count("kafka-acls.sh"); lines != 1 {
			t.Errorf("%d lines give the command", lines)
		}
		if creates := strings.Contains(w.Log.String(), "kafka-topics.sh"); creates != (forbidden == kmsg.CreateTopics) {
			t.Errorf("the line says to create the topic: %t", creates)
		}
		m.stop()
		w.start(w.config(), j.handle(topic, nil))
		j.await(n)
	})
}

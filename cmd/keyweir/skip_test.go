package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/cmd/keyweir/internal/inspect"
	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/internal/checkpoint"
	"github.com/keyweir/keyweir/internal/dev/testkafka"
	"github.com/keyweir/keyweir/internal/overflow"
)

// scene is a group that reads a topic of one partition.
type scene struct {
	tool
	topic, group string
	began        time.Time // the timestamp of offset 0; each later record is a second newer
}

func newScene(t *testing.T, records int, key func(offset int) int) scene {
	t.Parallel()
	k := newTool(t)
	s := scene{k, k.Topic(1), testkafka.Name("group"), time.Now().Add(-2 * time.Hour).Truncate(time.Second)}
	var all []*kgo.Record
	for i := range records {
		all = append(all, &kgo.Record{
			Topic: s.topic, Key: fmt.Append(nil, "k", key(i)), Value: fmt.Append(nil, "v", i), Timestamp: s.began.Add(time.Duration(i) * time.Second),
		})
	}
	k.Produce(all...)
	return s
}

// consume runs a consumer until it has been given n different records, of which those in bad fail. It returns their offsets, sorted.
func (s scene) consume(cfg consumer.Config, n int, bad func(offset int64) bool) (given []int64) {
	s.t.Helper()
	var mu sync.Mutex
	ctx, stop := context.WithCancel(testkafka.Context(s.t))
	defer stop()
	cfg.Cluster, cfg.Group = s.Cluster.Cluster, s.group
	c, err := consumer.New(cfg, consumer.Handle(keyweir.RawTopic(s.topic), func(_ context.Context, m message) error {
		mu.Lock()
		defer mu.Unlock()
		if given = append(given, m.Offset); len(given) == n {
			stop()
		}
		if bad != nil && bad(m.Offset) {
			return consumer.RetryAfter(time.Hour, errors.New("bad record"))
		}
		return nil
	}))
	if err == nil {
		err = c.Run(ctx)
	}
	if err != nil {
		s.t.Fatal(err)
	}
	slices.Sort(given)
	return given
}

func (s scene) expect(cfg consumer.Config, want ...int64) {
	s.t.Helper()
	if got := s.consume(cfg, len(want), nil); !slices.Equal(got, want) {
		s.t.Errorf("the group was given offsets %v, want %v", got, want)
	}
}

func (s scene) skip(offset int64, more ...string) []string {
	return append([]string{"skip", s.group, "--topic", s.topic, "--partition", "0", "--offset", strconv.FormatInt(offset, 10)}, more...)
}

func (s scene) committed() kadm.Offset {
	s.t.Helper()
	commits, err := s.Admin.FetchOffsets(testkafka.Context(s.t), s.group)
	if err != nil {
		s.t.Fatal(err)
	}
	return commits[s.topic][0].Offset
}

func (s scene) progress() *checkpoint.Checkpoint {
	s.t.Helper()
	commit := s.committed()
	short, _ := checkpoint.Decode(commit.Metadata, commit.At)
	whole, err := overflow.Read(testkafka.Context(s.t), s.Client, s.group, short)
	if err != nil || whole == nil {
		s.t.Fatalf("no checkpoint in %+v: %v", commit, err)
	}
	return whole
}

func among(offsets ...int64) func(int64) bool {
	return func(offset int64) bool { return slices.Contains(offsets, offset) }
}

func TestSkipGivesUpOneRecordAndRepeatsNone(t *testing.T) {
	s := newScene(t, 20, func(i int) int { return i % 5 })
	letters := s.Topic(1)
	s.consume(consumer.Config{}, 15, among(6, 7, 13)) // behind them wait 11 and 16, 12 and 17, and 18
	before := s.committed()
	mustHold(t, s.run(0, s.skip(6, "--dlq", letters, "--dry-run")...).stdout, "/0@6 (key k1)", "Dry run")
	mustHold(t, s.run(0, s.skip(8, "--dlq", letters)...).stdout, "already through")
	mustHold(t, s.run(exitFailed, s.skip(6, "--dlq", "no-such-topic")...).stderr, "--dead-letter-topic", "does not exist")
	mustHold(t, s.run(exitRefused, s.skip(6, "--dlq", s.topic)...).stderr, "get the dead letter back")
	mustHold(t, s.run(exitFailed, s.skip(20)...).stderr, "ends before 20")
	if s.committed() != before || s.Count(letters) != 0 {
		t.Fatal("a run that skipped nothing has written something")
	}

	mustHold(t, s.run(0, s.skip(6, "--dlq", letters, "--json")...).stdout, `"outcome":"`+inspect.DeadLettered, `"key":"k1"`)
	mustHold(t, s.run(0, s.skip(6, "--dlq", letters)...).stdout, "already through")
	mustHold(t, s.run(0, s.skip(13)...).stdout, "marked done", "no dead letter")
	if s.Count(letters) != 1 {
		t.Errorf("%d dead letters, want 1", s.Count(letters))
	}
	mustHold(t, s.run(0, "dlq", "list", letters, "--show-values").stdout, s.topic+"/0@6 "+s.group, "keyweir skip", "v6")
	s.expect(consumer.Config{}, 7, 11, 12, 16, 17, 18)
}

func TestSkipKeepsAWholeCheckpoint(t *testing.T) {
	s := newScene(t, 8000, func(i int) int { return i })
	cfg := consumer.Config{GroupTopic: testkafka.Name("own")}
	s.consume(cfg, 8000, func(offset int64) bool { return offset%2 == 0 })
	if s.progress().Notes.Whole.Sum == 0 {
		t.Fatal("the checkpoint fits its commit")
	}
	s.run(0, s.skip(7990)...)
	at := s.progress().Notes.Whole
	if at.Topic != cfg.GroupTopic {
		t.Errorf("the whole checkpoint is at %+v", at)
	}
	var want []int64
	for offset := int64(0); offset < 8000; offset += 2 {
		if offset != 7990 {
			want = append(want, offset)
		}
	}
	commit := s.committed()
	s.expect(cfg, want...)

	s.commit(s.group, s.topic, commit.At, commit.Metadata)
	if _, err := s.Admin.DeleteRecords(testkafka.Context(t), kadm.Offsets{at.Topic: {0: {Topic: at.Topic, At: at.Last + 1}}}); err != nil {
		t.Fatal(err)
	}
	mustHold(t, s.run(exitRefused, s.skip(0)...).stderr, "missing or damaged")
	mustHold(t, s.run(exitRefused, "rewind", s.group, "--to", "7999").stderr, "missing or damaged")
	mustHold(t, s.run(0, "rewind", s.group, "--to", "0").stdout, "about")
}

func TestSkipAndRewindChangeOnlyTheirOwnRecords(t *testing.T) {
	const records, keys = 40, 4
	s := newScene(t, records, func(i int) int { return i % keys })
	hash := func(offset int64) uint64 { return checkpoint.Hash(fmt.Append(nil, "k", offset%keys)) }
	epoch, random := s.Read(s.topic, 1)[0].LeaderEpoch, rand.New(rand.NewPCG(1, 2))
	for round := range 60 {
		before := &checkpoint.Checkpoint{Horizon: random.Int64N(records), Epoch: epoch, Notes: &checkpoint.Notes{Work: []byte("note")}}
		for range 3 {
			from := random.Int64N(records)
			before.Runs = append(before.Runs, checkpoint.Run{From: from, To: from + 1 + random.Int64N(3)})
			before.HoldKey(hash(random.Int64N(keys)), random.Int64N(records))
		}
		before.Normalize()
		metadata, _ := checkpoint.Encode(before, checkpoint.LogOf("", [16]byte{}), checkpoint.MaxSize)
		s.commit(s.group, s.topic, before.Offset(), metadata)
		target, rewinds := random.Int64N(records), round%3 == 0
		var rewound inspect.Rewound
		if rewinds {
			s.decode(&rewound, "rewind", s.group, "--to", fmt.Sprint(target))
		} else {
			s.run(0, s.skip(target)...)
		}
		after, again := s.progress(), int64(0)
		for offset := range int64(records) {
			was := before.Done(offset, hash(offset))
			want := was || offset == target
			if rewinds {
				want = was && offset < target
			}
			if was && !want {
				again++
			}
			if after.Done(offset, hash(offset)) != want {
				t.Fatalf("round %d, target %d: offset %d is wrong in %+v, from %+v", round, target, offset, after, before)
			}
		}
		if string(after.Notes.Work) != "note" || rewound.Records != again {
			t.Fatalf("round %d: the notes are %+v, and %d records were counted of %d", round, after.Notes, rewound.Records, again)
		}
	}
}

func TestAnotherClientsGroupSkipsOnlyItsNextRecord(t *testing.T) {
	s := newScene(t, 5, func(i int) int { return i })
	s.commit(s.group, s.topic, 2, "")
	mustHold(t, s.run(exitRefused, s.skip(3)...).stderr, "at offset 2")
	s.run(0, s.skip(2)...)
	if got := s.committed(); got.At != 3 || got.Metadata != "" {
		t.Errorf("the commit is %+v", got)
	}
}

func TestARunningGroupIsRefused(t *testing.T) {
	s := newScene(t, 5, func(i int) int { return i })
	s.commit(s.group, s.topic, 2, "")
	s.join(s.group, s.topic)
	for _, args := range [][]string{s.skip(2), s.skip(2, "--dry-run"), {"rewind", s.group, "--to", "0"}} {
		mustHold(t, s.run(exitRefused, args...).stderr, "is running")
	}
	if got := s.committed(); got.At != 2 {
		t.Errorf("the commit is %+v", got)
	}
}

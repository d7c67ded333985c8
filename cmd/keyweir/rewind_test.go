package main

import (
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir/cmd/keyweir/internal/inspect"
	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/internal/dev/testkafka"
	"github.com/keyweir/keyweir/share"
)

func (s scene) timeOf(offset int) string {
	return timestamp(s.began.Add(time.Duration(offset) * time.Second))
}

func TestRewindRepeatsFromATimeAndSkipsNothing(t *testing.T) {
	s := newScene(t, 10, func(i int) int { return i })
	s.consume(consumer.Config{}, 10, among(2, 8))
	before := s.committed()
	mustHold(t, s.run(0, "rewind", s.group, "--to", "Earliest", "--dry-run").stdout, "8 finished records", "Dry run")
	mustHold(t, s.run(0, "rewind", s.group, "--to", "3h", "--scan", "2", "--dry-run").stdout, "about 10 finished")
	mustHold(t, s.run(0, "rewind", s.group, "--to", "1m").stdout, "Nothing was changed")
	mustHold(t, s.run(exitUsage, "rewind", s.group, "--to", "2999-01-01").stderr, "future")
	mustHold(t, s.run(exitRefused, "rewind", s.group, "--to", "1,000").stderr, "ends before 10")
	if s.committed() != before {
		t.Fatal("a run that rewound nothing has changed the commit")
	}
	mustHold(t, s.run(0, "rewind", s.group, "--to", s.timeOf(6)).stdout, "3 finished records", s.topic+" 0 2 6 3")
	s.expect(consumer.Config{}, 2, 6, 7, 8, 9)

	s.deleteBelow(s.topic, 7)
	mustHold(t, s.run(0, "rewind", s.group, "--to", "1d").stdout, "3 finished records", "Retention may have deleted")
	s.expect(consumer.Config{}, 7, 8, 9)
}

func TestAnOffsetNeedsOnePartition(t *testing.T) {
	s := newScene(t, 5, func(i int) int { return i })
	other := s.Topic(2)
	s.commit(s.group, s.topic, 4, "")
	s.commit(s.group, other, 0, "")
	mustHold(t, s.run(exitRefused, "rewind", s.group, "--to", "1").stderr, "--topic and --partition")
	mustHold(t, s.run(exitRefused, "rewind", s.group, "--to", "1", "--topic", "typo").stderr, s.topic)
	mustHold(t, s.run(exitFailed, "rewind", s.group, "--to", "1", "--topic", other, "--partition", "2").stderr, "no partition 2")
	s.run(0, "rewind", s.group, "--to", "1", "--topic", s.topic, "--partition", "0")
	if got := s.committed(); got.At != 1 || got.Metadata != "" {
		t.Errorf("the commit is %+v", got)
	}
}

func TestRewindOfAShareGroupLeavesItsOwnTopicAlone(t *testing.T) {
	s := newScene(t, 10, func(i int) int { return i })
	cfg := consumer.Config{Share: &share.Config{}, GroupTopic: testkafka.Name("own"), DeadLetter: consumer.DeadLetter{Topic: s.Topic(1)}}
	s.consume(cfg, 10, among(1)) // which waits as a copy
	testkafka.Eventually(t, "the acknowledgements to be stored", func() bool {
		r := invoke(testkafka.Context(t), s.args("rewind", s.group, "--to", s.timeOf(6), "--dry-run")...)
		return r.code == 0 && strings.Contains(r.stdout, ": 4 finished records")
	})
	mustHold(t, s.run(exitRefused, s.skip(1)...).stderr, "share group")
	mustHold(t, s.run(exitRefused, "rewind", s.group, "--to", "3h", "--topic", cfg.GroupTopic).stderr, "group's own")
	if text := s.run(0, "rewind", s.group, "--to", s.timeOf(6)).stdout; strings.Contains(text, cfg.GroupTopic) {
		t.Errorf("the group's own topic was rewound:\n%s", text)
	}
	s.expect(cfg, 6, 7, 8, 9)

	s.Produce(&kgo.Record{Topic: s.topic, Timestamp: s.began}, &kgo.Record{Topic: s.topic})
	var r inspect.Rewound
	s.decode(&r, "rewind", s.group, "--to", "1h")
	if from := r.Partitions[0].From; from > 10 {
		t.Errorf("the group goes on at %d, past the unfinished record at 10", from)
	}
}

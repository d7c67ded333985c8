package main

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/keyweir/keyweir/internal/dev/testkafka"
)

func TestOddTimestampsMisleadNoCommand(t *testing.T) {
	t.Parallel()
	now := time.Now()
	for name, odd := range map[string]time.Time{
		"none": time.UnixMilli(-1), "zero": time.UnixMilli(0), "seconds": time.UnixMilli(now.Unix()),
		"tomorrow": now.AddDate(0, 0, 1), "far future": now.AddDate(100, 0, 0),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			k := newTool(t)
			lenient := []string{"retention.ms=-1"}
			if testkafka.Real() {
				lenient = append(lenient, "message.timestamp.after.max.ms=9223372036854775807")
			}
			topic, dlq, split, group := k.Topic(1), k.Topic(1, lenient...), k.Topic(2, lenient...), testkafka.Name("group")
			for i, at := range []time.Time{now.Add(-time.Minute), odd} {
				l := letter(dlq, topic, 0, i, fmt.Sprint("k", i), "failed")
				unplaced := letter(split, topic, i, i, "k", "failed")
				l.Timestamp, unplaced.Timestamp, unplaced.Partition = at, at, int32(i)
				k.Produce(l, unplaced)
			}

			k.commit(group, dlq, 1, "")
			mustHold(t, k.run(0, "lag", group).stdout, "0 1 2 1 - 1 - k1")
			mustHold(t, k.run(0, "lag", group, "--json").stdout, `"age_seconds":null`)
			mustHold(t, k.run(0, "dlq", "list", dlq).stdout, "0@1 - "+topic)
			mustHold(t, k.run(0, "dlq", "list", dlq, "--json").stdout, `"offset":1,"time":null`)
			for _, filter := range []string{"--since=1h", "--since=1969-01-01", "--until=1s", "--until=2200-01-01"} {
				listed := k.run(0, "dlq", "list", dlq, filter)
				if mustHold(t, listed.stderr, "no real time: 1."); strings.Contains(listed.stdout, "0@1") {
					t.Errorf("%s selects the odd letter", filter)
				}
				mustHold(t, k.run(0, "dlq", "replay", dlq, filter).stderr, "no real time: 1.")
			}
			k.holds(topic, "0")
			k.run(0, "dlq", "replay", dlq)
			k.holds(topic, "0 1")
			k.refuses([]string{split}, "only timestamps could order", "--allow-reorder")
		})
	}
}

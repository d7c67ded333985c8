package inspect

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/keyweir/keyweir/keying"
)

const (
	// A target remembers the origins of its first letters, and of some that
	// each partitioner fails to explain, so that no exception goes unseen.
	firstOrigins, misfitOrigins = 1000, 100
	// maxChunkBytes is below the brokers' default limit on a batch.
	maxChunkBytes = 1_000_000
)

// Target is a topic that a replay writes to.
type Target struct {
	Topic   string `json:"topic"`
	Records int64  `json:"records"`
	// Routing says in words how records get their partition, and why.
	Routing string `json:"routing"`
	// For lists the groups that the records are for, and Absent those of them
	// that are not known to read the topic.
	For    []string `json:"for"`
	Absent []string `json:"absent,omitempty"`
	// AlsoHandledBy lists the groups that cannot pass over other groups' records.
	AlsoHandledBy []string `json:"also_handled_by,omitempty"`

	addressees map[string]int64 // records by group; "" for none
	// written marks the partitions that get records: with each known
	// partitioner, and last with none.
	written     [len(partitioners) + 1][]bool
	log         *topicLog
	origins     placements
	misfits     [len(partitioners)]int
	homeless    int64               // letters with a key and no usable origin partition
	partitioner *keying.Partitioner // nil sends each record to its origin
}

// home returns the partition of the target that l came from, or -1.
func (t *Target) home(l *Letter) int32 {
	if l.Origin.Topic != t.Topic || int(l.Origin.Partition) >= len(t.log.spans) {
		return -1
	}
	return l.Origin.Partition
}

func newTarget(log *topicLog) *Target {
	t := &Target{Topic: log.name, For: []string{}, log: log, origins: placements{}, addressees: map[string]int64{}}
	for i := range t.written {
		t.written[i] = make([]bool, len(log.spans))
	}
	return t
}

func (t *Target) add(l *Letter, group string) {
	t.Records++
	if t.addressees[group]++; t.addressees[group] == 1 && group != "" {
		t.For = append(t.For, group)
	}
	for i := range partitioners {
		t.written[i][t.partition(l, &partitioners[i])] = true
	}
	t.written[len(partitioners)][t.partition(l, nil)] = true
	if len(l.Key) == 0 {
		return
	}
	home := int(t.home(l))
	if home < 0 {
		t.homeless++
		return
	}
	keep := len(t.origins) < firstOrigins
	for i, p := range partitioners {
		if !keep && t.misfits[i] < misfitOrigins && p.Partition(l.Key, len(t.log.spans)) != home {
			t.misfits[i]++
			keep = true
		}
	}
	if keep {
		t.origins[placement{string(l.Key), home}] = struct{}{}
	}
}

// partitionsWritten is valid once the target is routed.
func (t *Target) partitionsWritten() (partitions []int32) {
	way := len(partitioners)
	if t.partitioner != nil {
		way = slices.Index(partitioners[:], *t.partitioner)
	}
	for p, written := range t.written[way] {
		if written {
			partitions = append(partitions, int32(p))
		}
	}
	return partitions
}

func (t *Target) partition(l *Letter, by *keying.Partitioner) int32 {
	count := len(t.log.spans)
	if len(l.Key) > 0 && by != nil {
		return int32(by.Partition(l.Key, count))
	}
	if home := t.home(l); home >= 0 {
		return home
	}
	return max(l.Origin.Partition, 0) % int32(count)
}

// route decides where records go. The right partition is the one that the key's
// new records go to: its origin, unless the topic or its writers have changed.
func (c *Conn) route(ctx context.Context, t *Target, q *ReplayQuery) error {
	count := len(t.log.spans)
	switch {
	case q.Partitioner != nil:
		t.partitioner, t.Routing = q.Partitioner, fmt.Sprintf("by the %v partitioner, as asked", q.Partitioner)
		return nil
	case count == 1:
		t.Routing = "to its only partition"
		return nil
	case q.KeepPartition:
		return t.routeHome("as asked")
	case len(t.origins) == 0 && t.homeless == 0:
		return t.routeHome("since they have no keys")
	}
	recent, err := c.recentPlacements(ctx, t.log)
	if err != nil {
		return fmt.Errorf("finding the partitioner of topic %q (--partitioner skips this): %w", t.Topic, err)
	}
	p, found := explainPlacements(recent.with(t.origins), count)
	if found == unexplained {
		// The letters may be older than the last change of count or of client.
		if now, v := explainPlacements(recent, count); v == grown || (v == current && len(recent) >= 20) {
			p, found = now, grown
		}
	}
	switch {
	case found == unexplained:
		return t.routeHome("since no one known partitioner explains the topic")
	case found == doubtful:
		return refuse("topic %q may have gained partitions or may have a custom partitioner, and has too few keys to tell: "+
			"choose --partitioner java, librdkafka, sarama or origin", t.Topic)
	case found == grown:
		t.Routing = fmt.Sprintf("by the %v partitioner over today's %d partitions, since keys have moved", p, count)
	case t.homeless > 0:
		t.Routing = fmt.Sprintf("by the %v partitioner, which fits every key seen in the topic", p)
	default:
		t.Routing = fmt.Sprintf("to the partitions they came from, where the %v partitioner still puts their keys", p)
	}
	t.partitioner = &p
	return nil
}

func (t *Target) routeHome(why string) error {
	if t.homeless > 0 {
		return refuse("%d letters come from no partition of topic %q, and its partitioner is not known: "+
			"choose --partitioner java, librdkafka or sarama", t.homeless, t.Topic)
	}
	t.Routing = "to the partitions they came from, " + why
	return nil
}

// chunkBytes returns how much can go to every target in one batch. A login that
// may not read a topic's settings gets the default.
func (c *Conn) chunkBytes(ctx context.Context, topics []string) int {
	const batchFraming = 128
	limit := maxChunkBytes
	described, _ := c.admin.DescribeTopicConfigs(ctx, topics...)
	for _, topic := range described {
		for _, config := range topic.Configs {
			if n, err := strconv.Atoi(config.MaybeValue()); config.Key == "max.message.bytes" && err == nil {
				limit = min(limit, n-batchFraming)
			}
		}
	}
	return limit
}

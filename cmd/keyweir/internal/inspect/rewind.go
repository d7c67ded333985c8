package inspect

import (
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"net/url"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir/internal/client"
	"github.com/keyweir/keyweir/internal/replay"
)

// RewindQuery says from where a group is to handle records again.
type RewindQuery struct {
	Group     string
	Topic     string // empty for all that the group has progress in
	Partition int64  // -1 for all

	// The place to go back to. With neither set, it is the earliest record.
	Millis int64
	Offset *int64

	Scan   int64 // the most records to count in a partition
	DryRun bool
}

// Rewound is what a rewind did, or in a dry run would do.
type Rewound struct {
	Group      string             `json:"group"`
	Kind       string             `json:"kind"`
	Records    int64              `json:"records"`
	Exact      bool               `json:"exact"`
	Partitions []RewoundPartition `json:"partitions"`
	DryRun     bool               `json:"dry_run"`
}

// RewoundPartition is a rewind in one partition.
type RewoundPartition struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Committed int64  `json:"committed"` // before the rewind, or -1
	// From is the offset from which every record is handled again, or -1 if nothing changes.
	From int64 `json:"from"`
	// Records counts the finished records that become unfinished.
	Records int64 `json:"records"`
	Exact   bool  `json:"exact"`
	// AtLogStart is set if a time was asked for, and records from after it may have been deleted.
	AtLogStart bool `json:"at_log_start,omitempty"`
	// Announced is set if the commit tells handlers of package postgres to let the records take effect again.
	Announced bool `json:"announced"`

	standing *standing // nil in a share group
}

// errOwnTopic means that a topic holds a share group's copies. Moving back in it would repeat them beside their originals.
var errOwnTopic = errors.New("the group's own topic")

// Rewind makes a stopped group handle records again. It never makes an unfinished record done.
func (c *Conn) Rewind(ctx context.Context, q RewindQuery) (*Rewound, error) {
	g, err := c.openStopped(ctx, q.Group)
	if err != nil {
		return nil, err
	}
	topics := slices.Sorted(maps.Keys(g.topics))
	if q.Topic != "" {
		if g.topics[q.Topic] == nil {
			return nil, refuseChange("group %q has no progress in topic %q, only in %q", g.name, q.Topic, topics)
		}
		topics = []string{q.Topic}
	}
	result := &Rewound{Group: g.name, Kind: g.kind, Exact: true, Partitions: []RewoundPartition{}, DryRun: q.DryRun}
	for _, topic := range topics {
		planned, err := g.planRewind(ctx, q, topic)
		switch {
		case q.Topic == "" && (errors.Is(err, errOwnTopic) || errors.Is(err, kerr.UnknownTopicOrPartition)):
		case errors.Is(err, errOwnTopic):
			return nil, refuseChange("topic %q is the group's own, which holds copies of its records", topic)
		case err != nil:
			return nil, err
		default:
			result.Partitions = append(result.Partitions, planned...)
		}
	}
	if q.Offset != nil && len(result.Partitions) > 1 {
		return nil, errManyPartitions
	}
	var offsets kadm.Offsets
	for _, p := range result.Partitions {
		result.Records, result.Exact = result.Records+p.Records, result.Exact && p.Exact
		if p.From < 0 || q.DryRun {
			continue
		}
		commit := kadm.Offset{Topic: p.Topic, Partition: p.Partition, At: p.From}
		if p.standing != nil {
			if commit, err = g.commitFor(ctx, p.standing, p.Topic, p.Partition); err != nil {
				return nil, err
			}
		}
		offsets.Add(commit)
	}
	if len(offsets) == 0 {
		return result, nil
	}
	return result, g.store(ctx, offsets)
}

var errManyPartitions = refuseChange("an offset means something in one partition only: name it with --topic and --partition")

func (g *stoppedGroup) planRewind(ctx context.Context, q RewindQuery, topic string) ([]RewoundPartition, error) {
	if g.kind == "share" && topic == client.OwnTopic(g.name) {
		return nil, errOwnTopic
	}
	log, err := g.conn.openLog(ctx, topic)
	if err != nil {
		return nil, err
	}
	if err := log.checkPartition(q.Partition); err != nil {
		return nil, err
	}
	targets, err := g.conn.rewindTargets(ctx, q, log)
	if err != nil {
		return nil, err
	}
	var planned []RewoundPartition
	for i, target := range targets {
		if q.Partition >= 0 && q.Partition != int64(i) {
			continue
		}
		p := RewoundPartition{Topic: topic, Partition: int32(i), Committed: g.at(topic, int32(i)).offset, From: -1, Exact: true}
		switch {
		case p.Committed < 0: // it has finished nothing here
		case g.kind == "share":
			err = g.rewindShare(ctx, log, &p, target, q.Scan)
		default:
			err = g.rewindCommit(ctx, log, &p, target, q.Scan)
		}
		if err != nil {
			return nil, err
		}
		p.AtLogStart = q.Millis > 0 && p.From > 0 && target == log.spans[i].from
		planned = append(planned, p)
		g.conn.Progress("reading partitions", int64(i+1), int64(len(targets)))
	}
	return planned, nil
}

// rewindTargets returns the offset that q means in each partition.
func (c *Conn) rewindTargets(ctx context.Context, q RewindQuery, log *topicLog) ([]int64, error) {
	if q.Millis > 0 {
		return log.offsets(c.admin.ListOffsetsAfterMilli(ctx, q.Millis, log.name))
	}
	if q.Offset != nil && q.Partition < 0 && len(log.spans) > 1 {
		return nil, errManyPartitions
	}
	targets := make([]int64, len(log.spans))
	for i, readable := range log.spans {
		targets[i] = readable.from
		if q.Offset == nil || q.Partition >= 0 && q.Partition != int64(i) {
			continue
		}
		if targets[i] = *q.Offset; !readable.holds(*q.Offset) {
			return nil, refuseChange("topic %q has no offset %d in partition %d, which starts at %d and ends before %d",
				log.name, *q.Offset, i, readable.from, readable.to)
		}
	}
	return targets, nil
}

// rewindCommit lowers the checkpoint's horizon to target, which keeps what it says of the records below.
func (g *stoppedGroup) rewindCommit(ctx context.Context, log *topicLog, p *RewoundPartition, target, scan int64) error {
	s := g.standingIn(ctx, log, p.Partition)
	switch {
	case s.recreated: // the group starts at the earliest record anyway
		return nil
	case s.wholeErr != nil && target > s.Horizon:
		return refuseChange("the group's progress below offset %d of partition %d could not be kept; go back to %d or earlier: %v",
			target, p.Partition, s.Horizon, s.wholeErr)
	case s.wholeErr == nil && target >= s.Horizon:
		return nil
	}
	finished := span{target, min(s.Horizon, log.spans[p.Partition].to)}
	err := g.count(ctx, log, p, finished, scan, func(r *kgo.Record) bool {
		passedOver := s.Notes != nil && replay.PassOver(r, g.name)
		return (r.Offset < p.Committed || s.done(r)) && !passedOver
	})
	s.Horizon = target
	if s.Normalize(); s.Offset() == s.Horizon {
		s.Epoch = -1 // a member would check that the log is still as long as it was in that epoch
	}
	if p.Announced = s.Notes != nil; p.Announced {
		s.Notes.Rewind = 1 + rand.Int64N(1<<47)
	}
	p.From, p.Exact, p.standing = target, p.Exact && s.wholeErr == nil, s
	return err
}

// rewindShare moves the start offset. Kafka then forgets which records above it are
// finished, and takes all below it as finished, so it may rise only if none is unfinished.
func (g *stoppedGroup) rewindShare(ctx context.Context, log *topicLog, p *RewoundPartition, target, scan int64) error {
	readable, unfinished := log.spans[p.Partition], g.at(log.name, p.Partition).lag
	if target >= readable.to {
		return nil
	}
	if unfinished != 0 {
		target = min(target, p.Committed)
	}
	isOwn := false
	err := g.count(ctx, log, p, span{max(target, readable.from), readable.to}, scan, func(r *kgo.Record) bool {
		isOwn = isOwn || isCopyFor(r, g.name)
		return !replay.PassOver(r, g.name)
	})
	if isOwn {
		return errOwnTopic
	}
	// The broker's count of unfinished records can include offsets that hold none.
	noGaps := p.Records == readable.to-target
	p.Exact = p.Exact && (unfinished == 0 || unfinished > 0 && noGaps)
	p.From, p.Records = target, max(p.Records-max(unfinished, 0), 0)
	return err
}

// count sets p.Records to the number of records in s that counts accepts. Past limit, it takes each offset for one.
func (g *stoppedGroup) count(ctx context.Context, log *topicLog, p *RewoundPartition, s span, limit int64, counts func(*kgo.Record) bool) error {
	var seen int64
	return g.conn.read(ctx, log, p.Partition, s, func(r *kgo.Record) error {
		if seen++; seen > max(limit, 1) {
			p.Records, p.Exact = p.Records+s.to-r.Offset, false
			return errEnough
		}
		if counts(r) {
			p.Records++
		}
		return nil
	})
}

// isCopyFor reports whether r is one of the copies that a share group keeps in its own topic.
func isCopyFor(r *kgo.Record, group string) bool {
	if len(r.Headers) == 0 {
		return false
	}
	last := r.Headers[len(r.Headers)-1]
	_, query, _ := strings.Cut(string(last.Value), ":")
	fields, _ := url.ParseQuery(query)
	return last.Key == "keyweir.copy" && fields.Get("group") == group
}

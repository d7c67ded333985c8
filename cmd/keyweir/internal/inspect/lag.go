package inspect

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/keyweir/keyweir/internal/checkpoint"
	"github.com/keyweir/keyweir/internal/overflow"
	"github.com/keyweir/keyweir/internal/timestamp"
	"github.com/keyweir/keyweir/keying"
)

// GroupLag is how far a group is behind.
type GroupLag struct {
	Group   string     `json:"group"`
	Kind    string     `json:"kind"` // "classic", "consumer" (KIP-848) or "share"
	State   string     `json:"state"`
	Members int        `json:"members"`
	Time    time.Time  `json:"time"`
	Lag     int64      `json:"lag"`
	Topics  []TopicLag `json:"topics"`
}

// TopicLag is a group's lag in one topic.
type TopicLag struct {
	Topic      string         `json:"topic"`
	Lag        int64          `json:"lag"`
	Skew       float64        `json:"skew"`
	Partitions []PartitionLag `json:"partitions"`
}

// PartitionLag is a group's lag in one partition.
type PartitionLag struct {
	Partition int32 `json:"partition"`
	// Committed is the commit, or a share group's start offset, or -1. Without
	// one, a consumer group's lag is the whole partition and a share group's is 0.
	Committed int64 `json:"committed"`
	End       int64 `json:"end"`
	Lag       int64 `json:"lag"`
	// Deleted counts the offsets above the commit that retention has removed.
	Deleted int64   `json:"deleted"`
	Owners  []Owner `json:"owners"`
	// Held is the first unfinished record, if there is one. In a share group it
	// is the record at the stored start offset, which Kafka advances late.
	Held *HeldRecord `json:"held"`
	// Done counts the finished records above the commit, where that is known.
	Done *int64 `json:"done_above"`
	// DoneIsMinimum is set if counting stopped at the limit.
	DoneIsMinimum bool `json:"done_is_minimum,omitempty"`
	// Unreadable says why the records could not be looked at.
	Unreadable string `json:"unreadable,omitempty"`
}

// HeldRecord is the record that a commit waits for.
type HeldRecord struct {
	Offset int64 `json:"offset"`
	// AgeSeconds is nil if the record's timestamp is no real time.
	AgeSeconds *float64 `json:"age_seconds"`
	Key        Bytes    `json:"key"`
}

// Lag describes a group of any kind. To count what a checkpoint has done, it
// reads at most scanLimit records of a partition.
func (c *Conn) Lag(ctx context.Context, group string, scanLimit int64) (*GroupLag, error) {
	g, err := c.describeGroup(ctx, group)
	if err != nil {
		return nil, err
	}
	brokers, err := c.admin.BrokerMetadata(ctx)
	if err != nil {
		return nil, err
	}
	report := &GroupLag{Group: g.name, Kind: g.kind, State: g.state, Members: len(g.clientIDs), Time: time.Now(), Topics: []TopicLag{}}
	for _, topic := range slices.Sorted(maps.Keys(g.topics)) {
		lag, err := c.topicLag(ctx, g, brokers.Cluster, topic, scanLimit)
		if errors.Is(err, kerr.UnknownTopicOrPartition) {
			continue // Commits can outlive their topic.
		}
		if err != nil {
			return nil, err
		}
		report.Lag += lag.Lag
		report.Topics = append(report.Topics, lag)
	}
	return report, nil
}

func (c *Conn) topicLag(ctx context.Context, g *groupState, clusterID, topic string, scanLimit int64) (TopicLag, error) {
	log, err := c.openLog(ctx, topic)
	if err != nil {
		return TopicLag{}, err
	}
	ends, err := log.offsets(c.admin.ListEndOffsets(ctx, topic))
	if err != nil {
		return TopicLag{}, err
	}
	result := TopicLag{Topic: topic, Partitions: make([]PartitionLag, len(ends))}
	lags := make([]int64, len(ends))
	var mu sync.Mutex // guards finished
	var finished int64
	var reads errgroup.Group
	reads.SetLimit(parallelReads)
	for p, readable := range log.spans {
		at := g.at(topic, int32(p))
		row := &result.Partitions[p]
		*row = PartitionLag{Partition: int32(p), Committed: at.offset, End: ends[p], Owners: append([]Owner{}, at.owners...)}
		if at.offset >= 0 {
			row.Deleted = max(readable.from-at.offset, 0)
		} else if g.kind == "share" {
			continue
		}
		readable.from = max(readable.from, at.offset)
		row.Lag = span{readable.from, ends[p]}.size()
		if at.lag >= 0 && at.lag <= row.Lag {
			row.Done = new(row.Lag - at.lag)
			row.Lag = at.lag
		}
		lags[p] = row.Lag
		result.Lag += row.Lag

		progress, about := checkpoint.Decode(at.metadata, at.offset)
		if about != checkpoint.LogOf(clusterID, log.id) {
			progress = nil
		}
		reads.Go(func() error {
			// Without the whole checkpoint, the shortened one counts fewer records as done.
			whole, wholeErr := overflow.Read(ctx, c.client, g.name, progress)
			if wholeErr == nil {
				progress = whole
			}
			defer func() { row.DoneIsMinimum = row.DoneIsMinimum || wholeErr != nil }()
			// The lag stands without its records, as for a login that may only describe.
			if err := c.findHeld(ctx, log, row, readable, progress, scanLimit); err != nil {
				row.Unreadable = err.Error()
			}
			mu.Lock()
			defer mu.Unlock()
			finished++
			c.Progress("reading partitions", finished, int64(len(ends)))
			return ctx.Err()
		})
	}
	result.Skew = keying.Skew(lags)
	return result, reads.Wait()
}

// findHeld reads from the commit on, to find the first unfinished record and to
// count the finished ones above it.
func (c *Conn) findHeld(ctx context.Context, log *topicLog, row *PartitionLag, s span, progress *checkpoint.Checkpoint, limit int64) error {
	var done, seen int64
	err := c.read(ctx, log, row.Partition, s, func(r *kgo.Record) error {
		finished := progress != nil && progress.Done(r.Offset, checkpoint.Hash(r.Key)) &&
			(progress.Epoch < 0 || r.LeaderEpoch <= progress.Epoch)
		if finished {
			done++
		} else if row.Held == nil {
			row.Held = &HeldRecord{Offset: r.Offset, Key: bytes.Clone(r.Key)}
			if timestamp.Plausible(r.Timestamp) {
				row.Held.AgeSeconds = new(max(time.Since(r.Timestamp), 0).Seconds())
			}
		}
		if progress == nil || (r.Offset >= progress.Horizon-1 && row.Held != nil) {
			return errEnough
		}
		if seen++; seen >= limit {
			row.DoneIsMinimum = true
			return errEnough
		}
		return nil
	})
	if progress != nil && err == nil {
		row.Done = &done
	}
	return err
}

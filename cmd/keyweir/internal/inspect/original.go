package inspect

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir/internal/timestamp"
)

const (
	maxCachedBytes = 128 << 20
	// producerClockSlack is how far a producer's clock may run ahead of the broker's.
	producerClockSlack = time.Minute
)

// originals finds the records that the letters that Kafka writes point to.
// Neighbouring letters point to neighbouring records, so it keeps what it fetched.
type originals struct {
	conn    *Conn
	logs    map[string]*topicLog // nil for a topic that no longer exists
	fetched map[topicPartition][]fetchedSpan
	bytes   int
}

type topicPartition struct {
	topic     string
	partition int32
}

// fetchedSpan holds every committed record of a span, in order.
type fetchedSpan struct {
	span
	records []*kgo.Record
}

func newOriginals(c *Conn) *originals {
	return &originals{conn: c, logs: map[string]*topicLog{}, fetched: map[topicPartition][]fetchedSpan{}}
}

// fill gives a letter that Kafka wrote the key, the value and the headers of its
// original. If the original is gone, the letter stays as it is.
func (o *originals) fill(ctx context.Context, l *Letter) error {
	if !l.HeadersOnly && !l.lacksHeaders {
		return nil
	}
	original, err := o.find(ctx, l.Origin)
	if err != nil {
		return fmt.Errorf("the letter at partition %d, offset %d is incomplete, and its original cannot be read: %w", l.Partition, l.Offset, err)
	}
	if original == nil || !isOriginal(original, l) {
		return nil
	}
	// The original may itself be a replay. The partition stays, since a sorted run's bookmark depends on it.
	if first := kafkaFormat.parse(original).Origin; first.Topic == l.Origin.Topic && first.Partition == l.Origin.Partition {
		l.Origin = first
	}
	l.HeadersOnly, l.lacksHeaders = false, false
	l.Record = &kgo.Record{
		Partition: l.Partition, Offset: l.Offset, Timestamp: l.Timestamp,
		Key: original.Key, Value: original.Value, Headers: original.Headers,
	}
	return nil
}

// isOriginal is false for a record that has the original's offset in a topic that was made anew.
func isOriginal(r *kgo.Record, l *Letter) bool {
	if !l.HeadersOnly {
		return bytes.Equal(r.Key, l.Key) && bytes.Equal(r.Value, l.Value)
	}
	return !timestamp.Plausible(r.Timestamp) || !l.Dated() || r.Timestamp.Sub(l.Timestamp) <= producerClockSlack
}

// find returns nil if there is no record at that place.
func (o *originals) find(ctx context.Context, at Origin) (*kgo.Record, error) {
	log, opened := o.logs[at.Topic]
	if !opened {
		var err error
		if log, err = o.conn.openLog(ctx, at.Topic); err != nil && !errors.Is(err, kerr.UnknownTopicOrPartition) {
			return nil, err
		}
		o.logs[at.Topic] = log
	}
	if log == nil || at.Partition < 0 || int(at.Partition) >= len(log.spans) {
		return nil, nil
	}
	if readable := log.spans[at.Partition]; at.Offset >= readable.to {
		return nil, o.checkNotPending(ctx, log, at)
	} else if !readable.holds(at.Offset) {
		return nil, nil
	}
	records, err := o.around(ctx, log, at)
	i, found := slices.BinarySearchFunc(records, at.Offset, func(r *kgo.Record, offset int64) int { return cmp.Compare(r.Offset, offset) })
	if !found {
		return nil, err
	}
	return records[i], nil
}

// checkNotPending keeps a record behind an open transaction from passing for gone.
// A share group reads such records by default.
func (o *originals) checkNotPending(ctx context.Context, log *topicLog, at Origin) error {
	ends, err := log.offsets(o.conn.admin.ListEndOffsets(ctx, log.name))
	if err == nil && at.Offset < ends[at.Partition] {
		return fmt.Errorf("topic %q has an open transaction below it: run the command again", log.name)
	}
	return err
}

// around returns the records of a span that holds the offset.
func (o *originals) around(ctx context.Context, log *topicLog, at Origin) ([]*kgo.Record, error) {
	place := topicPartition{at.Topic, at.Partition}
	for _, f := range slices.Backward(o.fetched[place]) {
		if f.holds(at.Offset) {
			return f.records, nil
		}
	}
	records, next, err := o.conn.fetchPatiently(ctx, log, at.Partition, at.Offset)
	if err != nil {
		return nil, err
	}
	if o.bytes > maxCachedBytes {
		clear(o.fetched)
		o.bytes = 0
	}
	f := fetchedSpan{span{at.Offset, next}, records}
	for _, r := range records {
		const recordOverhead = 100
		f.from = min(f.from, r.Offset)
		o.bytes += (&Letter{Record: r}).size() + recordOverhead
	}
	o.fetched[place] = append(o.fetched[place], f)
	return records, nil
}

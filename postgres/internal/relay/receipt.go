package relay

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/internal/client"
)

// The topic of receipts is a stored format, which docs/formats.md describes.
const (
	receiptKey     = "sent"
	startKey       = "start"
	receiptVersion = 1
)

var errReceiptTopic = errors.New("the relay cannot use its topic of receipts")

// receipt returns the record that names published rows. ids are in order of seq.
func receipt(ids []rowID) *kgo.Record {
	value := append(make([]byte, 0, 10+17*len(ids)), receiptVersion)
	var last int64
	for _, id := range ids {
		value = append(binary.AppendVarint(value, id.seq-last), id.random[:]...)
		last = id.seq
	}
	return &kgo.Record{Key: []byte(receiptKey), Value: value}
}

func parseReceipt(value []byte) (ids []rowID, _ error) {
	if len(value) == 0 || value[0] != receiptVersion {
		return nil, fmt.Errorf("it is not of version %d: upgrade keyweir", receiptVersion)
	}
	var id rowID
	for value = value[1:]; len(value) > 0; {
		step, n := binary.Varint(value)
		if n <= 0 || len(value) < n+len(id.random) {
			return nil, errors.New("it is cut short")
		}
		id.seq += step
		value = value[n+copy(id.random[:], value[n:]):]
		ids = append(ids, id)
	}
	return ids, nil
}

// ensureReceiptTopic creates the topic if it is missing. Compaction keeps the last receipt for
// ever, which is all that a crash needs, and the others for a week, for a restored database.
func ensureReceiptTopic(ctx context.Context, cl *kgo.Client, topic string) error {
	if _, err := client.Check(ctx, cl); err != nil { // It explains a wrong address or login.
		return err
	}
	err := client.EnsureOwnTopic(ctx, cl, topic, map[string]string{"cleanup.policy": "compact", "min.compaction.lag.ms": "604800000"})
	if refusal, ok := errors.AsType[*kerr.Error](err); ok && !refusal.Retriable {
		return fmt.Errorf("%w: %w", errReceiptTopic, err)
	}
	return err
}

// readReceipts calls each for the committed receipts between two offsets. end must be a committed record's.
func readReceipts(ctx context.Context, cluster keyweir.Cluster, topic string, after, end int64, each func([]rowID, int64) error) error {
	if after >= end { // The topic was recreated, or this is another cluster.
		after = -1
	}
	cl, err := client.New(cluster, nil, kgo.FetchMaxWait(50*time.Millisecond),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()), // An aborted receipt names rows that were not published.
		kgo.ConsumeResetOffset(kgo.NewOffset().AtStart()),
		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{topic: {0: kgo.NewOffset().At(after + 1)}}))
	if err != nil {
		return err
	}
	defer cl.Close()
	for {
		polling, cancel := context.WithTimeout(ctx, stepTimeout)
		fetches := cl.PollFetches(polling)
		cancel()
		if err := fetches.Err(); err != nil {
			return fmt.Errorf("reading receipts: %w", client.TopicError(topic, err))
		}
		for r := range fetches.RecordsAll() {
			switch {
			case r.Offset == end:
				return nil
			case r.Offset > end:
				return errOutdated // Another producer has started.
			case string(r.Key) != receiptKey:
				continue
			}
			ids, err := parseReceipt(r.Value)
			if err != nil {
				return fmt.Errorf("%w: the receipt at offset %d of %q cannot be read: %w", errReceiptTopic, r.Offset, topic, err)
			}
			if err := each(ids, r.Offset); err != nil {
				return err
			}
		}
	}
}

package keyweirtest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/internal/client"
	"github.com/keyweir/keyweir/internal/deadletter"
)

// Read returns what the topic holds now, by partition and then by offset, and
// does not wait for more. Like a consumer, it leaves out uncommitted records and
// those that the codec skips. A record that cannot be decoded fails the test.
func Read[K, V any](c *Cluster, topic keyweir.Topic[K, V]) []consumer.Message[K, V] {
	c.t.Helper()
	c.must("reading", topic.Validate())
	messages, err := decode(c.life, topic, c.read(topic.Name()))
	c.must("reading", err)
	return messages
}

func decode[K, V any](ctx context.Context, topic keyweir.Topic[K, V], records []*kgo.Record) (messages []consumer.Message[K, V], _ error) {
	for _, r := range records {
		m := consumer.Message[K, V]{
			NoKey: len(r.Key) == 0, Tombstone: r.Value == nil, Topic: r.Topic, Partition: r.Partition, Offset: r.Offset,
			Timestamp: r.Timestamp, Headers: r.Headers, Attempt: 1,
		}
		var valueErr, keyErr error
		if !m.Tombstone {
			if m.Value, valueErr = topic.Codec().Decode(ctx, r.Value, r.Headers); errors.Is(valueErr, keyweir.ErrSkip) {
				continue
			}
		}
		if m.Key, keyErr = topic.Entity().Decode(r.Key); valueErr != nil || keyErr != nil {
			return nil, fmt.Errorf("decoding topic %q partition %d offset %d: %w", r.Topic, r.Partition, r.Offset, cmp.Or(valueErr, keyErr))
		}
		messages = append(messages, m)
	}
	return messages, nil
}

// DeadLetter is a record that a consumer gave up on.
type DeadLetter struct {
	// Record is the original, with the topic that it came from, the time at which
	// it was given up, and the dead-letter headers added. Writing it sends it again.
	Record
	Partition int32 // where it came from
	Offset    int64
	Group     string
	Attempts  int
	Error     string
}

// DeadLetters returns what a dead-letter topic holds now, ordered by the topic,
// partition and offset that the records came from. To decode their values
// instead, [Read] the source topic under the dead-letter topic's name.
func (c *Cluster) DeadLetters(topic string) []DeadLetter {
	c.t.Helper()
	var letters []DeadLetter
	for _, r := range c.read(topic) {
		text := func(name string) string {
			value, _ := keyweir.Headers(r.Headers).Get(name)
			return string(value)
		}
		partition, err1 := strconv.ParseInt(text(deadletter.PartitionHeader), 10, 32)
		offset, err2 := strconv.ParseInt(text(deadletter.OffsetHeader), 10, 64)
		attempts, err3 := strconv.Atoi(text(deadletter.CountHeader))
		if cmp.Or(err1, err2, err3) != nil {
			c.t.Fatalf("keyweirtest: topic %q partition %d offset %d is not a dead letter: name the topic of Config.DeadLetter", topic, r.Partition, r.Offset)
		}
		letters = append(letters, DeadLetter{
			Record:    Record{Topic: text(deadletter.TopicHeader), Key: r.Key, Value: r.Value, Headers: r.Headers, Timestamp: r.Timestamp},
			Partition: int32(partition), Offset: offset, Attempts: attempts,
			Group: text(deadletter.GroupHeader), Error: text(deadletter.MessageHeader),
		})
	}
	slices.SortStableFunc(letters, func(a, b DeadLetter) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition), cmp.Compare(a.Offset, b.Offset))
	})
	return letters
}

// ends returns the end of the committed records, for each partition that has any.
func (c *Cluster) ends(topic string) map[int32]int64 {
	c.t.Helper()
	c.partitions(topic)
	ends := map[int32]int64{}
	for _, p := range c.Fake.PartitionInfos(topic) {
		if p.LastStableOffset > p.LogStartOffset {
			ends[p.Partition] = p.LastStableOffset
		}
	}
	return ends
}

func (c *Cluster) read(topic string) []*kgo.Record {
	c.t.Helper()
	ends := c.ends(topic)
	// A partition may end in a transaction's marker, so markers must be seen.
	cl, err := client.New(c.Cluster, nil, kgo.ConsumeTopics(topic), kgo.FetchMaxWait(100*time.Millisecond),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords())
	c.must("connecting", err)
	defer cl.Close()
	ctx, cancel := c.wait()
	defer cancel()

	var records []*kgo.Record
	for len(ends) > 0 {
		fetches := cl.PollFetches(ctx)
		c.must(fmt.Sprintf("reading topic %q", topic), fetches.Err())
		for r := range fetches.RecordsAll() {
			end := ends[r.Partition]
			if r.Offset < end && !r.Attrs.IsControl() {
				records = append(records, r)
			}
			if r.Offset+1 >= end {
				delete(ends, r.Partition)
			}
		}
	}
	slices.SortStableFunc(records, func(a, b *kgo.Record) int { return cmp.Compare(a.Partition, b.Partition) })
	return records
}

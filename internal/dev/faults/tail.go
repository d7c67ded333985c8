package faults

import (
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// tail follows a topic as a read-committed reader.
type tail struct {
	topic  string
	client *kgo.Client
	next   map[int32]int64
}

func newTail(brokers []string, topic string) (*tail, error) {
	// A transaction's marker is the last record of a partition, so it must be seen to know the end.
	client, err := kgo.NewClient(kgo.SeedBrokers(brokers...), kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.KeepControlRecords(), kgo.FetchMaxWait(250*time.Millisecond))
	return &tail{topic, client, map[int32]int64{}}, err
}

// advance passes on what is new, up to the log's present end. So it waits for the
// transactions that are open now.
func (t *tail) advance(ctx context.Context, found func(*kgo.Record) error) error {
	ends, err := kadm.NewClient(t.client).ListEndOffsets(ctx, t.topic)
	if err == nil {
		err = ends.Error()
	}
	for partition, end := range ends[t.topic] {
		for err == nil && t.next[partition] < end.Offset {
			fetches := t.client.PollFetches(ctx)
			err = fetches.Err()
			for r := range fetches.RecordsAll() {
				t.next[r.Partition] = r.Offset + 1
				if err == nil && !r.Attrs.IsControl() {
					err = found(r)
				}
			}
		}
	}
	if err != nil {
		return fmt.Errorf("reading %s: %w", t.topic, err)
	}
	return nil
}

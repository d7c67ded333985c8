package main

import (
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir/internal/checkpoint"
	"github.com/keyweir/keyweir/internal/client"
	"github.com/keyweir/keyweir/internal/dev/testkafka"
	"github.com/keyweir/keyweir/internal/overflow"
)

func TestLagReadsAWholeCheckpoint(t *testing.T) {
	t.Parallel()
	k, ctx := newTool(t), testkafka.Context(t)
	topic, group := k.Topic(1), testkafka.Name("group")
	progress := &checkpoint.Checkpoint{Horizon: 3000, Epoch: -1}
	records := make([]*kgo.Record, progress.Horizon)
	for i := range records {
		if records[i] = (&kgo.Record{Topic: topic, Key: fmt.Append(nil, "k", i)}); i%3 == 0 {
			progress.HoldKey(checkpoint.Hash(records[i].Key), int64(i))
		}
	}
	k.Produce(records...)
	cluster, err := k.Admin.Metadata(ctx, topic)
	if err != nil {
		t.Fatal(err)
	}
	log, store := checkpoint.LogOf(cluster.Cluster, cluster.Topics[topic].ID), overflow.Store{Cluster: k.Cluster.Cluster, Group: group}
	defer store.Close()
	at, err := store.Write(ctx, checkpoint.Marshal(progress, log))
	if err != nil {
		t.Fatal(err)
	}
	progress.Notes = &checkpoint.Notes{Whole: at}
	metadata, _ := checkpoint.Encode(progress, log, checkpoint.MaxSize)
	k.commit(group, topic, 0, metadata)
	mustHold(t, k.run(0, "lag", group).stdout, "0 0 3000 3,000 2,000 0")

	// Without the whole one, the count is a minimum.
	own := client.OwnTopic(group)
	if _, err := k.Admin.DeleteRecords(ctx, kadm.Offsets{own: {0: {Topic: own, At: at.Last + 1}}}); err != nil {
		t.Fatal(err)
	}
	short, _ := checkpoint.Decode(metadata, 0)
	mustHold(t, k.run(0, "lag", group).stdout, fmt.Sprintf("0 0 3000 3,000 %d+ 0", short.Horizon/3*2))
}

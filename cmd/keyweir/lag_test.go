package main

import (
	"context"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir/internal/checkpoint"
	"github.com/keyweir/keyweir/internal/client"
	"github.com/keyweir/keyweir/internal/dev/testkafka"
	"github.com/keyweir/keyweir/keying"
)

func (k tool) commit(group, topic string, offset int64, metadata string) {
	k.t.Helper()
	var offsets kadm.Offsets
	offsets.Add(kadm.Offset{Topic: topic, At: offset, LeaderEpoch: -1, Metadata: metadata})
	if err := k.Admin.CommitAllOffsets(testkafka.Context(k.t), group, offsets); err != nil {
		k.t.Fatal(err)
	}
}

func TestLagShowsTheHeldRecordAndWhatIsDoneAboveIt(t *testing.T) {
	t.Parallel()
	k := newTool(t)
	topic, group := k.Topic(2), testkafka.Name("group")
	records := []*kgo.Record{{Topic: topic, Partition: 1}}
	for i := range 200 {
		records = append(records, &kgo.Record{Topic: topic, Key: fmt.Append(nil, "k", i%10), Timestamp: time.Now().Add(-time.Hour)})
	}
	k.Produce(records...)
	cluster, err := k.Admin.Metadata(testkafka.Context(t), topic)
	if err != nil {
		t.Fatal(err)
	}
	progress := &checkpoint.Checkpoint{Horizon: 190, Epoch: -1}
	progress.HoldKey(checkpoint.Hash([]byte("k3")), 13)
	metadata, _ := checkpoint.Encode(progress, checkpoint.LogOf(cluster.Cluster, cluster.Topics[topic].ID), checkpoint.MaxSize)
	k.commit(group, topic, 13, metadata)
	// Of the 177 records from 13 to 189, 18 have the held key.
	mustHold(t, k.run(0, "lag", " "+group).stdout, "lag 188, skew 187.00", "0 13 200 187 159 13 1h0m", "s k3 -", "1 - 1 1 - 0", "waits for the record at offset 13")
	mustHold(t, k.run(exitOverLimit, "lag", group, "--max-lag", "187", "--scan", "10").stdout, "187 9+ 13")
	mustHold(t, k.run(exitFailed, "lag", strings.ToUpper(group)).stderr, "letter case")

	metadata, _ = checkpoint.Encode(progress, checkpoint.LogOf("another cluster", [16]byte{1}), checkpoint.MaxSize)
	k.commit(group, topic, 13, metadata)
	mustHold(t, k.run(0, "lag", group).stdout, "0 13 200 187 - 13", "keyweir keys "+topic)

	k.deleteBelow(topic, 50)
	mustHold(t, k.run(0, "lag", group).stdout, "0 13 200 150 - 50", "retention deleted 37")
}

func (k tool) member(opts ...kgo.Opt) *kgo.Client {
	k.t.Helper()
	cl, err := client.New(k.Cluster.Cluster, nil, append(opts, kgo.ClientID("worker"), kgo.FetchMaxWait(100*time.Millisecond))...)
	if err != nil {
		k.t.Fatal(err)
	}
	k.t.Cleanup(cl.Close)
	return cl
}

func TestLagNamesTheOwners(t *testing.T) {
	t.Parallel()
	for kind, opts := range map[string][]kgo.Opt{"classic": nil, "consumer": {kgo.ServerSideBalancer()}} {
		k := newTool(t)
		topic, group := k.Topic(1), testkafka.Name("group")
		k.Produce(keyed(topic, keying.Java, 1, "a", ""))
		cl := k.member(append(opts, kgo.ConsumerGroup(group), kgo.ConsumeTopics(topic), kgo.DisableAutoCommit())...)
		if err := cl.PollFetches(testkafka.Context(t)).Err(); err != nil {
			t.Fatal(err)
		}
		mustHold(t, k.run(0, "lag", group).stdout, "("+kind+",", "members: 1", "lag 1.", "a worker/")
	}
}

func TestLagOfAShareGroup(t *testing.T) {
	t.Parallel()
	k := newTool(t)
	topic, group, ctx := k.Topic(1), testkafka.Name("group"), testkafka.Context(t)
	k.configureGroup(group, "share.auto.offset.reset", "earliest")
	for i := range 10 {
		k.Produce(keyed(topic, keying.Java, 1, fmt.Sprint("k", i), ""))
	}
	cl := k.member(kgo.ShareGroup(group), kgo.ConsumeTopics(topic))
	var records []*kgo.Record
	for len(records) == 0 && ctx.Err() == nil {
		records = cl.PollFetches(ctx).Records()
	}
	if len(records) != 10 {
		t.Fatalf("polled %d records, want 10", len(records))
	}
	for _, r := range records[:4] {
		r.Ack(kgo.AckAccept)
	}
	if err := cl.FlushAcks(ctx); err != nil {
		t.Fatal(err)
	}
	var text string
	testkafka.Eventually(t, "the lag to fall to 6", func() bool {
		text = k.run(0, "lag", group).stdout
		return strings.Contains(text, "lag 6.")
	})
	mustHold(t, text, "(share,", "worker/", "may be done already")
}

// writerFunc lets a test act at the moment the command prints.
type writerFunc func(text string)

func (f writerFunc) Write(p []byte) (int, error) {
	f(string(p))
	return len(p), nil
}

func TestWatchReportsUntilInterrupted(t *testing.T) {
	t.Parallel()
	k := newTool(t)
	topic, group := k.Topic(1), testkafka.Name("group")
	k.commit(group, topic, 0, "")
	ctx, interrupt := context.WithCancel(testkafka.Context(t))
	defer interrupt()
	var reports []string
	code := run(ctx, k.args("lag", group, "-w", "--interval", "1ms"), writerFunc(func(text string) {
		k.Produce(&kgo.Record{Topic: topic})
		if reports = append(reports, text); len(reports) == 2 {
			interrupt()
		}
	}), io.Discard)
	if code != 0 || len(reports) != 2 {
		t.Fatalf("exit %d after %q", code, reports)
	}
	mustHold(t, reports[0], "lag 0.")
	mustHold(t, reports[1], "lag 1.")
}

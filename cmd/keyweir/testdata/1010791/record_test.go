package main

// This wrote stored.json. It runs in cmd/keyweir of commit 1010791:
//
//	OUT=stored.json go test -run TestRecord ./cmd/keyweir

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/internal/checkpoint"
	"github.com/keyweir/keyweir/internal/testkafka"
	"github.com/keyweir/keyweir/keying"
	"github.com/keyweir/keyweir/producer"
)

type fields = map[string]any

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func recordKeys[K any](k tool, entity keying.Entity[K], ids ...K) (keys []fields) {
	p, err := producer.New(producer.Config{Cluster: k.Cluster.Cluster})
	check(err)
	for _, id := range ids {
		entry, partitions := fields{"id": id}, fields{}
		for _, by := range []keying.Partitioner{keying.Java, keying.Librdkafka, keying.Sarama} {
			topic := keyweir.NewTopic(k.Topic(12), entity, func(id K) K { return id }).WithPartitioner(by)
			check(producer.For(p, topic).Send(k.t.Context(), id))
			r := k.Read(topic.Name(), 1)[0]
			entry["key"], partitions[by.String()] = r.Key, r.Partition
		}
		entry["partitions"] = partitions
		keys = append(keys, entry)
	}
	return keys
}

func consume(k tool, cfg consumer.Config, topic string, until func() bool, handle func(consumer.Message[string, []byte]) error) {
	cfg.Cluster = k.Cluster.Cluster
	c, err := consumer.New(cfg, consumer.Handle(keyweir.RawTopic(topic), func(_ context.Context, m consumer.Message[string, []byte]) error {
		return handle(m)
	}))
	check(err)
	ctx, stop := context.WithCancel(k.t.Context())
	done := make(chan error)
	go func() { done <- c.Run(ctx) }()
	testkafka.Eventually(k.t, "the records", until)
	stop()
	check(<-done)
}

func recordCheckpoint(k tool, name string, keys []string) fields {
	topic := k.Topic(1)
	unfinished := []int{}
	for i, key := range keys {
		k.Produce(&kgo.Record{Topic: topic, Key: []byte(key), Value: []byte("v")})
		if strings.HasPrefix(key, "stuck") {
			unfinished = append(unfinished, i)
		}
	}
	var finished atomic.Int64
	consume(k, consumer.Config{Group: name}, topic, func() bool { return int(finished.Load()) == len(keys)-len(unfinished) },
		func(m consumer.Message[string, []byte]) error {
			if strings.HasPrefix(m.Key, "stuck") {
				return consumer.RetryAfter(time.Hour, errors.New("stuck"))
			}
			finished.Add(1)
			return nil
		})
	commits, err := k.Admin.FetchOffsets(k.t.Context(), name)
	check(err)
	commit := commits[topic][0]
	decoded, _ := checkpoint.Decode(commit.Metadata, commit.At)
	k.t.Logf("%s: %+v", name, decoded)
	return fields{"keys": strings.Join(keys, " "), "offset": commit.At, "metadata": commit.Metadata, "unfinished": unfinished}
}

func TestRecord(t *testing.T) {
	// Without topic IDs, and with a fixed cluster ID, a later cluster can pass for this one.
	k := tool{testkafka.Fake(t, kfake.ClusterID("released"), kfake.MaxVersions(kversion.V2_7_0())), t}
	type order struct {
		Tenant string `json:"tenant"`
		Order  int    `json:"order"`
	}
	stored := fields{"keys": fields{
		"string":  recordKeys(k, keying.String[string]("e"), "u-17", " Größe "),
		"int64":   recordKeys(k, keying.Int64[int64]("e"), 42, -1<<40),
		"int32":   recordKeys(k, keying.Int32[int32]("e"), 7, -2),
		"decimal": recordKeys(k, keying.Decimal[int64]("e"), 42, -900),
		"uuid":    recordKeys(k, keying.UUID[uuid.UUID]("e"), uuid.MustParse("123e4567-e89b-12d3-a456-426614174000")),
		"json":    recordKeys(k, keying.JSON[order]("e"), order{"a<b>&é", 7}, order{"", 1}),
		"jsonMap": recordKeys(k, keying.JSON[map[string]int]("e"), map[string]int{"b": 2, "a": 1}),
		"custom": recordKeys(k, keying.Custom("e", func(id string) ([]byte, error) { return []byte("\xff" + id), nil },
			func(key []byte) (string, error) { return string(key[1:]), nil }), "x"),
	}}

	offsets, runs := "a stuck1 b a stuck2 c stuck1 d", "a b stuck1 stuck2 stuck3 c a stuck4 stuck5 b"
	keys := "a" + strings.Repeat(" stuck b", 9)
	stored["checkpoints"] = fields{
		"nothing unfinished": recordCheckpoint(k, "none", strings.Fields("a b a")),
		"offsets":            recordCheckpoint(k, "offsets", strings.Fields(offsets)),
		"runs":               recordCheckpoint(k, "runs", strings.Fields(runs)),
		"keys":               recordCheckpoint(k, "keys", strings.Fields(keys)),
		"all kinds":          recordCheckpoint(k, "all", strings.Fields(offsets+" "+keys+" "+runs)),
	}

	for _, topic := range []string{"orders", "refunds", "scratch", "first.dlq"} {
		k.Create(topic, 1)
	}
	for i, topic := range []string{"orders", "orders", "orders", "orders", "refunds", "refunds"} {
		r := &kgo.Record{Topic: topic, Key: fmt.Append(nil, "k", i), Value: fmt.Append(nil, "v", i), Headers: headers("mine", "\x00\xff", "mine", "2")}
		if i == 3 {
			r.Value = nil
		}
		k.Produce(r)
	}
	for i, topic := range []string{"orders", "refunds"} {
		cfg := consumer.Config{Group: []string{"billing", "mail"}[i], Ordering: consumer.ByPartition, DeadLetter: consumer.DeadLetter{Topic: "first.dlq"}}
		consume(k, cfg, topic, func() bool { return k.Count("first.dlq") == 4+2*i }, func(m consumer.Message[string, []byte]) error {
			return consumer.Permanent(errors.New([]string{"Timeout\nagain", "bad schema"}[m.Offset%2]))
		})
	}
	letters := k.Read("first.dlq", 6)
	var list []fields
	for i, l := range letters {
		l.Timestamp = time.Date(2024, 3, 1+i, 0, 0, 0, 0, time.UTC)
		list = append(list, fields{"key": l.Key, "value": l.Value, "headers": l.Headers, "timestamp": l.Timestamp})
	}
	stored["letters"] = list

	bookmarks := fields{}
	for _, runs := range []string{
		"--quiet", "--topic=refunds", "--group=billing", "--key=k2", "--error=TIMEOUT", "--since=2024-03-03T00:00:00Z",
		"--until=2024-03-03T00:00:00Z", "--to=scratch", "--key=k0 --error=schema --to=scratch",
	} {
		dlq, before := k.Topic(1), map[string]int{}
		for _, l := range letters {
			k.Produce(&kgo.Record{Topic: dlq, Key: l.Key, Value: l.Value, Headers: l.Headers, Timestamp: l.Timestamp})
		}
		for _, topic := range []string{"orders", "refunds", "scratch"} {
			before[topic] = k.Count(topic)
		}
		for _, flag := range strings.Fields(runs) {
			k.run(0, "dlq", "replay", dlq, flag)
		}
		sent := map[string][]string{}
		for topic, n := range before {
			for _, r := range k.Read(topic, k.Count(topic))[n:] {
				sent[topic] = append(sent[topic], string(r.Key))
			}
		}
		commits, err := k.Admin.FetchOffsets(t.Context(), "keyweir-replay."+dlq)
		check(err)
		bookmarks[runs] = fields{"offset": commits[dlq][0].At, "metadata": commits[dlq][0].Metadata, "sent": sent}
	}
	stored["bookmarks"] = bookmarks

	data, err := json.MarshalIndent(stored, "", " ")
	check(err)
	check(os.WriteFile(os.Getenv("OUT"), append(data, '\n'), 0o644))
}

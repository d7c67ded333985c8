package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/internal/dev/testkafka"
	"github.com/keyweir/keyweir/keying"
	"github.com/keyweir/keyweir/producer"
)

func saveProperties(t *testing.T, lines ...string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "client.properties")
	if err := os.WriteFile(path, []byte(strings.Join(lines, "\n")), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func wordsIn(topic string) keyweir.Topic[string, string] {
	return keyweir.NewTopic(topic, keying.String[string]("word"), func(text string) string { return text[:min(8, len(text))] })
}

func sendWords(ctx context.Context, cluster keyweir.Cluster, topic string, words ...string) error {
	client, err := producer.New(producer.Config{Cluster: cluster})
	if err != nil {
		return err
	}
	return errors.Join(producer.For(client, wordsIn(topic)).SendMany(ctx, words), client.Close(ctx))
}

// failWords runs a consumer until n records of topic are in its dead-letter topic.
func failWords(t *testing.T, admin *kadm.Client, cfg consumer.Config, topic string, n int64) {
	t.Helper()
	c, err := consumer.New(cfg, consumer.Handle(wordsIn(topic), func(context.Context, consumer.Message[string, string]) error {
		return consumer.Permanent(errors.New("refused"))
	}))
	if err != nil {
		t.Fatal(err)
	}
	ctx, stop := context.WithCancel(testkafka.Context(t))
	defer stop()
	ended := make(chan error, 1)
	go func() { ended <- c.Run(ctx) }()
	testkafka.Eventually(t, "the dead letters", func() bool {
		ends, _ := admin.ListEndOffsets(ctx, cfg.DeadLetter.Topic)
		end, _ := ends.Lookup(cfg.DeadLetter.Topic, 0)
		return end.Offset >= n || len(ended) > 0
	})
	stop()
	if err := <-ended; err != nil {
		t.Fatal(err)
	}
}

func TestOneFileLimitsSendsDeadLettersAndReplays(t *testing.T) {
	t.Parallel()
	const limit, count, gzip = 100_000, 40, 1
	k := testkafka.Fake(t)
	var mu sync.Mutex
	largest, codecs := 0, map[int16]bool{}
	k.Fake.ControlKey(kmsg.Produce.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		mu.Lock()
		defer mu.Unlock()
		largest = max(largest, len(req.AppendTo(nil)))
		for _, topic := range req.(*kmsg.ProduceRequest).Topics {
			for _, partition := range topic.Partitions {
				var batch kmsg.RecordBatch
				_ = batch.ReadFrom(partition.Records)
				codecs[batch.Attributes&7] = true
			}
		}
		return nil, nil, false
	})
	file := saveProperties(t, "bootstrap.servers="+strings.Join(k.Brokers, ","),
		"compression.type=gzip", fmt.Sprint("max.request.size=", limit))
	cluster, err := keyweir.ClusterFromProperties(file)
	if err != nil {
		t.Fatal(err)
	}
	cluster.Logger = k.Logger
	ctx, topic, letters := testkafka.Context(t), k.Topic(4), k.Topic(1)
	words := make([]string, count)
	for i := range words {
		for len(words[i]) < limit/4 {
			words[i] += rand.Text()
		}
	}
	if err := sendWords(ctx, cluster, topic, words...); err != nil {
		t.Fatal(err)
	}
	if err := sendWords(ctx, cluster, topic, strings.Join(words, "")[:2*limit]); !errors.Is(err, producer.ErrNotWritten) {
		t.Errorf("a record over the limit: got %v", err)
	}
	failWords(t, k.Admin, consumer.Config{Cluster: cluster, Group: "g", DeadLetter: consumer.DeadLetter{Topic: letters}}, topic, count)
	if r := invoke(ctx, "--properties", file, "dlq", "replay", letters); r.code != 0 || k.Count(topic) != 2*count {
		t.Fatalf("%d records after the replay: %+v", k.Count(topic), r)
	}
	mu.Lock()
	defer mu.Unlock()
	if largest > limit || len(codecs) != 1 || !codecs[gzip] {
		t.Errorf("the largest request had %d bytes, and the codecs were %v", largest, codecs)
	}
}

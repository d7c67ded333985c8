package main

import (
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/keyweir/keyweir/internal/dev/realkafka"
	"github.com/keyweir/keyweir/internal/dev/testkafka"
	"github.com/keyweir/keyweir/keying"
)

// pointer returns a letter with only headers, as Kafka writes for a share group.
func pointer(dlq, origin string, offset int) *kgo.Record {
	l := letter(dlq, origin, 0, offset, "", "Offset rejected by client.")
	l.Key, l.Value = nil, nil
	return l
}

func TestALetterWithOnlyHeadersIsReplayedFromItsOriginal(t *testing.T) {
	t.Parallel()
	k := newTool(t)
	topic, scratch, dlq := k.Topic(1), k.Topic(1), k.Topic(1)
	originals := []*kgo.Record{
		{Topic: topic, Key: []byte("a"), Value: []byte("first"), Headers: headers("mine", "1")},
		{Topic: topic, Key: []byte("b"), Value: []byte("other")},
		{Topic: topic, Key: []byte("a")},
		{Topic: topic},
	}
	k.Produce(originals...)
	k.Produce(pointer(dlq, topic, 2), pointer(dlq, topic, 0), pointer(dlq, topic, 1), pointer(dlq, topic, 3))
	mustHold(t, k.run(0, "dlq", "list", dlq, "--key=b", "--show-values").stdout, "client. other", "1 "+topic)
	k.run(0, "dlq", "replay", dlq, "--key=b", "--to", scratch)
	k.holds(scratch, "other")
	k.run(0, "dlq", "replay", dlq)
	for i, r := range k.Read(topic, 8)[4:] {
		want := slices.Concat(originals[i].Headers, headers("__dlq.errors.topic", topic, "__dlq.errors.partition", "0",
			"__dlq.errors.offset", fmt.Sprint(i), "keyweir.replay", "1:"+topic+":g"))
		if !reflect.DeepEqual([]any{r.Key, r.Value, r.Headers}, []any{originals[i].Key, originals[i].Value, want}) {
			t.Errorf("record %d is %q, %q, %q", i, r.Key, r.Value, r.Headers)
		}
	}

	// The replayed record fails too, and its next replay still names the first origin.
	k.Produce(pointer(dlq, topic, 4))
	k.run(0, "dlq", "replay", dlq)
	if all := k.Read(topic, 9); !reflect.DeepEqual(all[8].Headers, all[4].Headers) || string(all[8].Value) != "first" {
		t.Errorf("the second replay is %q with %q", all[8].Value, all[8].Headers)
	}
}

func TestALetterWhoseOriginalIsGoneIsRefused(t *testing.T) {
	t.Parallel()
	for name, lose := range map[string]func(t *testing.T) (k tool, origin string){
		"retention": func(t *testing.T) (tool, string) {
			k := newTool(t)
			topic := k.Topic(1)
			k.Produce(keyed(topic, keying.Java, 1, "a", "lost"), keyed(topic, keying.Java, 1, "a", "newer"))
			k.deleteBelow(topic, 1)
			return k, topic
		},
		"compaction": func(t *testing.T) (tool, string) {
			k := tool{testkafka.Fake(t), t}
			topic := k.Topic(1, "cleanup.policy=compact")
			for range 3 {
				k.Produce(keyed(topic, keying.Java, 1, "a", "v"))
			}
			k.Fake.Compact()
			return k, topic
		},
		"a deleted topic":     func(t *testing.T) (tool, string) { return newTool(t), testkafka.Name("deleted") },
		"an empty, new topic": func(t *testing.T) (tool, string) { k := newTool(t); return k, k.Topic(1) },
		"a new topic with another record at the offset": func(t *testing.T) (tool, string) {
			k := newTool(t)
			topic := k.Topic(1)
			k.Produce(&kgo.Record{Topic: topic, Value: []byte("unrelated"), Timestamp: time.Now().Add(10 * time.Minute)})
			return k, topic
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			k, origin := lose(t)
			to, dlq := k.Topic(1), k.Topic(1)
			k.Produce(pointer(dlq, origin, 0), letter(dlq, origin, 0, 7, "b", ""))
			mustHold(t, k.run(0, "dlq", "list", dlq, "--show-values").stdout, "client. (gone)")
			k.refuses([]string{dlq, "--to", to}, "1 of the letters have only headers", "0@0", "--skip-missing")
			k.holds(to, "")
			k.run(0, "dlq", "replay", dlq, "--to", to, "--skip-missing")
			k.run(0, "dlq", "replay", dlq, "--to", to)
			k.holds(to, "7")
		})
	}
}

func TestALetterThatKafkaCopiedGetsItsHeadersFromTheOriginal(t *testing.T) {
	t.Parallel()
	k := newTool(t)
	topic, to, dlq := k.Topic(1), k.Topic(1), k.Topic(1)
	for i := range 2 {
		l := letter(dlq, topic, 0, i, fmt.Sprint("k", i), "Offset delivery count exceeded the threshold.")
		k.Produce(&kgo.Record{Topic: topic, Key: l.Key, Value: l.Value, Headers: headers("mine", "1")}, l)
	}
	k.deleteBelow(topic, 1)
	k.refuses([]string{dlq, "--to", to}, "own headers out of 1 of the letters", "--allow-missing-headers")
	k.run(0, "dlq", "replay", dlq, "--to", to, "--allow-missing-headers")
	k.holds(to, "0 1")
	if sent := k.Read(to, 2); sent[0].Headers[0].Key == "mine" || sent[1].Headers[0].Key != "mine" {
		t.Errorf("the headers are %q and %q", sent[0].Headers, sent[1].Headers)
	}
}

// This test has a broker of its own, since it changes a feature of the whole cluster.
func TestLettersThatKafkaWroteForAShareGroupAreReplayed(t *testing.T) {
	version := os.Getenv("KEYWEIR_TEST_KAFKA_VERSION")
	if !testkafka.Real() || version < "4.4" {
		t.Skip("needs Kafka 4.4")
	}
	kafka, err := realkafka.Start(t.Context(), realkafka.Config{Version: version})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = kafka.Close() })
	t.Setenv("KEYWEIR_TEST_BROKERS", strings.Join(kafka.Brokers(), ","))
	k, ctx := newTool(t), testkafka.Context(t)
	deadLetters := kadm.FeatureUpdate{Feature: "share.version", MaxVersionLevel: 2, UpgradeType: 1}
	if _, err := k.Admin.UpdateFeatures(ctx, false, deadLetters); err != nil {
		t.Fatal(err)
	}
	for _, copied := range []string{"false", "true"} {
		topic, group, dlq := k.Topic(1), testkafka.Name("queue"), testkafka.Name("dlq.queue")
		k.Create(dlq, 1, "errors.deadletterqueue.group.enable=true")
		k.configureGroup(group, "share.auto.offset.reset", "earliest",
			"errors.deadletterqueue.topic.name", dlq, "errors.deadletterqueue.copy.record.enable", copied)
		k.Produce(&kgo.Record{Topic: topic, Key: []byte("a"), Value: []byte("bad"), Headers: headers("mine", "1")})
		cl := k.member(kgo.ShareGroup(group), kgo.ConsumeTopics(topic))
		for round := range 2 {
			var records []*kgo.Record
			for len(records) == 0 && ctx.Err() == nil {
				records = cl.PollFetches(ctx).Records()
			}
			if len(records) != 1 {
				t.Fatalf("polled %d records, want 1", len(records))
			}
			records[0].Ack(kgo.AckReject)
			if err := cl.FlushAcks(ctx); err != nil {
				t.Fatal(err)
			}
			if written := k.Read(dlq, round+1)[round]; (written.Value != nil) != (copied == "true") {
				t.Fatalf("copy %s: the broker's letter has the value %q", copied, written.Value)
			}
			k.run(0, "dlq", "replay", dlq)
			r := k.Read(topic, round+2)[round+1]
			if string(r.Key) != "a" || string(r.Value) != "bad" || len(r.Headers) != 5 || k.addressees(topic)[round+1] != group {
				t.Errorf("copy %s, round %d: replayed %q, %q, %q", copied, round, r.Key, r.Value, r.Headers)
			}
		}
	}
}

func (k tool) configureGroup(group string, pairs ...string) {
	k.t.Helper()
	resource := kmsg.IncrementalAlterConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: group}
	for _, h := range headers(pairs...) {
		resource.Configs = append(resource.Configs, kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: h.Key, Value: new(string(h.Value))})
	}
	alter := kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{resource}}
	resp, err := alter.RequestWith(testkafka.Context(k.t), k.Client)
	if err != nil || resp.Resources[0].ErrorCode != 0 {
		k.t.Fatalf("configuring the group: %v, %+v", err, resp)
	}
}

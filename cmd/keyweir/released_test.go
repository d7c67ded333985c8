package main

import (
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/google/uuid"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/internal/dev/testkafka"
	"github.com/keyweir/keyweir/keying"
	"github.com/keyweir/keyweir/producer"
)

// released is what commit 1010791 stored in Kafka. Every later version must read
// it whole, so never change testdata/1010791.
type released struct {
	Keys        map[string][]releasedKey
	Checkpoints map[string]struct {
		Keys       string // of the topic's records
		Offset     int64
		Metadata   string
		Unfinished []int64
	}
	Letters []struct {
		Key, Value []byte
		Headers    []kgo.RecordHeader
		Timestamp  time.Time
	}
	Bookmarks map[string]struct {
		Offset   int64
		Metadata string
		Sent     map[string][]string // keys by topic
	}
}

type releasedKey struct {
	ID         json.RawMessage
	Key        []byte
	Partitions map[string]int32 // of 12
}

func loadReleased(t *testing.T) (stored released) {
	t.Helper()
	data, err := os.ReadFile("testdata/1010791/stored.json")
	if err == nil {
		err = json.Unmarshal(data, &stored)
	}
	if err != nil {
		t.Fatal(err)
	}
	return stored
}

// releasedCluster passes for the cluster that the data was stored in, which gave no topic IDs.
func releasedCluster(t *testing.T) tool {
	return tool{testkafka.Fake(t, kfake.ClusterID("released"), kfake.MaxVersions(kversion.V2_7_0())), t}
}

func checkReleasedKeys[K any](k tool, p *producer.Client, keys []releasedKey, entity keying.Entity[K]) {
	k.t.Helper()
	if len(keys) == 0 {
		k.t.Fatalf("no stored keys for %s", entity.Name())
	}
	for _, by := range []keying.Partitioner{keying.Java, keying.Librdkafka, keying.Sarama} {
		topic := keyweir.NewTopic(k.Topic(12), entity, func(id K) K { return id }).WithPartitioner(by)
		for i, stored := range keys {
			var id K
			if err := json.Unmarshal(stored.ID, &id); err != nil {
				k.t.Fatal(err)
			}
			if got, err := entity.Decode(stored.Key); err != nil || !reflect.DeepEqual(got, id) {
				k.t.Errorf("%s: key %q is read as %v, %v, want %v", entity.Name(), stored.Key, got, err, id)
			}
			if err := producer.For(p, topic).Send(testkafka.Context(k.t), id); err != nil {
				k.t.Fatal(err)
			}
			if !slices.ContainsFunc(k.Read(topic.Name(), i+1), func(r *kgo.Record) bool {
				return slices.Equal(r.Key, stored.Key) && r.Partition == stored.Partitions[by.String()]
			}) {
				k.t.Errorf("%s: %v is not sent as %q to partition %d by %v", entity.Name(), id, stored.Key, stored.Partitions[by.String()], by)
			}
		}
	}
}

func TestReleasedKeysKeepTheirBytesAndPartitions(t *testing.T) {
	t.Parallel()
	k, keys := tool{testkafka.Fake(t), t}, loadReleased(t).Keys
	p, err := producer.New(producer.Config{Cluster: k.Cluster.Cluster})
	if err != nil {
		t.Fatal(err)
	}
	type order struct {
		Tenant string `json:"tenant"`
		Order  int    `json:"order"`
	}
	checkReleasedKeys(k, p, keys["string"], keying.String[string]("string"))
	checkReleasedKeys(k, p, keys["int64"], keying.Int64[int64]("int64"))
	checkReleasedKeys(k, p, keys["int32"], keying.Int32[int32]("int32"))
	checkReleasedKeys(k, p, keys["decimal"], keying.Decimal[int64]("decimal"))
	checkReleasedKeys(k, p, keys["uuid"], keying.UUID[uuid.UUID]("uuid"))
	checkReleasedKeys(k, p, keys["json"], keying.JSON[order]("json"))
	checkReleasedKeys(k, p, keys["jsonMap"], keying.JSON[map[string]int]("jsonMap"))
	checkReleasedKeys(k, p, keys["custom"], keying.Custom("custom",
		func(id string) ([]byte, error) { return []byte("\xff" + id), nil }, func(key []byte) (string, error) { return string(key[1:]), nil }))
	if err := p.Close(testkafka.Context(t)); err != nil {
		t.Error(err)
	}
}

// readdressed returns a stored checkpoint or bookmark as it would be for another
// topic. It changes only the fields that docs/formats.md gives for the IDs.
func (k tool) readdressed(metadata, topic string) string {
	k.t.Helper()
	cluster, err := k.Admin.Metadata(testkafka.Context(k.t), topic)
	if err != nil {
		k.t.Fatal(err)
	}
	id := cluster.Topics[topic].ID
	text, isCheckpoint := strings.CutPrefix(metadata, "kw1:")
	if !isCheckpoint {
		return strings.Replace(metadata, base64.StdEncoding.EncodeToString(make([]byte, 16)), base64.StdEncoding.EncodeToString(id[:]), 1)
	}
	raw, err := base64.RawURLEncoding.DecodeString(text)
	if err != nil {
		k.t.Fatal(err)
	}
	binary.BigEndian.PutUint32(raw, uint32(xxhash.Sum64String(cluster.Cluster)))
	binary.BigEndian.PutUint64(raw[4:], xxhash.Sum64(id[:]))
	binary.BigEndian.PutUint32(raw[len(raw)-4:], crc32.ChecksumIEEE(raw[:len(raw)-4]))
	return "kw1:" + base64.RawURLEncoding.EncodeToString(raw)
}

func TestAConsumerResumesFromAReleasedCheckpoint(t *testing.T) {
	t.Parallel()
	for name, stored := range loadReleased(t).Checkpoints {
		resume := func(k tool, metadata func(topic string) string) {
			topic, group := k.Topic(1), testkafka.Name("group")
			for key := range strings.FieldsSeq(stored.Keys) {
				k.Produce(keyed(topic, keying.Java, 1, key, "v"))
			}
			end := keyed(topic, keying.Java, 1, "stuck", "end")
			k.Produce(end)
			k.commit(group, topic, stored.Offset, metadata(topic))
			var handled []int64
			for _, m := range k.consumeThrough(consumer.Config{Group: group}, topic, "end", nil) {
				handled = append(handled, m.Offset)
			}
			if want := append(slices.Clone(stored.Unfinished), end.Offset); !slices.Equal(handled, want) {
				k.t.Errorf("handled offsets %v, want %v", handled, want)
			}
		}
		t.Run(name+" byte for byte", func(t *testing.T) {
			t.Parallel()
			resume(releasedCluster(t), func(string) string { return stored.Metadata })
		})
		t.Run(name+" with topic IDs", func(t *testing.T) {
			t.Parallel()
			k := newTool(t)
			resume(k, func(topic string) string { return k.readdressed(stored.Metadata, topic) })
		})
	}
}

// releasedLetters fills a dead-letter topic. The topics that its letters name are
// fixed, so each test needs a cluster of its own.
func releasedLetters(t *testing.T, stored released) (k tool, dlq string) {
	k = tool{testkafka.Fake(t, kfake.SeedTopics(1, "orders", "refunds", "scratch")), t}
	dlq = k.Topic(1, "retention.ms=-1")
	for _, l := range stored.Letters {
		k.Produce(&kgo.Record{Topic: dlq, Key: l.Key, Value: l.Value, Headers: l.Headers, Timestamp: l.Timestamp})
	}
	return k, dlq
}

func TestReleasedLettersAreListedAndReplayedForTheirGroup(t *testing.T) {
	t.Parallel()
	k, dlq := releasedLetters(t, loadReleased(t))
	mustHold(t, k.run(0, "dlq", "list", dlq, "--show-keys", "--show-values").stdout,
		`0@0 2024-03-01T00:00:00Z orders/0@0 billing 1 k0 permanent failure: Timeout\nagain v0`,
		"orders/0@3 billing 1 k3 permanent failure: bad schema (none)", "refunds/0@1 mail 1 k5")
	k.run(0, "dlq", "replay", dlq, "--allow-repeats")
	k.Produce(keyed("orders", keying.Java, 1, "k", "end"))
	handled := k.consumeThrough(consumer.Config{Group: "billing"}, "orders", "end", nil)
	if got := valuesOf(handled); got != "v0 v1 v2  end" || !handled[3].Tombstone {
		t.Fatalf("the group that failed handled %q", got)
	}
	want := headers("mine", "\x00\xff", "mine", "2", "__dlq.errors.topic", "orders", "__dlq.errors.partition", "0", "__dlq.errors.offset", "1")
	if m := handled[1]; m.Key != "k1" || !reflect.DeepEqual([]kgo.RecordHeader(m.Headers), want) {
		t.Errorf("got key %q with %q", m.Key, m.Headers)
	}
	if got := valuesOf(k.consumeThrough(consumer.Config{Group: "audit"}, "orders", "end", nil)); got != "end" {
		t.Errorf("another group handled %q", got)
	}
}

func TestReplaySendsExactlyWhatAReleasedBookmarkLeft(t *testing.T) {
	t.Parallel()
	stored := loadReleased(t)
	for flags, mark := range stored.Bookmarks {
		for _, readdress := range []bool{false, true} {
			t.Run(fmt.Sprint(flags, " readdressed ", readdress), func(t *testing.T) {
				t.Parallel()
				k, dlq := releasedLetters(t, stored)
				metadata := mark.Metadata
				if readdress {
					metadata = k.readdressed(metadata, dlq)
				}
				k.commit("keyweir-replay."+dlq, dlq, mark.Offset, metadata)
				k.run(0, "dlq", "replay", dlq)
				k.run(0, "dlq", "replay", dlq, "--to=scratch")
				for topic, want := range map[string]string{"orders": "k0 k1 k2 k3", "refunds": "k4 k5", "scratch": "k0 k1 k2 k3 k4 k5"} {
					keys := slices.Clone(mark.Sent[topic])
					for _, r := range k.Read(topic, k.Count(topic)) {
						keys = append(keys, string(r.Key))
					}
					if slices.Sort(keys); strings.Join(keys, " ") != want {
						t.Errorf("the two versions together sent %q to %s, want %q", keys, topic, want)
					}
				}
			})
		}
	}
}

package interop

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/IBM/sarama"
	kafkago "github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/internal/dev/testkafka"
	"github.com/keyweir/keyweir/keying"
	"github.com/keyweir/keyweir/producer"
)

const (
	keysOfEachKind = 10_000
	// Rules that differ in how they drop a hash's sign can agree on a power of two.
	keyPartitions = 7
)

type order struct {
	Tenant string `json:"tenant"`
	Order  int64  `json:"order"`
}

var packedOrder = keying.Custom("order",
	func(id order) ([]byte, error) {
		return append(binary.BigEndian.AppendUint64(nil, uint64(id.Order)), id.Tenant...), nil
	},
	func([]byte) (order, error) { return order{}, errors.ErrUnsupported })

// A sample is IDs of one kind. Each has a line that describes it to Keys.java,
// and is its record's value whichever client sends it.
type sample struct {
	lines []string
	send  func(context.Context, *producer.Client, string, keying.Partitioner) error
}

// newSample draws distinct IDs, each of which draw returns with its parts.
func newSample[K any](kind string, entity keying.Entity[K], draw func(i int) (K, string)) sample {
	ids := map[string]K{}
	var lines []string
	var values [][]byte
	for i := 0; len(lines) < keysOfEachKind; i++ {
		id, parts := draw(i)
		line := kind + "\t" + parts
		if _, drawn := ids[line]; !drawn {
			ids[line], lines, values = id, append(lines, line), append(values, []byte(line))
		}
	}
	return sample{lines, func(ctx context.Context, client *producer.Client, name string, p keying.Partitioner) error {
		topic := keyweir.NewTopic(name, entity, func(line []byte) K { return ids[string(line)] })
		return producer.For(client, topic.WithCodec(keyweir.Raw()).WithPartitioner(p)).SendMany(ctx, values)
	}}
}

func drawSamples() []sample {
	random := rand.New(rand.NewPCG(1, 2))
	letters := []rune(`abcXYZ019 -_/"\<>&éßñЖשׁع中文한😀𝄞`)
	text := func() string {
		word := make([]rune, 1+random.IntN(24))
		for i := range word {
			word[i] = letters[random.IntN(len(letters))]
		}
		return string(word)
	}
	edges := []int64{0, 1, -1, math.MinInt32, math.MaxInt32, math.MinInt64, math.MaxInt64}
	long := func(i int) (int64, string) {
		n := int64(random.Uint64()) >> random.IntN(64)
		if i < len(edges) {
			n = edges[i]
		}
		return n, fmt.Sprint(n)
	}
	compound := func(i int) (order, string) {
		n, digits := long(i)
		id := order{text(), n}
		return id, id.Tenant + "\t" + digits
	}
	return []sample{
		newSample("string", keying.String[string]("id"), func(int) (string, string) { s := text(); return s, s }),
		newSample("int32", keying.Int32[int32]("id"), func(i int) (int32, string) { n, _ := long(i); return int32(n), fmt.Sprint(int32(n)) }),
		newSample("int64", keying.Int64[int64]("id"), long),
		newSample("decimal", keying.Decimal[int64]("id"), long),
		newSample("uuid", keying.UUID[[16]byte]("id"), func(int) (id [16]byte, parts string) {
			high, low := random.Uint64(), random.Uint64()
			binary.BigEndian.PutUint64(id[:8], high)
			binary.BigEndian.PutUint64(id[8:], low)
			return id, fmt.Sprintf("%d\t%d", int64(high), int64(low))
		}),
		newSample("json", keying.JSON[order]("id"), compound),
		newSample("custom", packedOrder, compound),
	}
}

// A peer is another client in one of its modes. It has no serializers, so it is
// given the keys that Java made.
type peer struct {
	name    string
	matches keying.Partitioner
	send    func(t *testing.T, brokers []string, topic string, records []*kgo.Record)
}

var peers = []peer{
	{"sarama default", keying.Sarama, saramaSender(sarama.NewConfig().Producer.Partitioner)},
	{"sarama crc32", keying.Librdkafka, saramaSender(sarama.NewConsistentCRCHashPartitioner)},
	{"sarama murmur2", keying.Java, saramaSender(sarama.NewMurmur2Partitioner)},
	{"kafka-go Hash", keying.Sarama, kafkaGoSender(&kafkago.Hash{})},
	{"kafka-go CRC32Balancer", keying.Librdkafka, kafkaGoSender(kafkago.CRC32Balancer{})},
	{"kafka-go Murmur2Balancer", keying.Java, kafkaGoSender(kafkago.Murmur2Balancer{})},
}

func TestKeysLandWhereOtherClientsPutThem(t *testing.T) {
	c, samples := realCluster(t), drawSamples()
	total := len(samples) * keysOfEachKind

	ours := map[keying.Partitioner]map[string]*kgo.Record{}
	for _, p := range []keying.Partitioner{keying.Java, keying.Librdkafka, keying.Sarama} {
		ours[p] = map[string]*kgo.Record{}
		for _, r := range c.Read(sendSamples(t, c, samples, p), total) {
			ours[p][string(r.Value)] = r
		}
	}

	var lines []string
	for _, s := range samples {
		lines = append(lines, s.lines...)
	}
	file, topic := filepath.Join(t.TempDir(), "ids"), c.Topic(keyPartitions)
	if err := os.WriteFile(file, []byte(strings.Join(lines, "\n")), 0o600); err != nil {
		t.Fatal(err)
	}
	runJava(t, "testdata/Keys.java", c.Brokers[0], topic, file)
	fromJava := c.Read(topic, total)
	t.Run("Java", func(t *testing.T) { compareKeys(t, ours[keying.Java], fromJava) })

	for _, p := range peers {
		t.Run(p.name, func(t *testing.T) {
			c := testkafka.New(t)
			topic := c.Topic(keyPartitions)
			p.send(t, c.Brokers, topic, fromJava)
			compareKeys(t, ours[p.matches], c.Read(topic, total))
		})
	}
}

func sendSamples(t *testing.T, c *testkafka.Cluster, samples []sample, p keying.Partitioner) (topic string) {
	t.Helper()
	ctx, topic := testkafka.Context(t), c.Topic(keyPartitions)
	client, err := producer.New(producer.Config{Cluster: c.Cluster})
	if err != nil {
		t.Fatal(err)
	}
	for _, s := range samples {
		err = errors.Join(err, s.send(ctx, client, topic, p))
	}
	if err := errors.Join(err, client.Close(ctx)); err != nil {
		t.Fatal(err)
	}
	return topic
}

func compareKeys(t *testing.T, ours map[string]*kgo.Record, theirs []*kgo.Record) {
	t.Helper()
	agreed := map[string]bool{}
	for _, want := range theirs {
		got := ours[string(want.Value)]
		if got == nil {
			t.Fatalf("keyweir did not send %q", want.Value)
		}
		if !bytes.Equal(got.Key, want.Key) || got.Partition != want.Partition {
			t.Fatalf("%q has key %q in partition %d, want %q in %d", want.Value, got.Key, got.Partition, want.Key, want.Partition)
		}
		agreed[string(want.Value)] = true
	}
	if len(agreed) != len(ours) {
		t.Errorf("compared %d of %d keys", len(agreed), len(ours))
	}
}

func saramaSender(partitioner sarama.PartitionerConstructor) func(*testing.T, []string, string, []*kgo.Record) {
	return func(t *testing.T, brokers []string, topic string, records []*kgo.Record) {
		config := sarama.NewConfig()
		config.Producer.Partitioner, config.Producer.Return.Successes = partitioner, true
		config.Producer.Flush.MaxMessages = 2000
		client, err := sarama.NewSyncProducer(brokers, config)
		if err != nil {
			t.Fatal(err)
		}
		var messages []*sarama.ProducerMessage
		for _, r := range records {
			messages = append(messages, &sarama.ProducerMessage{Topic: topic, Key: sarama.ByteEncoder(r.Key), Value: sarama.ByteEncoder(r.Value)})
		}
		if err := errors.Join(client.SendMessages(messages), client.Close()); err != nil {
			t.Fatal(err)
		}
	}
}

func kafkaGoSender(balancer kafkago.Balancer) func(*testing.T, []string, string, []*kgo.Record) {
	return func(t *testing.T, brokers []string, topic string, records []*kgo.Record) {
		transport := &kafkago.Transport{} // The shared one caches a list of topics from before this one.
		defer transport.CloseIdleConnections()
		writer := kafkago.Writer{Addr: kafkago.TCP(brokers...), Topic: topic, Balancer: balancer,
			Transport: transport, RequiredAcks: kafkago.RequireAll, BatchSize: 2000}
		var messages []kafkago.Message
		for _, r := range records {
			messages = append(messages, kafkago.Message{Key: r.Key, Value: r.Value})
		}
		if err := errors.Join(writer.WriteMessages(testkafka.Context(t), messages...), writer.Close()); err != nil {
			t.Fatal(err)
		}
	}
}

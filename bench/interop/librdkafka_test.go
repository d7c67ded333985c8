//go:build cgo

package interop

import (
	"strings"
	"testing"

	"github.com/confluentinc/confluent-kafka-go/v2/kafka"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir/keying"
)

func init() {
	peers = append(peers,
		peer{"librdkafka default", keying.Librdkafka, librdkafkaSender(kafka.ConfigMap{})},
		peer{"librdkafka murmur2_random", keying.Java, librdkafkaSender(kafka.ConfigMap{"partitioner": "murmur2_random"})},
		peer{"librdkafka fnv1a_random", keying.Sarama, librdkafkaSender(kafka.ConfigMap{"partitioner": "fnv1a_random"})},
	)
}

func librdkafkaSender(config kafka.ConfigMap) func(*testing.T, []string, string, []*kgo.Record) {
	return func(t *testing.T, brokers []string, topic string, records []*kgo.Record) {
		config["bootstrap.servers"] = strings.Join(brokers, ",")
		client, err := kafka.NewProducer(&config)
		if err != nil {
			t.Fatal(err)
		}
		defer client.Close()
		to, reports := kafka.TopicPartition{Topic: &topic, Partition: kafka.PartitionAny}, make(chan kafka.Event, len(records))
		for _, r := range records {
			if err := client.Produce(&kafka.Message{TopicPartition: to, Key: r.Key, Value: r.Value}, reports); err != nil {
				t.Fatal(err)
			}
		}
		for range records {
			report := <-reports
			if m, ok := report.(*kafka.Message); !ok || m.TopicPartition.Error != nil {
				t.Fatalf("not written: %v", report)
			}
		}
	}
}

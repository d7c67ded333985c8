package keying

import (
	"fmt"
	"hash/crc32"
	"hash/fnv"
	"math"
	"strings"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Partitioner is a rule that maps a key to a partition. The zero value is [Java].
type Partitioner uint

const (
	// Java is the murmur2 rule of the Java client, Kafka Streams, Kafka Connect
	// and franz-go, which librdkafka calls murmur2_random.
	Java Partitioner = iota
	// Librdkafka is the CRC-32 rule, consistent_random, that is the default of
	// librdkafka and of Confluent's Go, Python and .NET clients.
	Librdkafka
	// Sarama is the FNV-1a rule that is the default of IBM/sarama.
	Sarama

	partitionerCount
)

var (
	// franz-go offers murmur2 only inside a partitioner. For a record with a key,
	// that partitioner keeps no state, so one serves every goroutine.
	javaPartitioner = kgo.StickyKeyPartitioner(nil).ForTopic("")
	keyCarriers     = sync.Pool{New: func() any { return new(kgo.Record) }}

	saramaHasher = kgo.SaramaCompatHasher(func(key []byte) uint32 {
		h := fnv.New32a()
		_, _ = h.Write(key) // A hash never fails.
		return h.Sum32()
	})
)

// Partition returns the partition of key in a topic with the given number of
// partitions. It returns -1 if that number is not one a topic can have, or if p
// is not one of the constants. A nil key is hashed like an empty one, although
// clients spread records without a key over all partitions.
func (p Partitioner) Partition(key []byte, partitions int) int {
	if partitions < 1 || partitions > math.MaxInt32 {
		return -1
	}
	switch p {
	case Java:
		if key == nil {
			key = []byte{}
		}
		r, _ := keyCarriers.Get().(*kgo.Record)
		r.Key = key
		partition := javaPartitioner.Partition(r, partitions)
		r.Key = nil
		keyCarriers.Put(r)
		return partition
	case Librdkafka:
		// kgo.SaramaHasher does this too, but differs from librdkafka on 32-bit machines.
		return int(crc32.ChecksumIEEE(key) % uint32(partitions))
	case Sarama:
		return saramaHasher(key, partitions)
	default:
		return -1
	}
}

// String returns "java", "librdkafka" or "sarama".
func (p Partitioner) String() string {
	if p >= partitionerCount {
		return fmt.Sprintf("Partitioner(%d)", uint(p))
	}
	return [...]string{"java", "librdkafka", "sarama"}[p]
}

// MarshalText returns the partitioner's name.
func (p Partitioner) MarshalText() ([]byte, error) {
	if p >= partitionerCount {
		return nil, fmt.Errorf("keying: %v is not Java, Librdkafka or Sarama", p)
	}
	return []byte(p.String()), nil
}

// UnmarshalText reads a partitioner's name, or that of its hash ("murmur2",
// "crc32", "fnv1a"), or librdkafka's setting for it. It ignores letter case,
// spaces, hyphens and underscores. With MarshalText, it suits [flag.TextVar].
func (p *Partitioner) UnmarshalText(text []byte) error {
	name := strings.NewReplacer("-", "", "_", "").Replace(strings.ToLower(string(text)))
	switch strings.Join(strings.Fields(name), "") {
	case "java", "murmur2", "murmur2random", "franzgo":
		*p = Java
	case "librdkafka", "rdkafka", "crc32", "consistent", "consistentrandom":
		*p = Librdkafka
	case "sarama", "fnv1a", "fnv1arandom":
		*p = Sarama
	default:
		return fmt.Errorf("keying: unknown partitioner %.40q: use java, librdkafka or sarama", text)
	}
	return nil
}

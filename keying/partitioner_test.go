package keying_test

import (
	"testing"

	"github.com/keyweir/keyweir/keying"
)

// Each partition follows from a known hash of the key and the client's arithmetic.
func TestPartitionersMatchTheirClients(t *testing.T) {
	murmur2 := map[string]int32{"21": -973932308, "foobar": -790332482, "a-little-bit-long-string": -985981536, "abc": 479470107}
	crc32 := map[string]uint32{"123456789": 0xcbf43926, "abc": 0x352441c2}
	fnv1a := map[string]uint32{"a": 0xe40c292c, "foobar": 0xbf9cf968, "abc": 0x1a47e90b}
	for _, n := range []int{1, 3, 12, 1000, 1<<31 - 1} {
		check := func(p keying.Partitioner, key string, want int) {
			if got := p.Partition([]byte(key), n); got != want {
				t.Errorf("%v puts %q in %d of %d, want %d", p, key, got, n, want)
			}
		}
		for key, hash := range murmur2 {
			check(keying.Java, key, int(hash&0x7fffffff)%n)
		}
		for key, hash := range crc32 {
			check(keying.Librdkafka, key, int(hash%uint32(n)))
		}
		for key, hash := range fnv1a {
			remainder := int(int32(hash)) % n
			check(keying.Sarama, key, max(remainder, -remainder))
		}
	}
}

func TestImpossiblePartitioningGivesMinusOne(t *testing.T) {
	if a, b := keying.Java.Partition(nil, 0), keying.Partitioner(7).Partition(nil, 3); a != -1 || b != -1 {
		t.Errorf("got %d and %d", a, b)
	}
}

func TestPartitionerNamesAreReadAsPeopleTypeThem(t *testing.T) {
	for text, want := range map[string]keying.Partitioner{
		" Java\r\n": keying.Java, "murmur2_random": keying.Java, "LibRdKafka": keying.Librdkafka,
		"CRC-32": keying.Librdkafka, "consistent random": keying.Librdkafka, "sarama": keying.Sarama, "FNV-1a": keying.Sarama,
	} {
		got := keying.Partitioner(9)
		if err := got.UnmarshalText([]byte(text)); err != nil || got != want {
			t.Errorf("%q gave %v, %v; want %v", text, got, err, want)
		}
	}
	for _, text := range []string{"", "random"} {
		if new(keying.Partitioner).UnmarshalText([]byte(text)) == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}

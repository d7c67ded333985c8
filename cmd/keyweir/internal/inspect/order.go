package inspect

import (
	"cmp"
	"hash/maphash"
	"math"
	"slices"

	"github.com/keyweir/keyweir/internal/timestamp"
)

// keyOrder follows the waiting letters of one key through the planning scan.
// They are usually in order already. They are not after a share group, after a
// second round of failures, or when the dead-letter topic has gained partitions.
type keyOrder struct {
	highestChosen, lowestLeft int64 // origin offsets
	chosen, bytes             int64
	partition, origin         int32 // of the first letter

	split        bool // letters are in several partitions
	incomparable bool // origin offsets are unknown, or from several partitions
	inverted     bool // a chosen letter follows one with a higher origin offset
	left         bool // the filter left a letter out
	chosenLater  bool // and then chose one
}

// keyOrders holds 64-bit hashes in place of keys. A collision only makes two
// keys wait for each other.
type keyOrders struct {
	seed maphash.Seed
	keys map[uint64]keyOrder
}

// id counts a partition's records without a key as one key, as the consumer does.
func (o *keyOrders) id(l *Letter) uint64 {
	type stream struct {
		topic, group string
		key          uint64
		partition    int32
	}
	s := stream{topic: l.Origin.Topic, group: l.Group, key: maphash.Bytes(o.seed, l.Key)}
	if len(l.Key) == 0 {
		s.partition = l.Origin.Partition
	}
	return maphash.Comparable(o.seed, s)
}

func (o *keyOrders) add(l *Letter, chosen bool) {
	id := o.id(l)
	k, ok := o.keys[id]
	if !ok {
		k = keyOrder{highestChosen: -1, lowestLeft: math.MaxInt64, partition: l.Partition, origin: l.Origin.Partition}
	}
	k.split = k.split || l.Partition != k.partition
	k.incomparable = k.incomparable || l.Origin.Partition != k.origin || l.Origin.Partition < 0 || l.Origin.Offset < 0
	if chosen {
		k.inverted = k.inverted || l.Origin.Offset < k.highestChosen
		k.highestChosen = max(k.highestChosen, l.Origin.Offset)
		k.chosenLater = k.left
		k.chosen++
		k.bytes += int64(l.size())
	} else {
		k.left, k.lowestLeft = true, min(k.lowestLeft, l.Origin.Offset)
	}
	o.keys[id] = k
}

// overtakes reports whether a chosen letter may be newer than one left behind.
func (k keyOrder) overtakes() bool {
	if k.incomparable {
		return k.chosenLater || (k.split && k.left && k.chosen > 0)
	}
	return k.lowestLeft < k.highestChosen
}

// tangled reports whether the chosen letters must be sorted before they are sent.
func (k keyOrder) tangled() bool {
	if k.incomparable {
		return k.split && k.chosen > 1
	}
	return k.inverted
}

// sort orders a tangled key's letters by origin offset, or failing that by
// time. Letters of one partition keep their order even if the clock went back.
func (k keyOrder) sort(letters []*Letter) {
	rank := make(map[*Letter]int64, len(letters))
	for i, l := range letters {
		switch {
		case !k.incomparable:
			rank[l] = l.Origin.Offset
		case i > 0 && letters[i-1].Partition == l.Partition:
			rank[l] = rank[letters[i-1]]
			if timestamp.Plausible(l.Timestamp) {
				rank[l] = max(rank[l], l.Timestamp.UnixMilli())
			}
		default:
			rank[l] = firstTime(letters[i:])
		}
	}
	slices.SortStableFunc(letters, func(a, b *Letter) int { return cmp.Compare(rank[a], rank[b]) })
}

// firstTime returns the first real time among the letters in the partition of
// letters[0], or 0. Letters without one stay beside their neighbours.
func firstTime(letters []*Letter) int64 {
	for _, l := range letters {
		if l.Partition != letters[0].Partition {
			break
		}
		if timestamp.Plausible(l.Timestamp) {
			return l.Timestamp.UnixMilli()
		}
	}
	return 0
}

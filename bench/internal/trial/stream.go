package trial

import (
	"math/rand/v2"
	"strconv"
)

// chainSpacing gives each partition's chain a cache line of its own in the ledger.
const chainSpacing = 16

// Stream is the sequence of records that a Data stands for. It is the same on
// every run.
type Stream struct {
	Data
	keys, seqs []uint32
}

// NewStream generates the stream. It opens with one record for each partition,
// which lets a live trial see that its consumer is ready.
func NewStream(d Data) *Stream {
	s := &Stream{Data: d, keys: make([]uint32, d.Records), seqs: make([]uint32, d.Records)}
	random := rand.New(rand.NewPCG(2, 2))
	zipf := rand.NewZipf(random, 1.1, 1, uint64(d.Keys-1))
	next := make([]uint32, d.Chains())
	ordinary := d.Keys - d.CrowdKeys - d.FloodKeys
	for id := range d.Records {
		switch n := id - d.Partitions; {
		case n >= 0 && n < d.FloodKeys:
			s.keys[id] = uint32(ordinary + n)
		case n >= 0 && d.CrowdKeys > 0 && n%d.CrowdEvery == 0:
			s.keys[id] = uint32(ordinary + n/d.CrowdEvery%d.CrowdKeys)
		case id < d.Partitions || d.Spread == Distinct:
			s.keys[id] = uint32(id % d.Keys)
		case d.Spread == Zipf:
			s.keys[id] = uint32(zipf.Uint64())
		case d.Spread == Hot && random.IntN(5) == 0:
			s.keys[id] = 0
		default:
			s.keys[id] = random.Uint32N(uint32(ordinary))
		}
		s.seqs[id] = next[s.chain(id)]
		next[s.chain(id)]++
	}
	return s
}

// Chains returns one more than the highest Event.Chain.
func (d *Data) Chains() int {
	if d.PartitionChains {
		return d.Partitions * chainSpacing
	}
	return d.Keys
}

// Key returns the number of a record's key.
func (s *Stream) Key(id int) uint32 { return s.keys[id] }

// Partition returns a record's partition.
func (s *Stream) Partition(id int) int32 { return int32(s.keys[id] % uint32(s.Partitions)) }

// Event returns a record's value, without padding.
func (s *Stream) Event(id int) Event {
	e := Event{ID: uint32(id), Chain: s.chain(id), Seq: s.seqs[id], Marks: Marks(uint32(id), s.keys[id])}
	if s.InCrowd(s.keys[id]) {
		e.Marks |= markCrowd
	}
	return e
}

// InCrowd reports whether a key is one of those that can be broken.
func (d *Data) InCrowd(key uint32) bool { return int(key) >= d.Keys-d.CrowdKeys }

// Tenant returns a key's tenant: the one that floods, or one of a hundred others.
func (d *Data) Tenant(key uint32) string {
	if int(key) >= d.Keys-d.FloodKeys {
		return "flood"
	}
	return strconv.Itoa(int(key % 100))
}

func (s *Stream) chain(id int) uint32 {
	if s.PartitionChains {
		return uint32(s.Partition(id)) * chainSpacing
	}
	return s.keys[id]
}

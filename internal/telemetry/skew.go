package telemetry

import (
	"math/rand/v2"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir/internal/checkpoint"
)

// SkewRemedy is the advice that goes with a warning of skew.
const SkewRemedy = "run `keyweir keys TOPIC` to find the hot key and a field that would spread the load, then key the topic by that entity"

// Sustained turns repeated readings of skew into a single warning.
type Sustained struct {
	since time.Time
	said  bool
}

// Observe returns true once, when every reading for a minute has been skewed.
func (s *Sustained) Observe(now time.Time, skewed bool) bool {
	switch {
	case s.said:
	case !skewed:
		s.since = time.Time{}
	case s.since.IsZero():
		s.since = now
	case now.Sub(s.since) >= time.Minute:
		s.said = true
		return true
	}
	return false
}

// KeySample remembers the key hashes of a sample of the latest records.
type KeySample struct {
	// KeylessApart counts records with no key as all different, not as one key.
	KeylessApart bool

	mu     sync.Mutex // guards the fields below
	hashes [1024]uint64
	taken  int
	skip   int
}

// Add samples every record until the sample is full, and then about one in 64.
func (k *KeySample) Add(records ...*kgo.Record) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for ; k.skip < len(records); k.skip++ {
		if r := records[k.skip]; !r.Attrs.IsControl() {
			hash := checkpoint.Hash(r.Key)
			if len(r.Key) == 0 && k.KeylessApart {
				hash = rand.Uint64()
			}
			k.hashes[k.taken%len(k.hashes)] = hash
			k.taken++
		}
		if k.taken >= len(k.hashes) {
			k.skip += rand.IntN(127) // random, so that keys which come in turn cannot dodge it
		}
	}
	k.skip -= len(records)
}

// HottestShare returns the share of the sample that its most frequent key has.
func (k *KeySample) HottestShare() float64 {
	k.mu.Lock()
	defer k.mu.Unlock()
	sample := k.hashes[:min(k.taken, len(k.hashes))]
	counts, most := map[uint64]int{}, 0
	for _, hash := range sample {
		counts[hash]++
		most = max(most, counts[hash])
	}
	return float64(most) / float64(max(len(sample), 1))
}

package keying

import (
	"bytes"
	"cmp"
	"hash/maphash"
	"slices"

	"github.com/keyweir/keyweir/internal/jsonread"
)

const (
	trackedKeys  = 2048
	keptKeyBytes = 256
	reportedKeys = 20
)

// HotKey is one of the most frequent keys of a sample.
type HotKey struct {
	// Key is the key, cut to 256 bytes. It may be binary: escape it for display.
	Key []byte
	// Payload is the part that tells keys in Kafka Connect's envelope apart, cut to
	// 256 bytes. It is nil for any other key.
	Payload []byte
	// Size is the key's length before it was cut.
	Size int
	// Partition is where the key was last seen.
	Partition int
	// Records is how often the key occurs. It is exact if the sample has at most
	// 2,048 distinct keys, and otherwise too low by at most 0.05% of the sample.
	Records int64
	// Share is Records as a fraction of the whole sample.
	Share float64
}

// hotKeys is a Misra-Gries summary: when a new key finds every counter taken,
// all of them lose one, and those that reach zero are freed.
type hotKeys struct {
	seed   maphash.Seed
	counts map[uint64]*HotKey
	spare  []*HotKey
}

func newHotKeys() hotKeys {
	return hotKeys{seed: maphash.MakeSeed(), counts: map[uint64]*HotKey{}}
}

func (h *hotKeys) add(key []byte, partition int) {
	id := maphash.Bytes(h.seed, key)
	k := h.counts[id]
	if k == nil {
		if len(h.counts) == trackedKeys {
			h.decay()
			return
		}
		if n := len(h.spare); n > 0 {
			k, h.spare = h.spare[n-1], h.spare[:n-1]
		} else {
			k = new(HotKey)
		}
		k.Key, k.Size = append(k.Key[:0], key[:min(len(key), keptKeyBytes)]...), len(key)
		payload, _ := jsonread.Payload(jsonread.Trim(key))
		k.Payload = bytes.Clone(payload[:min(len(payload), keptKeyBytes)])
		h.counts[id] = k
	}
	k.Records++
	k.Partition = partition
}

func (h *hotKeys) decay() {
	for id, k := range h.counts {
		if k.Records--; k.Records == 0 {
			delete(h.counts, id)
			h.spare = append(h.spare, k)
		}
	}
}

func (h *hotKeys) top(total int64) []HotKey {
	keys := make([]HotKey, 0, len(h.counts))
	for _, k := range h.counts {
		keys = append(keys, *k)
	}
	slices.SortFunc(keys, func(a, b HotKey) int {
		return cmp.Or(cmp.Compare(b.Records, a.Records), bytes.Compare(a.Key, b.Key))
	})
	keys = slices.Clone(keys[:min(len(keys), reportedKeys)])
	for i := range keys {
		keys[i].Key, keys[i].Payload = bytes.Clone(keys[i].Key), bytes.Clone(keys[i].Payload)
		keys[i].Share = float64(keys[i].Records) / float64(total)
	}
	return keys
}

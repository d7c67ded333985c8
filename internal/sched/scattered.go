package sched

import (
	"github.com/keyweir/keyweir/internal/checkpoint"
)

// Ordered by key, all of a key's records are unfinished from its first unfinished one on.
// Parking and a checkpoint's key entries rely on that. But an earlier owner that ran
// with no order can have finished some of the later ones. Running those again is
// harmless at least once, and with exactly-once would repeat their outputs.

// scattered tracks the keys that an inherited checkpoint holds by single offsets.
// Its zero value tracks none.
type scattered struct {
	old  *checkpoint.Checkpoint
	keys map[uint64]scatteredKey
}

type scatteredKey struct {
	offsets []int64 // unfinished when they were inherited
	gaps    bool    // a record after the first of them was already done
}

// note follows the reading of a record below the old horizon.
func (s *scattered) note(offset int64, hash uint64, done bool) {
	key, known := s.keys[hash]
	switch {
	case done && known:
		key.gaps = true
	case done || offset >= s.wholeFrom(hash):
		return
	default:
		key.offsets = append(key.offsets, offset)
	}
	s.keys[hash] = key
}

// wholeFrom returns the offset from which all of a key's records were unfinished.
func (s *scattered) wholeFrom(hash uint64) int64 {
	if first, ok := s.old.Keys[hash]; ok {
		return min(first, s.old.Horizon)
	}
	return s.old.Horizon
}

// allRead forgets the keys that turned out to have no gaps, as is usual.
func (s *scattered) allRead() {
	for hash, key := range s.keys {
		if !key.gaps {
			delete(s.keys, hash)
		}
	}
	if len(s.keys) == 0 {
		*s = scattered{}
	}
}

// wasDone reports whether a sweep must pass over a record.
func (s *scattered) wasDone(offset int64, hash uint64) bool {
	return s.old != nil && s.old.Done(offset, hash)
}

// hold adds a key's single offsets from first on to cp. It returns the offset from
// which all of that key's records are unfinished.
func (s *scattered) hold(cp *checkpoint.Checkpoint, hash uint64, first int64) int64 {
	key, known := s.keys[hash]
	if !known {
		return first
	}
	for _, offset := range key.offsets {
		if offset >= first {
			cp.HoldOffset(offset)
		}
	}
	return max(first, s.wholeFrom(hash))
}

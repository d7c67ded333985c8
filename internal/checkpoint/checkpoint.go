// Package checkpoint describes which records above a committed offset are
// already done, in a form that fits a commit's metadata string. The format is
// stored data, and is documented in docs/formats.md.
package checkpoint

import (
	"cmp"
	"slices"

	"github.com/cespare/xxhash/v2"
)

// Hash returns the 48 bits that stand for a record key. Nil and empty keys are
// one key. Stored checkpoints depend on it, so it can never change.
func Hash(key []byte) uint64 { return xxhash.Sum64(key) >> 16 }

// Checkpoint is a partition's progress. A record is unfinished if it is at or
// above Horizon, or in one of Runs, or at or above its key's offset in Keys.
// Every other record is done.
type Checkpoint struct {
	Horizon int64
	// Epoch is the highest leader epoch among the records read, or -1. A record
	// below Horizon with a higher one replaced a truncated record.
	Epoch int32
	Runs  []Run            // sorted and apart, once Normalize has run
	Keys  map[uint64]int64 // key hash to that key's first unfinished offset

	Notes *Notes // may be nil
}

// Run is the offsets from From up to, but not including, To.
type Run = struct{ From, To int64 }

// HoldOffset marks one record as unfinished.
func (c *Checkpoint) HoldOffset(offset int64) {
	if n := len(c.Runs); n > 0 && c.Runs[n-1].To == offset {
		c.Runs[n-1].To++
		return
	}
	c.Runs = append(c.Runs, Run{offset, offset + 1})
}

// HoldKey marks a key's records from first on as unfinished. Hashes that
// collide keep the lower offset, which can only cause a repeat.
func (c *Checkpoint) HoldKey(hash uint64, first int64) {
	if old, ok := c.Keys[hash]; ok && old <= first {
		return
	}
	if c.Keys == nil {
		c.Keys = make(map[uint64]int64)
	}
	c.Keys[hash] = first
}

// Inherit marks what old holds at or above from as unfinished.
func (c *Checkpoint) Inherit(old *Checkpoint, from int64) {
	for _, run := range old.Runs {
		if run.To > from {
			c.Runs = append(c.Runs, Run{max(run.From, from), run.To})
		}
	}
	for hash, first := range old.Keys {
		c.HoldKey(hash, max(first, from))
	}
}

// Normalize sorts and merges Runs, and removes what Horizon already covers.
func (c *Checkpoint) Normalize() {
	slices.SortFunc(c.Runs, func(a, b Run) int { return cmp.Compare(a.From, b.From) })
	merged := c.Runs[:0]
	for _, run := range c.Runs {
		if n := len(merged); n > 0 && run.From <= merged[n-1].To {
			merged[n-1].To = max(merged[n-1].To, run.To)
		} else if run.From <= c.Horizon {
			merged = append(merged, run)
		}
	}
	if n := len(merged); n > 0 && merged[n-1].To >= c.Horizon {
		c.Horizon, merged = merged[n-1].From, merged[:n-1]
	}
	c.Runs = merged
	for hash, first := range c.Keys {
		if first >= c.Horizon {
			delete(c.Keys, hash)
		}
	}
}

// Offset returns the lowest offset that may be unfinished: the one to commit.
// The checkpoint must be normalized.
func (c *Checkpoint) Offset() int64 {
	offset := c.Horizon
	if len(c.Runs) > 0 {
		offset = min(offset, c.Runs[0].From)
	}
	for _, first := range c.Keys {
		offset = min(offset, first)
	}
	return offset
}

// Done reports whether the record at offset, whose key has this hash, is done.
// The checkpoint must be normalized.
func (c *Checkpoint) Done(offset int64, hash uint64) bool {
	if offset >= c.Horizon {
		return false
	}
	if first, ok := c.Keys[hash]; ok && offset >= first {
		return false
	}
	i, _ := slices.BinarySearchFunc(c.Runs, offset+1, func(run Run, to int64) int { return cmp.Compare(run.To, to) })
	return i == len(c.Runs) || offset < c.Runs[i].From
}

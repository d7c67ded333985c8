package rebalance

import "github.com/keyweir/keyweir/internal/checkpoint"

// Checkpoint is a partition's progress. A record is unfinished if it is at or
// above Horizon, or in one of Runs, or at or above its key's offset in Keys. Every
// other record is done. The lowest unfinished offset is what is committed.
//
// Work that finishes records in log order sets only Horizon and Epoch. Work that
// finishes them out of order also calls HoldOffset or HoldKey, and asks the
// checkpoint that it is given which records are Done. It may ignore that
// checkpoint, at the cost of repeats.
type Checkpoint struct {
	// Horizon is one past the highest finished offset.
	Horizon int64

	// Epoch is the highest leader epoch among the records read, or -1. A record
	// below Horizon with a higher one has replaced a truncated record.
	Epoch int32

	// Runs are stretches of unfinished offsets, from From up to but not including To.
	Runs []struct{ From, To int64 }

	// Keys maps the hash of a key to its first unfinished offset.
	Keys map[uint64]int64

	// Note is stored with the commit, and given to the next owner. It takes room
	// from the commit's 4 kB, so keep it to a few dozen bytes.
	Note []byte
}

// HoldOffset marks a record below Horizon as unfinished.
func (c *Checkpoint) HoldOffset(offset int64) {
	c.change(func(inner *checkpoint.Checkpoint) { inner.HoldOffset(offset) })
}

// HoldKey marks all of a key's records from first on as unfinished.
func (c *Checkpoint) HoldKey(key []byte, first int64) {
	c.change(func(inner *checkpoint.Checkpoint) { inner.HoldKey(checkpoint.Hash(key), first) })
}

// Normalize sorts and merges what is held. It must follow the last HoldOffset or HoldKey.
func (c *Checkpoint) Normalize() { c.change((*checkpoint.Checkpoint).Normalize) }

// Offset returns the lowest offset that may be unfinished.
func (c *Checkpoint) Offset() int64 { return c.inner().Offset() }

// Done reports whether the record with this offset, leader epoch and key needs no handling.
func (c *Checkpoint) Done(offset int64, epoch int32, key []byte) bool {
	return epoch <= c.Epoch && c.inner().Done(offset, checkpoint.Hash(key))
}

func (c *Checkpoint) inner() *checkpoint.Checkpoint {
	if c == nil {
		return nil
	}
	return &checkpoint.Checkpoint{Horizon: c.Horizon, Epoch: c.Epoch, Runs: c.Runs, Keys: c.Keys, Notes: &checkpoint.Notes{Work: c.Note}}
}

func (c *Checkpoint) change(change func(*checkpoint.Checkpoint)) {
	inner := c.inner()
	change(inner)
	*c = *outer(inner)
}

func outer(inner *checkpoint.Checkpoint) *Checkpoint {
	if inner == nil {
		return nil
	}
	c := &Checkpoint{Horizon: inner.Horizon, Epoch: inner.Epoch, Runs: inner.Runs, Keys: inner.Keys}
	if inner.Notes != nil {
		c.Note = inner.Notes.Work
	}
	return c
}

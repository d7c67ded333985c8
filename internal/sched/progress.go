package sched

import (
	"cmp"
	"slices"

	"github.com/keyweir/keyweir/internal/checkpoint"
)

// longChain is the length from which a key's entry is smaller than its offsets.
const longChain = 7

// cursor returns the lowest offset that no worker has looked at.
func (p *Partition) cursor() int64 {
	if p.inbox.head != nil {
		offset, _ := p.inbox.first()
		return offset
	}
	return p.read
}

// Progress returns what is done, as of one instant, or nil if the partition
// has neither a starting offset nor a record yet.
func (p *Partition) Progress() *checkpoint.Checkpoint {
	cp := p.snapshot()
	if cp != nil {
		cp.Normalize()
	}
	return cp
}

func (p *Partition) snapshot() *checkpoint.Checkpoint {
	p.route.s.mu.Lock()
	defer p.route.s.mu.Unlock()
	if p.read < 0 || p.closed {
		return nil
	}
	cp := &checkpoint.Checkpoint{Horizon: p.finished, Epoch: p.epoch}
	lowest := p.cursor()
	if p.inherited != nil {
		// The inbox and what is still unread are as the last owner left them.
		cp.Inherit(p.inherited, lowest)
	}
	byKey := p.route.Ordering == ByKey
	var old []*chain
	for c := range p.chains.all() {
		lowest = min(lowest, c.first())
		switch {
		case byKey && (c.parked != nil || c.count >= longChain):
			cp.HoldKey(c.id, c.first())
		case byKey && p.finished-c.first() > farBehind:
			old = append(old, c)
		default:
			holdOffsets(cp, c)
		}
	}
	// The next owner can park a key that is written by key, and then need not
	// read everything since that key's record before it gets to new ones.
	slices.SortFunc(old, func(a, b *chain) int { return cmp.Compare(a.first(), b.first()) })
	for i, c := range old {
		if i < maxParked {
			cp.HoldKey(c.id, c.first())
		} else {
			holdOffsets(cp, c)
		}
	}
	cp.Horizon = max(cp.Horizon, lowest)
	return cp
}

func holdOffsets(cp *checkpoint.Checkpoint, c *chain) {
	for r := c.head; r != nil && r.Offset < cp.Horizon; r = r.next {
		cp.HoldOffset(r.Offset)
	}
}

package sched

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir/internal/checkpoint"
)

// addStep is how many records are copied before workers are told of them.
const addStep = 512

// Add queues the partition's next records, which are in log order and include
// transaction markers. It keeps none of their bytes.
func (p *Partition) Add(records []*kgo.Record) {
	s := p.route.s
	s.feedMu.Lock()
	defer s.feedMu.Unlock()
	for step := range slices.Chunk(records, addStep) {
		var copies inbox
		for i, src := range step {
			var hash uint64
			if p.route.Ordering == ByKey || p.inherited != nil {
				hash = checkpoint.Hash(src.Key)
			}
			if p.inherited != nil && p.alreadyDone(src, hash) || src.Attrs.IsControl() {
				continue
			}
			copies.pack(step[i:], p.chainID(src, hash))
		}
		last := step[len(step)-1]
		s.mu.Lock()
		p.read, p.epoch = last.Offset+1, max(p.epoch, last.LeaderEpoch)
		p.enqueue(copies)
		if p.inherited != nil && p.cursor() >= p.inherited.Horizon {
			p.inherited = nil
		}
		s.mu.Unlock()
	}
}

// Push queues a record that has no order with any other, not even with an
// earlier delivery of itself, with state as its State.
func (p *Partition) Push(src *kgo.Record, state any) {
	s := p.route.s
	s.feedMu.Lock()
	defer s.feedMu.Unlock()
	p.pushed++
	var copied inbox
	copied.pack([]*kgo.Record{src}, p.pushed)
	copied.head.state = state
	s.mu.Lock()
	defer s.mu.Unlock()
	p.enqueue(copied)
}

func (p *Partition) chainID(src *kgo.Record, hash uint64) uint64 {
	switch p.route.Ordering {
	case ByKey:
		return hash
	case ByPartition:
		return 0
	default:
		return uint64(src.Offset)
	}
}

func (p *Partition) alreadyDone(src *kgo.Record, hash uint64) bool {
	old := p.inherited
	if src.Offset < old.Horizon && src.LeaderEpoch > old.Epoch {
		// The log was truncated and written again since the checkpoint.
		p.route.s.mu.Lock()
		defer p.route.s.mu.Unlock()
		old.Horizon, p.finished = src.Offset, min(p.finished, src.Offset)
	}
	return old.Done(src.Offset, hash)
}

func (p *Partition) enqueue(records inbox) {
	if p.closed || records.head == nil {
		return
	}
	p.charge(records.bytes())
	for g := records.head; g != nil; g = g.next {
		p.route.unseen += int64(len(g.data))
	}
	p.inbox.join(records)
	p.route.offer(p)
	p.reflow()
	p.route.s.wake()
}

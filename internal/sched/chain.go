package sched

import (
	"iter"
	"math/bits"
	"math/rand/v2"
	"time"
)

// chain is the unfinished records of one key that workers have looked at. It
// is in exactly one place: a call, its partition's ready heap, or neither while
// it is haunted, or parked and empty.
type chain struct {
	queue
	id    uint64
	part  *Partition
	count int
	bytes int64

	call    *Call   // the forming, running or waiting call that holds it
	taken   *Record // its last record in that call
	wait    time.Duration
	haunted bool // a call from an earlier assignment still runs for this key
	parked  *parking

	link *chain // in a table bucket
}

func (c *chain) add(r *Record) {
	set(&r.chain, c)
	c.push(r)
	c.count++
	c.bytes += r.size()
}

// first returns the offset of the chain's first unfinished record.
func (c *chain) first() int64 {
	if c.head != nil {
		return c.head.Offset
	}
	return c.parked.from
}

// table finds a partition's chains by id. Most chains last for one record, and
// a Go map made that insert and delete the largest cost of a record.
type table struct {
	buckets []*chain
	mix     uint64 // odd and random, so that chosen keys cannot crowd a bucket
	shift   int
	count   int
}

const minBuckets = 16

func (t *table) bucket(id uint64) **chain { return &t.buckets[id*t.mix>>t.shift] }

func (t *table) get(id uint64) *chain {
	c := *t.bucket(id)
	for c != nil && c.id != id {
		c = c.link
	}
	return c
}

func (t *table) insert(c *chain) {
	if t.count >= len(t.buckets) {
		t.resize(4 * len(t.buckets))
	}
	b := t.bucket(c.id)
	set(&c.link, *b)
	*b = c
	t.count++
}

func (t *table) remove(c *chain) {
	b := t.bucket(c.id)
	for *b != c {
		b = &(*b).link
	}
	*b = c.link
	if t.count--; len(t.buckets) > 1024 && t.count < len(t.buckets)/16 {
		t.resize(len(t.buckets) / 4)
	}
}

func (t *table) resize(buckets int) {
	old := *t
	*t = table{buckets: make([]*chain, buckets), mix: rand.Uint64() | 1, shift: 64 - bits.TrailingZeros(uint(buckets))}
	for c := range old.all() {
		t.insert(c)
	}
}

func (t *table) all() iter.Seq[*chain] {
	return func(yield func(*chain) bool) {
		for _, c := range t.buckets {
			for c != nil {
				next := c.link
				if !yield(c) {
					return
				}
				c = next
			}
		}
	}
}

// oldest is a [container/heap] of chains by the offset of their head.
type oldest []*chain

func (h oldest) Len() int           { return len(h) }
func (h oldest) Less(i, j int) bool { return h[i].head.Offset < h[j].head.Offset }
func (h oldest) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *oldest) Push(c any)        { *h = append(*h, c.(*chain)) }

func (h *oldest) Pop() any {
	last := len(*h) - 1
	c := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return c
}

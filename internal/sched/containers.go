package sched

import (
	"iter"
	"math/bits"
	"math/rand/v2"
	"slices"
)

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
		t.resize(2 * len(t.buckets))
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
	t.count--
	if len(t.buckets) > 1024 && t.count < len(t.buckets)/16 {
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

// minHeap has the item with the lowest key first. Package container/heap
// would allocate for each entry.
type minHeap[T any] []heapEntry[T]

type heapEntry[T any] struct {
	key  int64
	item T
}

func (h *minHeap[T]) push(key int64, item T) {
	*h = append(*h, heapEntry[T]{key, item})
	for a, i := *h, len(*h)-1; i > 0 && a[i].key < a[(i-1)/2].key; i = (i - 1) / 2 {
		a[i], a[(i-1)/2] = a[(i-1)/2], a[i]
	}
}

func (h *minHeap[T]) pop() heapEntry[T] {
	a, last := *h, len(*h)-1
	first := a[0]
	a[0], a[last] = a[last], heapEntry[T]{}
	a = a[:last]
	for i, child := 0, 1; child < last; i, child = child, 2*child+1 {
		if child+1 < last && a[child+1].key < a[child].key {
			child++
		}
		if a[i].key <= a[child].key {
			break
		}
		a[i], a[child] = a[child], a[i]
	}
	if cap(a) > 1024 && len(a) < cap(a)/4 {
		a = slices.Clone(a)
	}
	*h = a
	return first
}

func (h *minHeap[T]) remove(unwanted func(T) bool) {
	all := *h
	*h = all[:0]
	for _, e := range all {
		if !unwanted(e.item) {
			h.push(e.key, e.item)
		}
	}
	clear(all[len(*h):])
}

type chainHeap = minHeap[*chain]

// chainQueue is first in, first out.
type chainQueue []*chain

func (q *chainQueue) pop() *chain {
	c := (*q)[0]
	(*q)[0], *q = nil, (*q)[1:]
	return c
}

// forget removes a partition's chains.
func (q *chainQueue) forget(p *Partition) {
	*q = slices.DeleteFunc(*q, func(c *chain) bool { return c.part == p })
}

package sched_test

import (
	"context"
	"slices"
	"testing/synctest"

	"github.com/keyweir/keyweir/internal/checkpoint"
	"github.com/keyweir/keyweir/internal/sched"
)

// lane is one partition of the model: its log, its owner and its last commit.
type lane struct {
	brokerLog
	index    int32
	owner    *sched.Partition
	next     int64 // to fetch
	draining bool

	offset   int64
	metadata string
	whole    []byte // the copy that the commit points to, if any
}

// feed fetches for a partition that has room, and reports whether it got any.
func (m *model) feed(l *lane) bool {
	if l.owner.Full() {
		m.seen["full"]++
		return false
	}
	records, _ := l.fetch(l.next, 1+m.rng.IntN(int(m.budget/8)))
	if len(records) == 0 {
		return false
	}
	l.next = records[len(records)-1].Offset + 1
	add(l.owner, records)
	m.inspect()
	return true
}

// catchUp starts or ends a fetch for parked keys, so that other steps fall
// between the two. It reports whether there was one.
func (m *model) catchUp() bool {
	if deliver := m.delivery; deliver != nil {
		m.delivery = nil
		deliver()
		m.inspect()
		return true
	}
	p, from := m.nextSweep()
	if p == nil {
		return false
	}
	m.seen["refill"]++
	l := m.lanes[p.Index]
	records, next := l.fetch(from, 1+m.rng.IntN(int(m.budget/4)))
	if from < l.start {
		m.seen["refill below the log"]++
		records, next = nil, l.start
	}
	if next <= from {
		m.t.Fatalf("a parked key wants offset %d of a log that ends at %d", from, l.end)
	}
	if m.rng.IntN(10) == 0 { // the fetch fails
		records, next = nil, from
	}
	m.delivery = func() { refill(p, next, records) }
	return true
}

// commit stores the partition's progress, and checks what the stored form says
// of every record.
func (m *model) commit(l *lane) {
	progress := l.owner.Progress()
	if progress == nil {
		return
	}
	limit := checkpoint.MaxSize
	if m.overflow {
		limit = 36 + m.rng.IntN(40)
	}
	l.whole = nil
	if m.apart {
		l.whole, limit = checkpoint.Marshal(progress, checkpoint.Log{}), limit+40
		progress.Notes = &checkpoint.Notes{Whole: checkpoint.Pointer{Sum: 1}}
	}
	metadata, whole := checkpoint.Encode(progress, checkpoint.Log{}, limit)
	if offset := progress.Offset(); offset < l.offset && !m.truncate || progress.Horizon > l.end {
		m.t.Fatalf("after a commit at %d, with the log's end at %d, progress is %+v", l.offset, l.end, progress)
	}
	l.offset, l.metadata = progress.Offset(), metadata
	stored, _ := checkpoint.Decode(l.metadata, l.offset)
	if m.apart && m.rng.IntN(4) > 0 {
		m.seen["whole read"]++
		stored, _ = checkpoint.Unmarshal(l.whole, l.offset)
		whole = true
	} else if m.apart && !whole {
		m.seen["whole missing"]++
		l.whole = nil
	}
	if stored == nil {
		m.t.Fatalf("%+v does not decode", progress)
	}
	if !whole {
		m.seen["overflow"]++
	}
	m.seen["key entry"] += len(stored.Keys)
	for _, e := range l.entries {
		says := e.Epoch <= stored.Epoch && stored.Done(e.Offset, checkpoint.Hash(e.Key)) ||
			e.Offset < min(l.offset, l.epochEnd(stored.Epoch))
		switch {
		case !e.owed():
		case says && !e.handled:
			m.t.Fatalf("offset %d is lost: it is unfinished, and the commit is %+v", e.Offset, stored)
		case !says && e.done && whole:
			m.t.Fatalf("offset %d would be repeated: it is done, and the commit is %+v", e.Offset, stored)
		}
		e.stored = says
	}
}

// handOver drains, commits and reassigns. Now and then the drain limit passes.
func (m *model) handOver(l *lane) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	drained := make(chan int)
	go func() { drained <- l.owner.Drain(ctx) }()
	synctest.Wait()
	l.draining = true
	late := m.rng.IntN(5) == 0
	for _, c := range m.inspect() {
		if !late && slices.ContainsFunc(c.Records, func(r *sched.Record) bool { return r.Partition().Index == l.index }) {
			m.answer(c, m.rng.IntN(4) == 0)
			m.inspect()
		}
	}
	if late {
		cancel()
	}
	if cancelled := <-drained; !late && cancelled > 0 {
		m.t.Fatalf("a drain that ended in time cancelled %d calls", cancelled)
	}
	m.inspect()
	m.seen["clean handover"]++
	if m.delivery != nil {
		m.seen["handover in a sweep"]++
	}
	m.seen["parked at a handover"] += l.owner.Status().Parked
	m.commit(l)
	m.reassign(l)
}

// reassign forgets all that was not committed. Running calls live on.
func (m *model) reassign(l *lane) {
	l.owner.Close()
	l.draining = false
	m.inspect()
	if from := max(l.offset, l.start); m.truncate && from < l.end && m.rng.IntN(2) == 0 {
		m.seen["truncation"]++
		l.elect(from + m.rng.Int64N(l.end-from))
		m.write(l, m.rng.IntN(200))
	}
	m.assign(l)
}

// assign opens the partition from its commit, with the checks that a group
// member makes: the log must reach the horizon, and the checkpoint's epoch must
// reach the first offset to fetch.
func (m *model) assign(l *lane) {
	inherited, _ := checkpoint.Decode(l.metadata, l.offset)
	if l.whole != nil {
		inherited, _ = checkpoint.Unmarshal(l.whole, l.offset)
	}
	trusted := false
	if inherited != nil {
		horizon := inherited.Horizon
		reach := l.epochEnd(inherited.Epoch)
		l.owner, l.next = m.open(m.rt, l.index, l.offset, inherited)
		switch trusted = horizon <= l.end && l.next <= reach; {
		case !trusted:
			m.seen["rewind"]++
			l.owner.Close()
			l.offset, l.metadata = min(l.offset, reach), ""
		case reach < horizon:
			m.seen["replaced below the horizon"]++
		}
	}
	if !trusted {
		l.owner, l.next = m.open(m.rt, l.index, l.offset, nil)
	}
	m.seen["opened parked"] += l.owner.Status().Parked
	for _, e := range l.entries {
		e.stored = e.stored && (trusted || e.Offset < l.offset)
		e.done = e.stored
	}
}

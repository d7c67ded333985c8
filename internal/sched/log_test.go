package sched_test

import (
	"cmp"
	"math"
	"slices"

	"github.com/keyweir/keyweir/internal/sched"
)

// These keys have the same 48-bit hash.
const twinA, twinB = "324ae06c97d7", "2399fba4387e"

// entry is a record in the model, with the truth about it.
type entry struct {
	sched.Input
	previous *entry // the record that must be done before it, if any
	deleted  bool   // by compaction or retention: it may run, but need not
	handled  bool   // a call for it has succeeded, under any owner
	done     bool   // and the present owner must know so
	stored   bool   // done, as the last commit must have it
}

func (e *entry) owed() bool { return !e.deleted && !e.Marker }

// brokerLog is one partition as a broker keeps it.
type brokerLog struct {
	entries    []*entry
	start, end int64
	epochs     []int64 // the offset at which each epoch after 0 began
}

func (l *brokerLog) search(offset int64) int {
	i, _ := slices.BinarySearchFunc(l.entries, offset, func(e *entry, offset int64) int { return cmp.Compare(e.Offset, offset) })
	return i
}

// fetch returns records from an offset on, and the offset to fetch next.
func (l *brokerLog) fetch(from int64, bytes int) (records []sched.Input, next int64) {
	for _, e := range l.entries[l.search(from):] {
		if bytes <= 0 {
			return records, e.Offset
		}
		if !e.deleted {
			records, bytes = append(records, e.Input), bytes-len(e.Value)-150
		}
	}
	return records, l.end
}

// compact deletes the records below an offset whose key has a later one.
func (l *brokerLog) compact(below int64) {
	later := map[string]bool{}
	for _, e := range slices.Backward(l.entries) {
		if e.owed() {
			e.deleted = e.Offset < below && later[string(e.Key)]
			later[string(e.Key)] = true
		}
	}
}

func (l *brokerLog) trim(start int64) {
	l.start = max(l.start, start)
	for _, e := range l.entries[:l.search(start)] {
		e.deleted = true
	}
}

// elect starts a new epoch whose leader has only the records below end.
func (l *brokerLog) elect(end int64) {
	l.entries, l.end, l.epochs = l.entries[:l.search(end)], end, append(l.epochs, end)
}

// epochEnd answers a client that asks how far an epoch's records reach.
func (l *brokerLog) epochEnd(epoch int32) int64 {
	if epoch < 0 || int(epoch) == len(l.epochs) {
		return math.MaxInt64
	}
	return slices.Min(l.epochs[epoch:])
}

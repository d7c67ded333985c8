package table

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/internal/client"
	"github.com/keyweir/keyweir/internal/fetch"
	"github.com/keyweir/keyweir/internal/guard"
)

// view is one reading of the topic from its start. It is a [fetch.Owner].
type view[K comparable, V any] struct {
	table    *Table[K, V]
	topic    client.Topic
	client   *kgo.Client
	reading  context.Context // its cause is why the view was given up
	giveUp   context.CancelCauseFunc
	reader   sync.WaitGroup
	applying sync.Mutex     // held from a change until its watchers have been told
	changes  []Change[K, V] // belongs to Take

	// Guarded by Table.mu.
	values      map[K]V
	undecodable map[string]Undecodable // by the key's bytes
	next, ends  map[int32]int64
	goal        map[int32]int64 // the ends at goalAt
	goalAt      time.Time
	caughtUp    time.Time // it has all that was written by then
	contact     time.Time
}

func newView[K comparable, V any](t *Table[K, V], topic client.Topic) *view[K, V] {
	v := &view[K, V]{
		table: t, topic: topic,
		values: map[K]V{}, undecodable: map[string]Undecodable{}, next: map[int32]int64{}, ends: map[int32]int64{},
	}
	v.reading, v.giveUp = context.WithCancelCause(t.life)
	return v
}

func (v *view[K, V]) close() {
	v.giveUp(ErrClosed)
	v.reader.Wait()
	v.client.Close()
}

func (v *view[K, V]) reached(offsets map[int32]int64) bool {
	for partition, offset := range offsets {
		if v.next[partition] < offset {
			return false
		}
	}
	return offsets != nil
}

func (*view[K, V]) BeforePoll(context.Context) error  { return nil }
func (*view[K, V]) Refuses(fetch.Partition) bool      { return false }
func (*view[K, V]) ToPause() map[fetch.Partition]bool { return nil }

func (v *view[K, V]) Failed(p fetch.Partition, err error) {
	switch {
	case v.reading.Err() != nil:
	case errors.As(err, new(*kgo.ErrDataLoss)):
		v.giveUp(errors.New("the log was truncated"))
	default:
		t := v.table
		t.complaint.Do(func() { t.log.Error("cannot fetch", "partition", p.Index, "error", client.TopicError(p.Topic, err)) })
	}
}

// Take decodes records without the lock, and then applies them together.
func (v *view[K, V]) Take(p fetch.Partition, _ [16]byte, fetched kgo.FetchPartition) (full bool) {
	t, changes := v.table, v.changes[:0]
	var verdicts map[string]*Undecodable // nil for a key that is mended; only this goroutine changes v.undecodable
	for _, r := range fetched.Records {
		if r.Attrs.IsControl() {
			continue
		}
		change, keyed, err := v.decodeWhenAvailable(r)
		switch {
		case v.reading.Err() != nil:
			return false
		case errors.Is(err, keyweir.ErrSkip):
			continue
		case keyed:
			changes = append(changes, change)
		}
		if err == nil && verdicts == nil && len(v.undecodable) == 0 {
			continue
		}
		if verdicts == nil {
			verdicts = map[string]*Undecodable{}
		}
		if verdicts[string(r.Key)] = nil; err != nil && r.Value != nil { // a tombstone mends a key of any shape
			verdicts[string(r.Key)] = &Undecodable{Partition: p.Index, Offset: r.Offset, Err: err}
		}
	}

	v.applying.Lock()
	defer v.applying.Unlock()
	t.mu.Lock()
	first, next := fetched.Records[0].Offset, v.next[p.Index]
	if next > 0 && (first < next || first > next && fetched.LogStartOffset > next) {
		v.giveUp(errors.New("records that it had not read were deleted, or the log was truncated"))
	}
	v.apply(changes, verdicts)
	v.next[p.Index] = fetched.Records[len(fetched.Records)-1].Offset + 1
	v.ends[p.Index] = max(v.ends[p.Index], fetched.LastStableOffset)
	inUse := t.view == v
	t.announceMove()
	t.mu.Unlock()

	if inUse {
		t.logUndecodable(verdicts)
		t.tell(changes)
	}
	clear(changes)
	v.changes = changes
	for _, r := range fetched.Records {
		r.Recycle()
	}
	return false
}

func (v *view[K, V]) apply(changes []Change[K, V], verdicts map[string]*Undecodable) {
	for _, c := range changes {
		if c.Deleted {
			delete(v.values, c.Key)
		} else {
			v.values[c.Key] = c.Value
		}
	}
	for key, bad := range verdicts {
		if bad == nil {
			delete(v.undecodable, key)
		} else {
			v.undecodable[key] = *bad
		}
	}
}

// decodeWhenAvailable waits out a codec's outage, since later records must not pass this one.
func (v *view[K, V]) decodeWhenAvailable(r *kgo.Record) (change Change[K, V], keyed bool, err error) {
	for wait := 50 * time.Millisecond; ; wait = min(2*wait, 5*time.Second) {
		if change, keyed, err = v.decode(r); !errors.Is(err, keyweir.ErrUnavailable) {
			return change, keyed, err
		}
		v.table.complaint.Do(func() { v.table.log.Warn("the table's codec is unavailable; trying again", "error", err) })
		select {
		case <-time.After(wait):
		case <-v.reading.Done():
			return change, false, err
		}
	}
}

// decode reports whether it has found the key, which it can have despite an error.
func (v *view[K, V]) decode(r *kgo.Record) (change Change[K, V], keyed bool, err error) {
	defer guard.Recover(&err)
	topic := &v.table.topic
	change.Deleted = true
	key, keyErr := topic.Entity().Decode(r.Key)
	change.Key, keyed = key, keyErr == nil
	if r.Value == nil {
		return change, keyed, keyErr
	}
	// A value may keep its bytes, which would otherwise keep the whole fetch in memory.
	value, err := topic.Codec().Decode(v.reading, bytes.Clone(r.Value), r.Headers)
	switch {
	case err != nil && !errors.Is(keyErr, keyweir.ErrUnavailable):
		return change, keyed, err
	case keyErr != nil:
		return change, false, keyErr
	}
	change.Value, change.Deleted = value, false
	return change, true, nil
}

func (t *Table[K, V]) logUndecodable(verdicts map[string]*Undecodable) {
	for _, bad := range verdicts {
		if bad != nil {
			t.log.Error("a record cannot be decoded, so its key has no value in the table", "partition", bad.Partition, "offset", bad.Offset)
			return // Status lists the others
		}
	}
}

func (t *Table[K, V]) tell(changes []Change[K, V]) {
	t.mu.RLock()
	watchers := slices.Collect(maps.Keys(t.watchers))
	t.mu.RUnlock()
	for _, w := range watchers {
		for _, change := range changes {
			w.fn(change)
		}
	}
}

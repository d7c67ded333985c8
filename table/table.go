// Package table keeps a compacted topic as a map on every instance of a service.
// It joins no group and commits nothing, so each instance has the whole topic.
//
//	prices, err := table.Open(ctx, cluster, Prices)
//	if err != nil {
//		return err
//	}
//	defer prices.Close()
//	price, ok := prices.Get(sku)
//
// A table outlasts broker outages, during which it keeps its last values.
// [Table.Status] says how far behind it is.
package table

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"maps"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/internal/client"
)

// Table is the latest value of each of a topic's keys. It is safe for concurrent use.
type Table[K comparable, V any] struct {
	topic     keyweir.Topic[K, V]
	cluster   keyweir.Cluster
	log       *slog.Logger
	complaint rate.Sometimes
	life      context.Context
	stop      context.CancelFunc
	following sync.WaitGroup

	mu       sync.RWMutex  // guards the fields below, and those of each view
	view     *view[K, V]   // nil until the first has caught up
	moved    chan struct{} // closed and replaced when a view has read more
	watchers map[*watcher[K, V]]bool
}

// Change is a key's new value, or its removal.
type Change[K comparable, V any] struct {
	Key     K
	Value   V
	Deleted bool // by a tombstone, or because the key's latest record is undecodable
}

type watcher[K comparable, V any] struct{ fn func(Change[K, V]) }

// Undecodable is a key's latest record, if that cannot be read. The table has no
// value for such a key, since an older one would be stale.
type Undecodable struct {
	Partition int32
	Offset    int64
	Err       error // may quote the record
}

// Error names the record, and does not quote it.
func (u Undecodable) Error() string {
	return fmt.Sprintf("the record at partition %d offset %d cannot be decoded", u.Partition, u.Offset)
}

// Unwrap returns Err.
func (u Undecodable) Unwrap() error { return u.Err }

// Option is a setting of [Open].
type Option struct{ allowUndecodable bool }

// AllowUndecodable lets Open succeed although some keys' latest records cannot be read.
func AllowUndecodable() Option { return Option{allowUndecodable: true} }

// ErrClosed is the error of a wait that [Table.Close] has ended.
var ErrClosed = errors.New("table: closed")

// Open reads the topic, and returns once the table has every record that was committed
// before the call. The table then follows the topic until [Table.Close], even if ctx ends.
//
// If any key's latest record cannot be decoded, Open fails with an [Undecodable]. Such
// records that arrive later are logged, and listed by [Table.Status].
func Open[K comparable, V any](ctx context.Context, cluster keyweir.Cluster, topic keyweir.Topic[K, V], opts ...Option) (*Table[K, V], error) {
	t := &Table[K, V]{
		topic: topic, cluster: cluster, log: client.Logger(cluster).With("table", topic.Name()),
		complaint: rate.Sometimes{Interval: 15 * time.Second}, moved: make(chan struct{}), watchers: map[*watcher[K, V]]bool{},
	}
	t.life, t.stop = context.WithCancel(context.WithoutCancel(ctx))
	err := t.open(ctx)
	if bad := t.Status().Undecodable; err == nil && len(bad) > 0 && (len(opts) == 0 || !opts[len(opts)-1].allowUndecodable) {
		err = fmt.Errorf("%w: overwrite or delete its key, or use table.AllowUndecodable", bad[0])
	}
	if err != nil {
		t.Close()
		return nil, fmt.Errorf("table: topic %q: %w", topic.Name(), err)
	}
	return t, nil
}

// Get returns a key's value. Callers share it, so they must not change what it points to.
func (t *Table[K, V]) Get(id K) (value V, ok bool) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	value, ok = t.view.values[id]
	return value, ok
}

// All iterates over a copy of the table as it is when the loop starts.
func (t *Table[K, V]) All() iter.Seq2[K, V] {
	return func(yield func(K, V) bool) {
		t.mu.RLock()
		values := maps.Clone(t.view.values)
		t.mu.RUnlock()
		maps.All(values)(yield)
	}
}

// OnChange calls fn for each later change, one at a time and in each key's order,
// once Get shows it. The table reads no further meanwhile. To miss nothing, call
// OnChange before All. A change that is already being announced can still reach fn after stop.
func (t *Table[K, V]) OnChange(fn func(Change[K, V])) (stop func()) {
	w := &watcher[K, V]{fn}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.watchers[w] = true
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		delete(t.watchers, w)
	}
}

// WaitFor returns once the table has read the record at this offset, as
// producer.Delivery.Position gives it. That is how a service sees its own write.
func (t *Table[K, V]) WaitFor(ctx context.Context, partition int32, offset int64) error {
	return t.await(ctx, func() bool { return t.view.next[partition] > offset })
}

// await calls holds with the lock held.
func (t *Table[K, V]) await(ctx context.Context, holds func() bool) error {
	for {
		t.mu.RLock()
		done, moved := holds(), t.moved
		t.mu.RUnlock()
		if done {
			return nil
		}
		select {
		case <-moved:
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-t.life.Done():
			return ErrClosed
		}
	}
}

// Status is a view of a table.
type Status struct {
	Keys int
	// Lag is the offsets that the table has yet to read, as of LastContact.
	Lag int64
	// LastContact is when every partition's leader last answered, which they are
	// asked to every few seconds.
	LastContact time.Time
	// Undecodable lists up to 100 of the keys that have no value for that reason.
	Undecodable []Undecodable
}

// Status returns the table's state.
func (t *Table[K, V]) Status() (s Status) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	v := t.view
	if v == nil {
		return s
	}
	s.Keys, s.LastContact = len(v.values), v.contact
	for partition, end := range v.ends {
		s.Lag += max(0, end-v.next[partition])
	}
	for _, bad := range v.undecodable {
		if s.Undecodable = append(s.Undecodable, bad); len(s.Undecodable) == 100 {
			break
		}
	}
	return s
}

// Close stops following the topic. Get and All keep the last values.
func (t *Table[K, V]) Close() {
	t.stop()
	t.following.Wait()
}

package output

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir/internal/outgoing"
)

// A transaction takes all the outputs so far, and has only seconds. Over a slow link
// or under a quota, one that has run out of time would do so for ever. So the
// outputs that may gather follow what transactions have been seen to carry.

const (
	longestStall                      = 20 * time.Second
	leastRoom                         = 64 << 10
	quickTransaction, slowTransaction = time.Second, 2500 * time.Millisecond
)

// ErrTooMany matches the error of a transaction whose outputs should be given up,
// and made again within [Transactions.Room].
var ErrTooMany = errors.New("the outputs were too many for one transaction")

// Size returns about how much memory the records take.
func Size(records []*kgo.Record) (bytes int64) {
	const perRecord = 256
	for _, r := range records {
		bytes += perRecord + int64(outgoing.Size(r))
	}
	return bytes
}

// Room returns the [Size] of outputs from which no more calls should start.
func (t *Transactions) Room() int64 {
	if room := t.room.Load(); room > 0 {
		return room
	}
	return math.MaxInt64
}

// staysLate follows each write, and reports whether they have all run out of time for longer than
// a broker stalls. Giving up outputs has their calls run again, so one late write is not reason enough.
func (t *Transactions) staysLate(began time.Time, err error) bool {
	if !errors.Is(err, context.DeadlineExceeded) {
		t.lateSince = time.Time{}
		return false
	}
	if t.lateSince.IsZero() {
		t.lateSince = began
	}
	return time.Since(t.lateSince) > longestStall
}

// lowerRoom makes the room a part of what the records take, and reports whether that has changed it.
func (t *Transactions) lowerRoom(records []*kgo.Record, part int64) bool {
	size, before := Size(records), t.Room()
	if size <= leastRoom {
		return false
	}
	t.room.Store(max(leastRoom, min(size, before)/part))
	return t.Room() < before
}

// adaptRoom follows a transaction that was committed.
func (t *Transactions) adaptRoom(records []*kgo.Record, took time.Duration) {
	switch room := t.room.Load(); {
	case took > slowTransaction:
		t.lowerRoom(records, 2)
	case took < quickTransaction && room > 0:
		t.room.Store(max(room, 2*Size(records)))
	}
}

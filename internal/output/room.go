package output

import (
	"context"
	"errors"
	"math"
	"time"
)

// A transaction takes all the outputs so far, and has only seconds. Over a slow link
// or under a quota, one that has run out of time would do so for ever. So the
// outputs that may gather follow what transactions have been seen to carry.

const (
	longestStall          = 20 * time.Second
	leastRoom             = 64 << 10
	quickWrite, slowWrite = time.Second, 2500 * time.Millisecond
)

// ErrTooMany matches the error of a transaction whose outputs should be given up,
// and made again within [Transactions.Room].
var ErrTooMany = errors.New("the outputs were too many for one transaction")

// Room returns the [Records.Size] of outputs from which no more calls should start.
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

// lowerRoom makes the room a part of what the outputs take, and reports whether that has changed it.
func (t *Transactions) lowerRoom(outputs []*Records, part int64) bool {
	size, before := totalSize(outputs), t.Room()
	if size <= leastRoom {
		return false
	}
	t.room.Store(max(leastRoom, min(size, before)/part))
	return t.Room() < before
}

// adaptRoom follows a transaction that was committed, with the time of its write and of its other
// three requests. Those show how long brokers take to answer anything. Fewer outputs would not shorten
// that, and would only leave each slow transaction with less to carry, so it is not held against them.
func (t *Transactions) adaptRoom(outputs []*Records, write, rest time.Duration) {
	switch room, forSize := t.room.Load(), write-rest/2; {
	case forSize > slowWrite:
		t.lowerRoom(outputs, 2)
	case forSize < quickWrite && room > 0:
		t.room.Store(max(room, 4*totalSize(outputs))) // a transaction starts when half of the room is taken
	}
}

// Package measure checks and times the examples from what their handlers saw,
// without asking keyweir.
package measure

import (
	"context"
	"fmt"
	"sync"
	"time"
)

// Ledger compares the records that were handled with those that were sent. It
// is safe for concurrent use, and its zero value is ready.
type Ledger struct {
	mu     sync.Mutex // guards the fields below
	keys   map[string]*history
	counts Counts
}

type history struct {
	handled []bool // by sequence number
	highest int
}

// Counts is a ledger's verdict.
type Counts struct {
	Sent       int
	Lost       int // sent, and not handled so far
	Repeated   int
	OutOfOrder int // first handled after a later record of their key
}

// Sent notes a key's next record, and returns its sequence number, from 0.
func (l *Ledger) Sent(key string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.keys == nil {
		l.keys = map[string]*history{}
	}
	h := l.keys[key]
	if h == nil {
		h = new(history)
		l.keys[key] = h
	}
	h.handled = append(h.handled, false)
	l.counts.Sent++
	l.counts.Lost++
	return len(h.handled) - 1
}

// Handled notes that a handler has finished a record that Sent numbered.
func (l *Ledger) Handled(key string, seq int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	h := l.keys[key]
	if h.handled[seq] {
		l.counts.Repeated++
		return
	}
	if seq < h.highest {
		l.counts.OutOfOrder++
	}
	h.handled[seq], h.highest = true, max(h.highest, seq)
	l.counts.Lost--
}

// Counts returns the verdict so far.
func (l *Ledger) Counts() Counts {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.counts
}

// Wait returns once every record has been handled, or none has for 20 s, which
// leaves the rest counted as lost.
func (l *Ledger) Wait(ctx context.Context) error {
	var last Counts
	for progressed := time.Now(); time.Since(progressed) < 20*time.Second; {
		if now := l.Counts(); now.Lost == 0 {
			break
		} else if now.Lost != last.Lost {
			last, progressed = now, time.Now()
		}
		select {
		case <-time.After(10 * time.Millisecond):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

func (c Counts) String() string {
	return fmt.Sprintf("%d lost, %d repeated, %d out of order", c.Lost, c.Repeated, c.OutOfOrder)
}

// Check fails if a record was lost or out of order.
func (c Counts) Check() error {
	if c.Lost > 0 || c.OutOfOrder > 0 {
		return fmt.Errorf("check failed: of %d records, %v", c.Sent, c)
	}
	return nil
}

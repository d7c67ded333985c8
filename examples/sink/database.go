package main

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/keyweir/keyweir/examples/internal/demo"
)

var (
	errDown       = errors.New("connection refused")
	errConstraint = errors.New("a row violates CHECK (balance >= 0)")
)

// change is an upsert or a delete.
type change struct {
	id       AccountID
	balance  int
	delete   bool
	position int64 // in the log, to check the order
}

// database stands in for one SQL table, and counts what is done to it.
type database struct {
	mu        sync.Mutex // guards the fields below
	rows      map[AccountID]int
	positions map[AccountID]int64
	downUntil time.Time
	tally     tally
}

type tally struct {
	commits, changes, deletes int
	rollbacks, refusals       int // for the constraint, and for the outage
	stale                     int // changes that were repeated or out of order
}

func newDatabase() *database {
	return &database{rows: map[AccountID]int{}, positions: map[AccountID]int64{}}
}

// apply makes all of the changes or none.
func (db *database) apply(ctx context.Context, changes []change) error {
	if err := demo.Sleep(ctx, 5*time.Millisecond); err != nil {
		return err
	}
	db.mu.Lock()
	defer db.mu.Unlock()
	if time.Now().Before(db.downUntil) {
		db.tally.refusals++
		return errDown
	}
	if slices.ContainsFunc(changes, func(c change) bool { return c.balance < 0 }) {
		db.tally.rollbacks++
		return errConstraint
	}
	for _, c := range changes {
		if last, ok := db.positions[c.id]; ok && c.position <= last {
			db.tally.stale++
		}
		db.positions[c.id], db.rows[c.id] = c.position, c.balance
		if c.delete {
			delete(db.rows, c.id)
			db.tally.deletes++
		}
	}
	db.tally.commits++
	db.tally.changes += len(changes)
	return nil
}

func (db *database) goDown(d time.Duration) {
	db.mu.Lock()
	defer db.mu.Unlock()
	db.downUntil = time.Now().Add(d)
}

func (db *database) counts() tally {
	db.mu.Lock()
	defer db.mu.Unlock()
	return db.tally
}

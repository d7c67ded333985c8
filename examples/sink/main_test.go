package main

import (
	"strings"
	"testing"
	"time"

	"github.com/keyweir/keyweir/examples/internal/demotest"
	"github.com/keyweir/keyweir/keyweirtest"
)

func TestTheTableMatchesItsSourceAndOnlyThePoisonIsLeftOut(t *testing.T) {
	out := demotest.Run(t, feed{changes: 2000, accounts: 50, over: 500 * time.Millisecond, outage: 200 * time.Millisecond}.sink)
	if !strings.Contains(out, "equal to the source: true") || strings.Count(out, "Dead letter:") != 1 {
		t.Error("want an equal table and one dead letter")
	}
}

func TestTheHandlerTellsABadRowFromAnOutage(t *testing.T) {
	db := newDatabase()
	expect := func(record keyweirtest.Record, want keyweirtest.Outcome, rows int) {
		t.Helper()
		if got := keyweirtest.Call(t, writeTo(db, Accounts), record); got.Outcome != want || len(db.rows) != rows {
			t.Errorf("got %v and %d rows, want %s and %d", got, len(db.rows), want, rows)
		}
	}
	good := keyweirtest.RecordOf(Accounts, Account{ID: 1, Balance: 10})
	expect(good, keyweirtest.Done, 1)
	expect(keyweirtest.RecordOf(Accounts, poison), keyweirtest.Permanent, 1)
	expect(keyweirtest.Tombstone(Accounts, 1), keyweirtest.Done, 0)
	db.goDown(time.Hour)
	expect(good, keyweirtest.Unavailable, 0)
}

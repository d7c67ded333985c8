package main

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/keyweir/keyweir/examples/internal/demo"
	"github.com/keyweir/keyweir/producer"
)

// feed is a stream of changes to a table of accounts.
type feed struct {
	changes, accounts int
	over              time.Duration
	outage            time.Duration
}

// poison is the row that the database refuses.
var poison = Account{ID: 7, Balance: -1}

// play sends the changes, takes the database down on the way, and returns the
// table that it should end up with.
func (f feed) play(ctx context.Context, accounts *producer.Sender[AccountID, Account], db *database) (map[AccountID]int, error) {
	source, random := map[AccountID]int{}, rand.New(rand.NewPCG(1, 1))
	err := demo.Pace(ctx, f.changes, f.over/time.Duration(f.changes), func(i int) {
		if i == f.changes*2/5 {
			db.goDown(f.outage)
		}
		id := AccountID(random.IntN(f.accounts))
		switch {
		case i == f.changes/6:
			accounts.SendAsync(ctx, poison)
		case i%100 == 99:
			accounts.DeleteAsync(ctx, id)
			delete(source, id)
		default:
			source[id] = random.IntN(1_000_000)
			accounts.SendAsync(ctx, Account{ID: id, Balance: source[id]})
		}
	})
	return source, err
}

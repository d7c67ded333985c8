package engine

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
)

func TestLoanContextEndsWithItsCauseHoweverItIsWatched(t *testing.T) {
	errWhy := errors.New("why")
	for _, by := range []string{"parent", "loan", "call"} {
		for _, how := range []string{"not at all", "by its channel", "by a child"} {
			t.Run(fmt.Sprintf("%s/%s", by, how), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					parent, endParent := context.WithCancelCause(context.WithValue(t.Context(), recordKey{}, 7))
					defer endParent(nil)
					loan, endLoan := context.WithCancelCause(t.Context())
					defer endLoan(nil)
					c := newLoanContext(parent)
					c.loans = append(c.loans, t.Context(), loan)
					defer c.end()

					var ctx context.Context = c
					switch how {
					case "by its channel":
						_ = c.Done()
					case "by a child":
						child, cancel := context.WithCancel(c)
						defer cancel()
						ctx = child
					}
					if ctx.Err() != nil || context.Cause(ctx) != nil {
						t.Fatalf("it has ended early, with %v", context.Cause(ctx))
					}
					want := errWhy
					switch by {
					case "parent":
						endParent(errWhy)
					case "loan":
						endLoan(errWhy)
					default:
						c.end()
						want = context.Canceled
					}
					synctest.Wait()
					if cause := context.Cause(ctx); !errors.Is(cause, want) || !errors.Is(ctx.Err(), context.Canceled) {
						t.Errorf("it has the error %v and the cause %v, want %v", ctx.Err(), cause, want)
					}
					if <-ctx.Done(); ctx.Value(recordKey{}) != 7 {
						t.Error("it has lost its parent's values")
					}
				})
			})
		}
	}
}

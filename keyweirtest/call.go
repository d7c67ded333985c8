package keyweirtest

import (
	"context"
	"errors"
	"testing"

	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/internal/probe"
)

// Outcome is what a consumer does with a record after a call.
type Outcome string

// The outcomes.
const (
	Done        Outcome = "done"        // the handler succeeded
	Retry       Outcome = "retry"       // it failed or panicked, which spends an attempt
	Permanent   Outcome = "permanent"   // it gave up, and the record is a dead letter
	Unavailable Outcome = "unavailable" // a dependency is down, and no attempt is spent
	Skipped     Outcome = "skipped"     // the codec passed over it, and the handler did not run
	Undecodable Outcome = "undecodable" // it is a dead letter, and the handler did not run
)

// Result is the result of [Call].
type Result struct {
	Outcome Outcome
	// Err is the handler's or the codec's error, and nil for Done and Skipped.
	// With [errors.As], a [consumer.RetryAfterError] gives the wait asked for.
	Err error
}

// Call runs the handler once on the record, with no broker, through a consumer's
// own decoding and judging. The message is at partition 0 and offset 0, on its
// first attempt. A batch handler gets a batch of one. The handler's own timeout
// applies, and its rate limit does not.
func Call(t testing.TB, handler consumer.Handler, record Record) Result {
	t.Helper()
	wire, err := record.wire()
	if err != nil {
		t.Fatalf("keyweirtest: %v", err)
	}
	ctx, cancel := context.WithTimeoutCause(t.Context(), patience, errPatience)
	defer cancel()
	v, err := probe.Run(ctx, handler, wire)
	if err != nil {
		t.Fatalf("keyweirtest: %v", err)
	}
	result := Result{Outcome: Unavailable, Err: v.Err}
	switch {
	case v.Dead && errors.Is(v.Err, consumer.ErrUndecodable):
		result.Outcome = Undecodable
	case v.Dead:
		result.Outcome = Permanent
	case v.Skipped:
		result.Outcome = Skipped
	case v.Done:
		result.Outcome = Done
	case v.Retried:
		result.Outcome = Retry
	}
	return result
}

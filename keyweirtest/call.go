package keyweirtest

import (
	"cmp"
	"context"
	"errors"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/internal/engine"
	"github.com/keyweir/keyweir/internal/sched"
)

// Outcome is what a consumer does with a record after a call.
type Outcome string

// The outcomes.
const (
	Done        Outcome = "done"        // the handler succeeded
	Retry       Outcome = "retry"       // it failed or panicked, which spends an attempt
	Permanent   Outcome = "permanent"   // it gave up, and the record is a dead letter
	Unavailable Outcome = "unavailable" // a dependency is down, and no attempt is spent
	Deferred    Outcome = "deferred"    // it said "not yet", which spends no attempt
	Skipped     Outcome = "skipped"     // the codec passed over it, and the handler did not run
	Undecodable Outcome = "undecodable" // it is a dead letter, and the handler did not run
)

// Result is the result of [Call].
type Result struct {
	Outcome Outcome
	// Err is the handler's or the codec's error, and nil for Done, Deferred and Skipped.
	// With [errors.As], a [consumer.RetryAfterError] gives the wait asked for.
	Err error
	// Wait is the time given to [consumer.Defer].
	Wait time.Duration

	emitted sched.Output // see [Emitted]
}

// Emitted returns what a call that succeeded has emitted for one topic, in order.
func Emitted[K, V any](t testing.TB, result Result, topic keyweir.Topic[K, V]) []consumer.Message[K, V] {
	t.Helper()
	var records []*kgo.Record
	for _, r := range engine.Records(result.emitted).Unpack() {
		if r.Topic == topic.Name() {
			records = append(records, &r)
		}
	}
	messages, err := decode(t.Context(), topic, records)
	if err != nil {
		t.Fatalf("keyweirtest: %v", err)
	}
	return messages
}

// CallOption is a setting of [Call].
type CallOption struct {
	ctx     context.Context
	attempt int
}

// WithContext gives the handler ctx's values, as Run's context does. Default: the test's.
func WithContext(ctx context.Context) CallOption { return CallOption{ctx: ctx} }

// WithAttempt sets the message's Attempt.
func WithAttempt(n int) CallOption { return CallOption{attempt: max(n, 1)} }

// Call runs the handler once on the record, with no broker, through a consumer's
// own decoding and judging. The message is at partition 0 and offset 0, on its
// first attempt unless an option says otherwise. A batch handler gets a batch of one. The handler's own timeout
// applies, and its rate limit does not.
func Call(t testing.TB, handler consumer.Handler, record Record, opts ...CallOption) Result {
	t.Helper()
	settings := CallOption{ctx: t.Context(), attempt: 1}
	for _, opt := range opts {
		settings = CallOption{cmp.Or(opt.ctx, settings.ctx), cmp.Or(opt.attempt, settings.attempt)}
	}
	wire, err := record.wire()
	if err != nil {
		t.Fatalf("keyweirtest: %v", err)
	}
	ctx, cancel := context.WithTimeoutCause(settings.ctx, patience, errPatience)
	defer cancel()
	result, err := engine.Try(ctx, engine.Handler(handler).Spec(), wire, settings.attempt)
	if err != nil {
		t.Fatalf("keyweirtest: %v", err)
	}
	cause := engine.Plain(result.Err)
	switch {
	case errors.Is(cause, engine.ErrSkipped):
		return Result{Outcome: Skipped}
	case result.Action == sched.Done:
		return Result{Outcome: Done, emitted: result.Output}
	case result.Action == sched.Defer:
		return Result{Outcome: Deferred, Wait: result.Wait}
	case result.Action == sched.Retry && int(result.Tries.Failed) < settings.attempt:
		return Result{Outcome: Unavailable, Err: cause}
	case result.Action == sched.Retry:
		return Result{Outcome: Retry, Err: cause}
	case errors.Is(cause, consumer.ErrUndecodable):
		return Result{Outcome: Undecodable, Err: cause}
	}
	return Result{Outcome: Permanent, Err: cause}
}

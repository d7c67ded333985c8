package consumer

import (
	"context"
	"slices"

	"github.com/keyweir/keyweir/internal/engine"
	"github.com/keyweir/keyweir/internal/sched"
)

// Middleware surrounds a handler's call. It gets the call's records undecoded: one,
// or a batch's. It may change the context that it passes to next, and what it
// returns is the call's result, so nil marks the records done.
type Middleware func(ctx context.Context, records []Message[[]byte, []byte], next func(context.Context) error) error

// chain returns nil if there is no middleware.
func chain(middleware []Middleware) engine.Around {
	if len(middleware) == 0 {
		return nil
	}
	middleware = slices.Clone(middleware)
	return func(ctx context.Context, records []*sched.Record, call func(context.Context) error) error {
		raw := make([]Message[[]byte, []byte], len(records))
		for i, r := range records {
			raw[i] = message[[]byte, []byte](r, engine.Headers(r))
			raw[i].Key, raw[i].Value = r.Key(), r.Value()
		}
		for _, around := range slices.Backward(middleware) {
			next := call
			call = func(ctx context.Context) error { return around(ctx, raw, next) }
		}
		return call(ctx)
	}
}

// callAround is apart from its callers so that, without middleware, no message moves to the heap.
func callAround[M any](ctx context.Context, around engine.Around, records []*sched.Record, fn func(context.Context, M) error, m M) error {
	return around(ctx, records, func(ctx context.Context) error { return fn(ctx, m) })
}

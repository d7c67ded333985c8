package consumer

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/keyweir/keyweir/internal/sched"
)

// route runs one handler's calls for the scheduler.
type route struct {
	Handler
	c     *Consumer
	sched *sched.Route
	log   *slog.Logger

	// Failures can come by the thousand. Each kind has its own allowance of
	// log lines, so that the common ones cannot drown out the grave.
	retryLog, deadLog, heldLog *rate.Limiter
	outageLog                  rate.Sometimes

	retries, deadLetters, dropped atomic.Int64
	keysChecked                   atomic.Int32
	wrongKey                      atomic.Bool
}

func (c *Consumer) newRoute(h Handler) *route {
	h.timeout = cmp.Or(h.timeout, c.cfg.CallTimeout)
	rt := &route{
		Handler: h, c: c, log: c.log.With("topic", h.topic),
		retryLog: rate.NewLimiter(1, 20), deadLog: rate.NewLimiter(1, 20), heldLog: rate.NewLimiter(1, 20),
		outageLog: rate.Sometimes{Interval: 30 * time.Second},
	}
	rt.sched = c.sched.Route(sched.RouteConfig{
		Topic: h.topic, Ordering: orderings[c.cfg.Ordering], Run: rt.run,
		Concurrency: h.concurrency, Limiter: h.limiter, Probes: c.cfg.Retry.waits(maxProbeWait),
		MaxRecords: h.batch.MaxRecords, MaxBytes: h.batch.MaxBytes, MaxWait: h.batch.MaxWait,
	})
	return rt
}

// checksKeyOf picks the first records and then a sample, since deriving a key
// costs about as much as the rest of a record's handling.
func (rt *route) checksKeyOf(r *sched.Record) bool {
	const first, every = 1000, 61
	return !rt.wrongKey.Load() && (r.Offset%every == 0 || rt.keysChecked.Load() < first && rt.keysChecked.Add(1) > 0)
}

var errGoexit = errors.New("the handler called runtime.Goexit, as testing's Fatal does")

func (rt *route) run(call *sched.Call) {
	if group := rt.c.group; group != nil && !group.Live() {
		call.RetryTogether(100*time.Millisecond, false)
		return
	}
	if rt.one == nil {
		rt.runBatch(call)
		return
	}
	r := call.Records[0]
	if r.State != nil && !rt.admit(call, r) {
		return
	}
	scope := rt.begin(call)
	err := errGoexit
	defer func() { rt.judge(call, call.Records, scope.end(err)) }()
	err = rt.one(scope.ctx, rt, r)
}

// runBatch leaves out the records that must not reach the handler, and with
// each one that stays unfinished, the rest of its key.
func (rt *route) runBatch(call *sched.Call) {
	scope := rt.begin(call)
	batch := rt.newBatch(len(call.Records))
	given := make([]*sched.Record, 0, len(call.Records))
	var err error
	defer func() { rt.judge(call, given, scope.end(err)) }()

	var blocked, inBatch map[any]bool
	for _, r := range call.Records {
		if blocked != nil && blocked[r.Chain()] {
			continue
		}
		var refusal error
		if r.State == nil || !settled(r) {
			if refusal = batch.add(scope.ctx, rt, r); refusal == nil {
				if given = append(given, r); inBatch != nil {
					inBatch[r.Chain()] = true
				}
				continue
			}
		}
		if errors.Is(refusal, ErrUnavailable) || refusal != nil && scope.ctx.Err() != nil {
			given, err = append(given, r), refusal
			return
		}
		if blocked == nil {
			blocked, inBatch = map[any]bool{}, map[any]bool{}
			for _, earlier := range given {
				inBatch[earlier.Chain()] = true
			}
		}
		switch {
		case errors.Is(refusal, errSkipped):
			rt.done(r)
		case inBatch[r.Chain()]: // its turn comes after the key's earlier records
		case refusal != nil:
			r.RetryAfter(rt.blame(call, r, refusal))
		default:
			rt.admit(call, r)
		}
		blocked[r.Chain()] = !r.Done
	}
	if len(given) > 0 {
		err = errGoexit
		err = batch.run(scope.ctx)
	}
}

// scope is the context of one call to a handler.
type scope struct {
	ctx     context.Context
	release func() // nil if ctx is the call's own
}

func (rt *route) begin(call *sched.Call) scope {
	if rt.timeout == 0 && rt.c.queue == nil {
		return scope{ctx: call.Context}
	}
	ctx, cancel := context.WithCancelCause(call.Context)
	var stops []func() bool
	if rt.timeout > 0 {
		var stop context.CancelFunc
		ctx, stop = context.WithTimeoutCause(ctx, rt.timeout, ErrCallTimeout)
		stops = append(stops, func() bool { stop(); return true })
	}
	for _, r := range call.Records {
		if d := deliveryOf(r); d != nil && !settled(r) {
			stops = append(stops, context.AfterFunc(d.Context(), func() {
				// A record that was accepted on the way, as a skipped one is, ends nothing.
				if cause := context.Cause(d.Context()); !errors.Is(cause, context.Canceled) {
					cancel(cause)
				}
			}))
		}
	}
	return scope{ctx, func() {
		for _, stop := range stops {
			stop()
		}
		cancel(nil)
	}}
}

// errCutShort is the result of a call that was cancelled through no fault of
// its records.
var errCutShort = errors.New("the call was cancelled")

// end returns the call's result. Success after a cancellation is no success,
// because a handler that was told to stop may have left work undone.
func (s scope) end(err error) error {
	if s.release != nil {
		defer s.release()
	}
	if s.ctx.Err() == nil {
		return err
	}
	_, partly := errors.AsType[BatchErrors](err)
	switch {
	case !errors.Is(context.Cause(s.ctx), ErrCallTimeout):
		return errCutShort
	case err == nil || partly || errors.Is(err, errSkipped):
		return ErrCallTimeout
	case errors.Is(err, ErrCallTimeout):
		return err
	}
	return mark(ErrCallTimeout, err)
}

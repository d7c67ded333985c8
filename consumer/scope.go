package consumer

import (
	"context"
	"errors"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/keyweir/keyweir/internal/sched"
)

// scope is one call to a handler: its context, its span and its timing.
type scope struct {
	ctx    context.Context
	limits *limits    // nil if ctx has no cancellation of its own
	span   trace.Span // nil if tracing is off
	began  time.Time  // zero if metrics are off
}

func (rt *route) begin(call *sched.Call) scope {
	s := scope{ctx: call.Context}
	if rt.timeout > 0 || rt.c.queue != nil {
		s.ctx, s.limits = rt.limit(call)
	}
	rt.observe(&s, call.Records)
	return s
}

// limits is what a call's own context holds on to.
type limits struct {
	cancel    context.CancelCauseFunc
	stopTimer context.CancelFunc // nil without a time limit
	stops     []func() bool      // one for each share delivery
	firstStop [1]func() bool
}

// limit ends a call's context at its time limit, or with one of its share deliveries.
func (rt *route) limit(call *sched.Call) (ctx context.Context, l *limits) {
	ctx, l = call.Context, new(limits)
	if rt.c.queue != nil {
		ctx, l.cancel = context.WithCancelCause(ctx)
		l.watch(call.Records)
	}
	if rt.timeout > 0 {
		ctx, l.stopTimer = context.WithTimeoutCause(ctx, rt.timeout, ErrCallTimeout)
	}
	return ctx, l
}

func (l *limits) watch(records []*sched.Record) {
	l.stops = l.firstStop[:0]
	for _, r := range records {
		if d := deliveryOf(r); d != nil && !settled(r) {
			d.Begin()
			l.stops = append(l.stops, context.AfterFunc(d.Context(), func() {
				// A record that was accepted on the way, as a skipped one is, ends nothing.
				if cause := context.Cause(d.Context()); !errors.Is(cause, context.Canceled) {
					l.cancel(cause)
				}
			}))
		}
	}
}

func (l *limits) release() {
	for _, stop := range l.stops {
		stop()
	}
	if l.stopTimer != nil {
		l.stopTimer()
	}
	if l.cancel != nil {
		l.cancel(nil)
	}
}

// errCutShort is the result of a call that was cancelled through no fault of
// its records.
var errCutShort = errors.New("the call was cancelled")

// end returns the call's result.
func (rt *route) end(s *scope, err error) error {
	if s.ctx.Err() != nil {
		err = afterCancellation(context.Cause(s.ctx), err)
	}
	if s.span != nil || !s.began.IsZero() {
		rt.report(s, err)
	}
	if s.limits != nil {
		s.limits.release()
	}
	return err
}

// afterCancellation takes success for failure, because a handler that was told
// to stop may have left work undone.
func afterCancellation(cause, err error) error {
	each, partly := errors.AsType[*recordErrors](err)
	switch {
	case !errors.Is(cause, ErrCallTimeout):
		return errCutShort
	case partly && each.outage() != nil:
		return each.outage()
	case err == nil || partly || errors.Is(err, errSkipped):
		return ErrCallTimeout
	case errors.Is(err, ErrCallTimeout):
		return err
	}
	return mark(ErrCallTimeout, err)
}

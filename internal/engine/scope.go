package engine

import (
	"context"
	"errors"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/internal/sched"
)

// scope is what surrounds one call to a handler: its context, its span and its timing.
type scope struct {
	ctx     context.Context
	call    *callContext
	headers keyweir.Headers // of a single record
	limits  *limits         // nil if ctx has no cancellation of its own
	span    trace.Span      // nil if tracing is off
	began   time.Time       // zero if metrics are off
}

func (rt *Route) begin(s *scope, call *sched.Call) {
	s.ctx = call.Context
	if rt.spec.Timeout > 0 || call.Records[0].Ticket != nil {
		s.ctx, s.limits = rt.limit(call)
	}
	if rt.spec.One != nil {
		s.headers = Headers(call.Records[0])
	}
	rt.observe(s, call.Records)
	s.call = rt.newCallContext(s.ctx)
}

// limits is what a call's own context holds on to.
type limits struct {
	cancel    context.CancelCauseFunc
	stopTimer context.CancelFunc // nil without a time limit
	stops     []func() bool      // one for each lent record
	firstStop [1]func() bool
}

// limit ends a call's context at its time limit, or when a lent record is taken back.
func (rt *Route) limit(call *sched.Call) (ctx context.Context, l *limits) {
	ctx, l = call.Context, new(limits)
	if call.Records[0].Ticket != nil {
		ctx, l.cancel = context.WithCancelCause(ctx)
		l.watch(call.Records)
	}
	if rt.spec.Timeout > 0 {
		ctx, l.stopTimer = context.WithTimeoutCause(ctx, rt.spec.Timeout, ErrCallTimeout)
	}
	return ctx, l
}

func (l *limits) watch(records []*sched.Record) {
	l.stops = l.firstStop[:0]
	for _, r := range records {
		if loan := r.Ticket.Context(); loan.Err() == nil {
			r.Ticket.Begin()
			l.stops = append(l.stops, context.AfterFunc(loan, func() { l.cancel(context.Cause(loan)) }))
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

// end returns the call's result.
func (rt *Route) end(s *scope, err error) error {
	if s.ctx.Err() != nil {
		cause := context.Cause(s.ctx)
		storedLate := err == nil && rt.tracker != nil && errors.Is(cause, ErrCallTimeout)
		if !storedLate {
			err = afterCancellation(cause, err)
		}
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
	each, partly := errors.AsType[*RecordErrors](err)
	switch {
	case !errors.Is(cause, ErrCallTimeout):
		return errCutShort
	case partly && each.outage() != nil:
		return each.outage()
	case err == nil || partly || errors.Is(err, ErrSkipped):
		return ErrCallTimeout
	case errors.Is(err, ErrCallTimeout):
		return err
	}
	return Mark(ErrCallTimeout, err)
}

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
	ctx       context.Context
	call      *callContext
	headers   keyweir.Headers    // of a single record
	lent      *loanContext       // nil unless the records are lent
	stopTimer context.CancelFunc // nil without a time limit
	span      trace.Span         // nil if tracing is off
	began     time.Time          // zero if metrics are off
}

func (rt *Route) begin(s *scope, call *sched.Call) {
	s.ctx = call.Context
	if rt.spec.Timeout > 0 || call.Records[0].Ticket != nil {
		rt.limit(s, call.Records)
	}
	if rt.spec.One != nil {
		s.headers = Headers(call.Records[0])
	}
	rt.observe(s, call.Records)
	s.call = rt.newCallContext(s.ctx)
}

// limit ends a call's context when a lent record is taken back, or at its time limit.
func (rt *Route) limit(s *scope, records []*sched.Record) {
	if records[0].Ticket != nil {
		s.lent = newLoanContext(s.ctx)
		s.ctx = s.lent
		for _, r := range records {
			if loan := r.Ticket.Context(); loan.Err() == nil {
				r.Ticket.Begin()
				s.lent.loans = append(s.lent.loans, loan)
			}
		}
	}
	if rt.spec.Timeout > 0 {
		s.ctx, s.stopTimer = context.WithTimeoutCause(s.ctx, rt.spec.Timeout, ErrCallTimeout)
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
	if s.stopTimer != nil {
		s.stopTimer()
	}
	if s.lent != nil {
		s.lent.end()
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

package consumer

import (
	"errors"
	"fmt"
	"time"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/internal/engine"
)

var (
	// ErrPermanent matches the errors that [Permanent] makes.
	ErrPermanent = engine.ErrPermanent

	// ErrUnavailable matches the errors that [Unavailable] makes.
	ErrUnavailable = keyweir.ErrUnavailable

	// ErrUndecodable matches the failure of a record whose key or value could
	// not be decoded. It is permanent.
	ErrUndecodable = engine.ErrUndecodable

	// ErrCallTimeout is the cause with which [Config.CallTimeout] cancels a call.
	ErrCallTimeout = engine.ErrCallTimeout
)

// Permanent marks err as one that another attempt will not fix. It returns nil
// if err is nil.
func Permanent(err error) error { return engine.Mark(ErrPermanent, err) }

// Unavailable marks err as a dependency's outage, for which the record is not
// at fault. The record spends no attempt, and is tried again. Once six records
// have failed with no success between, all of the handler's calls slow to one about
// every 5 s, until one succeeds. It returns nil if err is nil.
func Unavailable(err error) error { return engine.Mark(ErrUnavailable, err) }

// Defer says "not yet": the record is handled again after wait, and until then
// holds up its key but takes no worker. It spends no attempt and is not logged, so it
// serves rate limits and records that are due later. In a batch it can be the
// whole result, or one record's in [BatchErrors].
//
// The wait is kept in memory. After a handover the next owner calls the handler at
// once, which should therefore work the wait out from the record, as with
// Defer(time.Until(m.Value.SendAt)). A wait under 1 ms counts as 1 ms. In a share
// group, a wait of 5 s or more is stored, and 2,000 records can wait before they come late.
func Defer(wait time.Duration) error { return &engine.Deferral{For: wait} }

// RetryAfter asks for the next attempt after wait, in place of the wait that
// [Retry] would choose. One under 1 ms, such as a bare number, is ignored. It spends an
// attempt, unless err is [Unavailable]: then the whole handler waits. It returns
// nil if err is nil.
func RetryAfter(wait time.Duration, err error) error {
	if err == nil {
		return nil
	}
	return &RetryAfterError{Wait: wait, Err: err}
}

// RetryAfterError is the error that [RetryAfter] makes.
type RetryAfterError struct {
	Wait time.Duration
	Err  error
}

func (e *RetryAfterError) Error() string { return fmt.Sprintf("%v (retry after %v)", e.Err, e.Wait) }

// Unwrap returns Err.
func (e *RetryAfterError) Unwrap() error { return e.Err }

// forEngine adds the engine's mark for a wait that a handler or a codec has asked for.
func forEngine(err error) error {
	if err == nil {
		return nil
	}
	if asked, ok := errors.AsType[*RetryAfterError](err); ok {
		return &engine.Wait{For: asked.Wait, Err: err}
	}
	return err
}

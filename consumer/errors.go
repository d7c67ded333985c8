package consumer

import (
	"errors"
	"fmt"
	"time"

	"github.com/keyweir/keyweir"
)

var (
	// ErrPermanent matches the errors that [Permanent] makes.
	ErrPermanent = errors.New("permanent failure")

	// ErrUnavailable matches the errors that [Unavailable] makes.
	ErrUnavailable = keyweir.ErrUnavailable

	// ErrUndecodable matches the failure of a record whose key or value could
	// not be decoded. It is permanent.
	ErrUndecodable = errors.New("undecodable record")

	// ErrCallTimeout is the cause with which [Config.CallTimeout] cancels a call.
	ErrCallTimeout = errors.New("the call outlasted its time limit")
)

// Permanent marks err as one that another attempt will not mend. It returns nil
// if err is nil.
func Permanent(err error) error { return mark(ErrPermanent, err) }

// Unavailable marks err as a dependency's outage, for which the record is not
// at fault. The record spends no attempt, and its handler gets only probes,
// which slow to one about every 5 s, until one succeeds. It returns nil if err is nil.
func Unavailable(err error) error { return mark(ErrUnavailable, err) }

func mark(kind, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: %w", kind, err)
}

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

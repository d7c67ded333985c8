package engine

import (
	"errors"
	"fmt"
	"time"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/internal/guard"
	"github.com/keyweir/keyweir/internal/outgoing"
)

// Package consumer exports these three, and describes them.
var (
	ErrPermanent   = errors.New("permanent failure")
	ErrUndecodable = errors.New("undecodable record")
	ErrCallTimeout = errors.New("the call outlasted its time limit")
)

var (
	// ErrSkipped stands for a codec's ErrSkip, so that a handler cannot return it.
	ErrSkipped = errors.New("skipped by the codec")

	errGoexit = errors.New("the function called runtime.Goexit, as testing's Fatal does")
	// errCutShort is the result of a call that was cancelled through no fault of its records.
	errCutShort = errors.New("the call was cancelled")
	// errTakenBack is the result for a lent record whose loan has ended.
	errTakenBack   = errors.New("the source has taken the record back")
	errEndsProcess = fmt.Errorf("%w: the process has died twice while this record alone was running", ErrPermanent)
)

// Wait is an error that asks for the next attempt after a given time.
type Wait struct {
	For time.Duration
	Err error
}

func (e *Wait) Error() string { return e.Err.Error() }

// Unwrap returns Err.
func (e *Wait) Unwrap() error { return e.Err }

// Plain returns the error as user code gave it, without a [Wait] around it.
func Plain(err error) error {
	if wait, ok := err.(*Wait); ok { //nolint:errorlint // One further in is part of what the user gave.
		return wait.Err
	}
	return err
}

// askedWait ignores a wait under 1 ms, as a bare number or a time in the past gives.
func askedWait(err error) (time.Duration, bool) {
	if asked, ok := errors.AsType[*Wait](err); ok && asked.For >= time.Millisecond {
		return asked.For, true
	}
	return 0, false
}

// Deferral is a handler's "not yet".
type Deferral struct{ For time.Duration }

func (e *Deferral) Error() string { return fmt.Sprintf("deferred for %v", e.For) }

// deferral finds a [Deferral] that is all that err says. Beside a failure it is ignored.
func deferral(err error) (wait time.Duration, ok bool) {
	if d, ok := Sole[*Deferral](err); ok {
		return max(d.For, time.Millisecond), true
	}
	return 0, false
}

// Sole finds an error of type T that err wraps with no other error beside it, and no mark on it.
func Sole[T error](err error) (found T, ok bool) {
	for err != nil {
		switch e := err.(type) { //nolint:errorlint // errors.As would also find one that has an error beside it.
		case *Wait:
			return found, false
		case T:
			return e, true
		case interface{ Unwrap() []error }:
			if len(e.Unwrap()) != 1 {
				return found, false
			}
			err = e.Unwrap()[0]
		default:
			err = errors.Unwrap(err)
		}
	}
	return found, false
}

// RecordErrors fails single records of a batch. It has at least one error.
type RecordErrors struct {
	Each map[int]error // by index in the batch
	Err  error         // as the handler returned it
}

func (e *RecordErrors) Error() string { return e.Err.Error() }

// outage returns an entry that says that a dependency is unavailable, if there is one.
func (e *RecordErrors) outage() error {
	for _, err := range e.Each {
		if errors.Is(err, keyweir.ErrUnavailable) {
			return err
		}
	}
	return nil
}

// Mark makes err match kind. It returns nil if err is nil.
func Mark(kind, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: %w", kind, err)
}

// describe returns an error's text for a log line.
func describe(err error) string {
	if refusal, ok := errors.AsType[*undecodable](err); ok {
		return refusal.summary()
	}
	if errors.Is(err, outgoing.ErrEncode) { // its text can quote the value
		return "cannot encode a record to emit; only a dead letter has the cause's text"
	}
	return guard.Text(err, 4<<10)
}

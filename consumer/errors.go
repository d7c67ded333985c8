package consumer

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/internal/guard"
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
// at fault. The record spends no attempt, and its handler gets one call every
// few seconds at most until one succeeds. It returns nil if err is nil.
func Unavailable(err error) error { return mark(ErrUnavailable, err) }

func mark(kind, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: %w", kind, err)
}

// RetryAfter asks for the next attempt after wait, in place of the wait that
// [Retry] would choose; a wait of zero or less leaves that in force. It spends an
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

// BatchErrors from a batch handler fails single records by their index in the
// batch, each as if its own handler had returned that error. The other records
// are done, except those after a failed one of the same key, which are handled
// again after it. With no errors in it, it is a success. Joined to another error,
// or inside [Permanent], [Unavailable] or [RetryAfter], it fails the whole batch.
type BatchErrors map[int]error

func (e BatchErrors) Error() string {
	if len(e) == 0 {
		return "no record of the batch failed"
	}
	first := slices.Min(slices.Collect(maps.Keys(e)))
	return fmt.Sprintf("%d of the batch's records failed, the first at index %d: %v", len(e), first, e[first])
}

// recordErrors is a [BatchErrors] that is all that a call returned, without its
// nil entries.
type recordErrors struct{ BatchErrors }

// sortOut turns a batch handler's BatchErrors into nil or a *recordErrors.
func sortOut(result error, size int) error {
	for err := result; err != nil; {
		switch e := err.(type) { //nolint:errorlint // errors.As would also find one that has an error beside it.
		case BatchErrors:
			failed := BatchErrors{}
			for i, err := range e {
				if i < 0 || i >= size {
					return fmt.Errorf("the handler's BatchErrors has index %d for a batch of %d, so the whole batch counts as failed", i, size)
				} else if err != nil {
					failed[i] = guard.Safe(err)
				}
			}
			if len(failed) == 0 {
				return nil
			}
			return &recordErrors{failed}
		case *RetryAfterError:
			return result
		case interface{ Unwrap() []error }:
			if len(e.Unwrap()) != 1 {
				return result
			}
			err = e.Unwrap()[0]
		default:
			err = errors.Unwrap(err)
		}
	}
	return result
}

// outage returns an entry that is [Unavailable], if there is one.
func (e *recordErrors) outage() error {
	for _, err := range e.BatchErrors {
		if errors.Is(err, ErrUnavailable) {
			return err
		}
	}
	return nil
}

// undecodable is a codec's or an entity's refusal of a record.
type undecodable struct {
	part string // "key" or "value"
	err  error
}

func (e *undecodable) Error() string   { return fmt.Sprintf("cannot decode the %s: %v", e.part, e.err) }
func (e *undecodable) Unwrap() []error { return []error{ErrUndecodable, ErrPermanent, e.err} }

// summary names the kind of error, and leaves out its text, in which decoders
// quote the bytes that they choke on.
func (e *undecodable) summary() string {
	inner := e.err
	for next := inner; next != nil; next = errors.Unwrap(inner) {
		inner = next
	}
	if wrongType, ok := errors.AsType[*json.UnmarshalTypeError](e.err); ok {
		return fmt.Sprintf("cannot decode the %s: JSON of the wrong type for a %v, at byte %d", e.part, wrongType.Type, wrongType.Offset)
	}
	return fmt.Sprintf("cannot decode the %s (%T); the error's text may quote the record, so only a dead letter has it", e.part, inner)
}

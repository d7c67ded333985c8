package consumer

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/keyweir/keyweir/internal/guard"
)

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

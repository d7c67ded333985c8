package consumer

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/keyweir/keyweir/internal/engine"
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

// batchForEngine turns a [BatchErrors] that is all that a call returned into nil
// or the engine's form of it.
func batchForEngine(result error, size int) error {
	all, ok := engine.Sole[BatchErrors](result)
	if _, waits := errors.AsType[*RetryAfterError](result); !ok || waits {
		return forEngine(result)
	}
	failed, each := BatchErrors{}, map[int]error{}
	for i, err := range all {
		if i < 0 || i >= size {
			return fmt.Errorf("the handler's BatchErrors has index %d for a batch of %d, so the whole batch counts as failed", i, size)
		}
		if err != nil {
			failed[i] = guard.Safe(err)
			each[i] = forEngine(failed[i])
		}
	}
	if len(failed) == 0 {
		return nil
	}
	return &engine.RecordErrors{Each: each, Err: failed}
}

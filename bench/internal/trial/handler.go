package trial

import (
	"errors"
	"time"
)

// RetryWait is how long every contestant waits before a record's second attempt.
const RetryWait = 100 * time.Millisecond

var (
	errOnce   = errors.New("failing once, as the workload asks")
	errBroken = errors.New("failing until mended, as the workload asks")
)

// Handler is the work that every contestant does for a record.
type Handler struct {
	Spec   *Spec
	Ledger *Ledger
	Member int
}

// Handle makes one attempt at a record. A failed attempt takes as long as any other.
func (h *Handler) Handle(e Event) error {
	if delay := h.Spec.Delay; delay > 0 {
		h.Ledger.Begin(e)
		if e.Marks&markSlow != 0 {
			delay = max(delay, h.Spec.SlowDelay)
		}
		time.Sleep(delay)
		if h.Spec.Failing && e.Marks&markFails != 0 && h.Ledger.fail(e) {
			return errOnce
		}
	}
	if h.Spec.Broken && e.Marks&markCrowd != 0 && !h.Ledger.isMended() {
		h.Ledger.fail(e)
		return errBroken
	}
	h.Ledger.Finish(e, h.Member)
	return nil
}

// Insist decodes a value and handles it, retrying in place. That is how a
// contestant with no retries of its own keeps a key's order.
func (h *Handler) Insist(value []byte) {
	for e := h.Spec.Decode(value); h.Handle(e) != nil; {
		time.Sleep(RetryWait)
	}
}

// HandleBatch handles n records in one call.
func (h *Handler) HandleBatch(n int, event func(i int) Event) {
	time.Sleep(h.Spec.Delay)
	for i := range n {
		h.Ledger.Finish(event(i), h.Member)
	}
}

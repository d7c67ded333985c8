package producer

import (
	"errors"
	"fmt"

	"github.com/keyweir/keyweir/internal/outgoing"
)

// The two outcomes of a failed send. An [Error] matches exactly one of them.
var (
	// ErrNotWritten means that the record is not in the log and never will be.
	ErrNotWritten = errors.New("record not written")
	// ErrUnknown means that the record may be in the log, or may still get there.
	ErrUnknown = errors.New("unknown whether the record was written")
)

// Causes that an [Error] can match. It also matches a broker's kerr.Error, a
// codec's error, keying.ErrEmptyID and the error of the caller's context.
var (
	// ErrEarlierFailure means that the record was held back so as to leave no gap
	// after one that failed.
	ErrEarlierFailure = errors.New("an earlier send failed")
	// ErrTimeout means that [Config.DeliveryTimeout] ran out.
	ErrTimeout = errors.New("the delivery time limit ran out")
	// ErrTooLarge means that the record exceeds [Config.MaxBatchBytes] or the
	// broker's limit.
	ErrTooLarge = outgoing.ErrTooLarge
	// ErrClosed means that [Client.Close] came first.
	ErrClosed = errors.New("the client is closed")
)

// Error is the failure of one record. Its text leaves out the key.
type Error struct {
	// Topic is the topic's name.
	Topic string
	// Key is the record's key, which the entity's Decode turns back into an ID. It
	// is nil if the ID could not be encoded.
	Key []byte
	// Index is the value's position in a call to SendMany, and otherwise 0.
	Index int
	// Outcome is [ErrNotWritten] or [ErrUnknown].
	Outcome error
	// Cause is why the send failed.
	Cause error
}

// Error names the topic, the outcome and the cause.
func (e *Error) Error() string {
	return fmt.Sprintf("producer: sending to %q: %v: %v", e.Topic, e.Outcome, e.Cause)
}

// Unwrap returns the outcome and the cause.
func (e *Error) Unwrap() []error { return []error{e.Outcome, e.Cause} }

// Failures is the error of SendMany, Flush and Close. Records that it does not
// count were written, or had their failure returned by [Delivery.Wait]. It matches
// whatever one of its records matches, so it can match both outcomes.
type Failures struct {
	// NotWritten and Unknown count the failed records by outcome.
	NotWritten, Unknown int
	// Records lists the failures: all of them, in order, for SendMany, and up to
	// 1,000 for Flush and Close.
	Records []*Error
}

// Error gives the counts and the first failure.
func (f *Failures) Error() string {
	text := fmt.Sprintf("producer: sends failed (%d not written, %d unknown)", f.NotWritten, f.Unknown)
	if len(f.Records) > 0 {
		text += fmt.Sprintf(", first to %q: %v", f.Records[0].Topic, f.Records[0].Cause)
	}
	return text
}

// Unwrap returns the listed failures, and the outcomes of all that were counted.
func (f *Failures) Unwrap() []error {
	errs := make([]error, 0, len(f.Records)+2)
	for _, e := range f.Records {
		errs = append(errs, e)
	}
	if f.NotWritten > 0 {
		errs = append(errs, ErrNotWritten)
	}
	if f.Unknown > 0 {
		errs = append(errs, ErrUnknown)
	}
	return errs
}

func (f *Failures) count(e *Error, n int) {
	if errors.Is(e.Outcome, ErrUnknown) {
		f.Unknown += n
	} else {
		f.NotWritten += n
	}
}

func (f *Failures) orNil() error {
	if f.NotWritten+f.Unknown == 0 {
		return nil
	}
	return f
}

package engine

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/keyweir/keyweir/internal/sched"
)

var errGivenUp = errors.New("an operator gave up on the record")

// causeOf returns the text by which waiting records are grouped.
func causeOf(err error) string {
	if _, deferred := deferral(err); deferred || err == nil {
		return ""
	}
	line, _, _ := strings.Cut(describe(err), "\n") // without a panic's stack
	return line[:min(len(line), 300)]
}

// IsDeferral reports whether a waiting record's error is only a handler's "not yet".
func IsDeferral(err error) bool {
	_, deferred := deferral(err)
	return deferred
}

// GivenUp returns what becomes of a record that an operator gives up on.
func (rt *Route) GivenUp(cause error) sched.Output {
	if !rt.policy.DeadLetter.IsSet() {
		return &skipOutput{rt}
	}
	if cause == nil {
		return &letterOutput{rt, errGivenUp}
	}
	return &letterOutput{rt, fmt.Errorf("%w: %w", errGivenUp, Plain(cause))}
}

// skipOutput writes nothing but a log line.
type skipOutput struct{ rt *Route }

func (o *skipOutput) Write(_ context.Context, r *sched.Record) sched.Result {
	o.rt.Dropped.Add(1)
	o.rt.log.Warn("a record was given up and marked done, with no dead letter", "partition", r.Partition().Index, "offset", r.Offset)
	return o.rt.afterWrite(r, nil)
}

func (*skipOutput) Size() int64 { return 0 }

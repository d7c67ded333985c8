package inbox

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/internal/engine"
	"github.com/keyweir/keyweir/internal/guard"
)

// code returns the SQLSTATE of the server's error in err, or "".
func code(err error) string {
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok && refusal != nil {
		return refusal.Code
	}
	return ""
}

func hasCode(err error, prefixes ...string) bool {
	code := code(err)
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(code, prefix) })
}

const readOnly, idleTooLong, openTooLong = "25006", "25P03", "25P04"

// isConflict knows a serialization failure and a deadlock.
func isConflict(err error) bool { return hasCode(err, "40001", "40P01") }

// isOutage knows a server that has no disk, memory or connections left, is shutting down or
// starting, cannot read its files, or has become a standby.
func isOutage(err error) bool { return hasCode(err, "53", "57P", "58", readOnly) }

// refusesLogin knows a wrong login, a missing database and a missing right.
func refusesLogin(err error) bool { return hasCode(err, "28", "3D000", "42501") }

// dropIfReadOnly keeps a connection to a former primary out of the pool.
func dropIfReadOnly(ctx context.Context, conn *pgx.Conn, err error) {
	if code(err) == readOnly {
		_ = conn.Close(ctx)
	}
}

// blame decides whether a handler's error is its records' fault or the database's.
func blame(ctx context.Context, conn *pgx.Conn, err error) error {
	causes := []error{err}
	if each, ok := err.(recordErrors); ok { //nolint:errorlint // It is never wrapped.
		causes = slices.Collect(maps.Values(each))
	}
	// pgx closes a connection when a statement's context ends, which a slow statement brings about.
	gaveUp := ctx.Err() != nil
	for _, cause := range causes {
		switch {
		case isConflict(cause):
			return cause
		case isOutage(cause):
			dropIfReadOnly(ctx, conn, cause)
			return consumer.Unavailable(cause)
		case code(cause) == idleTooLong:
			return fmt.Errorf("postgres: the handler left its transaction idle for too long: "+
				"raise Handler.WithTimeout, or idle_in_transaction_session_timeout if that is set: %w", cause)
		case code(cause) == openTooLong: // which closes the connection, and so would pass for an outage
			return fmt.Errorf("postgres: the handler took longer than the database's transaction_timeout: %w", cause)
		}
		gaveUp = gaveUp || errors.Is(cause, context.DeadlineExceeded) || errors.Is(cause, context.Canceled)
	}
	if conn.IsClosed() && !gaveUp {
		return consumer.Unavailable(causes[0])
	}
	return err
}

// recordErrors is a handler's [consumer.BatchErrors], by index among the call's records. It is not empty.
type recordErrors map[int]error

func (e recordErrors) Error() string { return consumer.BatchErrors(e).Error() }

// byRecord turns a [consumer.BatchErrors] that is all that a handler returned into nil or
// [recordErrors]. Passed on, it would have the other records count as done.
func byRecord(result error, fresh []int) error {
	all, ok := engine.Sole[consumer.BatchErrors](result)
	if _, waits := errors.AsType[*consumer.RetryAfterError](result); !ok || waits {
		return result
	}
	each := recordErrors{}
	for i, err := range all {
		if i < 0 || i >= len(fresh) {
			return fmt.Errorf("the handler's BatchErrors has index %d for a batch of %d, so the whole batch counts as failed",
				i, len(fresh))
		}
		if err != nil {
			each[fresh[i]] = guard.Safe(err)
		}
	}
	if len(each) == 0 {
		return nil
	}
	return each
}

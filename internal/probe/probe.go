// Package probe lets the test kit run a consumer.Handler on one record, without
// that being part of package consumer's API.
package probe

import (
	"context"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Verdict is what a consumer did with a record after one call. With no field
// set but Err, the record waits for a dependency.
type Verdict struct {
	Done    bool // in any way
	Skipped bool // by its codec
	Dead    bool // it became a dead letter
	Retried bool // it spent an attempt and waits for the next
	Err     error
}

// Run is set by package consumer. The handler is a consumer.Handler, and the
// error is one that consumer.New would return for it.
var Run func(ctx context.Context, handler any, record *kgo.Record) (Verdict, error)

package consumer

import (
	"context"
	"errors"
	"fmt"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/internal/engine"
)

// DeadLetter says where a record goes when it is permanent, undecodable or out
// of attempts. Set at most one field. Once a record has gone, its key moves on,
// so the key's later records are handled without it.
type DeadLetter struct {
	// Topic gets the record's key, value and headers byte for byte, plus
	// Kafka's __dlq.errors.* headers. The record is done once the broker has
	// confirmed, and holds its key until then. The topic must exist and not be
	// compacted, and should allow messages 4 kB larger than its sources do.
	Topic string

	// Drop is called with the record, which is done once Drop returns nil. Up to
	// [Config.Concurrency] such calls run at once, beside those of handlers. In a
	// consumer group it never gets a record that has ended the process.
	Drop func(ctx context.Context, f Failure) error
}

// Failure is a record that cannot succeed, and why.
type Failure struct {
	Message[[]byte, []byte] // undecoded; Attempt is how many were made
	Err                     error
}

func (d DeadLetter) validate() error {
	switch {
	case d.Topic == "":
		return nil
	case d.Drop != nil:
		return errors.New("DeadLetter has both Topic and Drop: set one")
	}
	if err := keyweir.RawTopic(d.Topic).Validate(); err != nil {
		return fmt.Errorf("DeadLetter.Topic: %w", err)
	}
	return nil
}

func (d DeadLetter) forEngine() engine.DeadLetter {
	if d.Drop == nil {
		return engine.DeadLetter{Topic: d.Topic}
	}
	return engine.DeadLetter{Drop: func(ctx context.Context, l engine.Letter) error {
		return d.Drop(ctx, Failure{Err: l.Err, Message: Message[[]byte, []byte]{
			Key: l.Key, Value: l.Value, NoKey: len(l.Key) == 0, Tombstone: l.Value == nil, Headers: l.Headers, Timestamp: l.Timestamp,
			Topic: l.Topic, Partition: l.Partition, Offset: l.Offset, Attempt: l.Attempts,
		}})
	}}
}

package output

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir/internal/client"
)

// A broker refuses a whole batch for one invalid record, and franz-go then fails
// all that it has for the partition. So the answer for a record says nothing about
// that record until it has been sent alone.

// invalidFor is how long a refusal is remembered. The handler must get to its record again in that time.
const invalidFor = 10 * time.Minute

// ErrRefused matches the error for a record that the broker refuses as invalid.
var ErrRefused = errors.New("the broker refuses the record")

func invalid(err error) bool {
	return errors.Is(err, kerr.InvalidRecord) || errors.Is(err, kerr.InvalidTimestamp) || errors.Is(err, kerr.PolicyViolation)
}

// Origin is the consumed record that an output belongs to. A refusal is remembered
// by it, because a handler that runs again need not emit the same bytes.
type Origin struct {
	Topic     string
	Partition int32
	Offset    int64
}

type originContext struct {
	context.Context
	origin Origin
}

// SetOrigin says whose outputs the records are.
func SetOrigin(records []*kgo.Record, origin Origin) {
	ctx := &originContext{context.Background(), origin}
	for _, r := range records {
		r.Context = ctx
	}
}

type refusal struct {
	err   error
	until time.Time
}

// Refused returns the broker's answer to an earlier output for r's topic with r's origin, if that was invalid.
func (t *Topics) Refused(r *kgo.Record) error {
	from, ok := r.Context.(*originContext)
	if !ok || !t.anyRefused.Load() {
		return nil
	}
	if known, ok := t.topic(r.Topic).facts.Load().refused[from.origin]; ok && time.Now().Before(known.until) {
		return fmt.Errorf("%w: %w", ErrRefused, known.err)
	}
	return nil
}

// findInvalid sends ever smaller parts of records, which as a whole were refused, and
// remembers those that are refused alone. cl must be in a transaction that will be
// aborted. It returns how many it has found by the end of ctx.
func (t *Topics) findInvalid(ctx context.Context, cl *kgo.Client, records []*kgo.Record, answer error) (found int) {
	byTopic, until := map[string]map[Origin]refusal{}, time.Now().Add(invalidFor)
	var search func([]*kgo.Record, error)
	search = func(records []*kgo.Record, answer error) {
		if len(records) > 1 {
			for _, half := range [][]*kgo.Record{records[:len(records)/2], records[len(records)/2:]} {
				if ctx.Err() != nil {
					return
				}
				if _, err := flush(ctx, cl, half); invalid(err) {
					search(half, err)
				}
			}
		} else if from, ok := records[0].Context.(*originContext); ok {
			if byTopic[records[0].Topic] == nil {
				byTopic[records[0].Topic] = map[Origin]refusal{}
			}
			byTopic[records[0].Topic][from.origin] = refusal{answer, until}
			found++
		}
	}
	search(records, answer)
	for name, refused := range byTopic {
		t.anyRefused.Store(true)
		t.topic(name).change(func(f *facts) {
			for origin, earlier := range f.refused {
				if time.Now().Before(earlier.until) {
					refused[origin] = earlier
				}
			}
			f.refused = refused
		})
	}
	return found
}

// timeWindow is how far a record's timestamp may be from the broker's clock, in milliseconds. Zero is no limit.
type timeWindow struct{ before, after int64 }

func timeWindowOf(settings map[string]client.Setting) (w timeWindow) {
	if settings["message.timestamp.type"].Value != "LogAppendTime" {
		_, _ = fmt.Sscan(settings["message.timestamp.before.max.ms"].Value, &w.before)
		_, _ = fmt.Sscan(settings["message.timestamp.after.max.ms"].Value, &w.after)
	}
	return w
}

// check spares the commonest invalid record the search.
func (w timeWindow) check(r *kgo.Record) error {
	if r.Timestamp.IsZero() {
		return nil
	}
	const text = "%w: its timestamp is too far in the %s for topic %q, which has message.timestamp.%s.max.ms=%d"
	switch ahead := r.Timestamp.UnixMilli() - time.Now().UnixMilli(); {
	case w.after > 0 && ahead > w.after:
		return fmt.Errorf(text, ErrRefused, "future", r.Topic, "after", w.after)
	case w.before > 0 && -ahead > w.before:
		return fmt.Errorf(text, ErrRefused, "past", r.Topic, "before", w.before)
	}
	return nil
}

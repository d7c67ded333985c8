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
// all that it has for the partition. So the answer says nothing about a consumed
// record until its outputs have been sent alone.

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

type refusal struct {
	err   error
	until time.Time
}

// Refused returns the broker's answer to earlier outputs with the same origin, if
// that was invalid and one of these is for the same topic.
func (t *Topics) Refused(rs *Records) error {
	if !t.anyRefused.Load() {
		return nil
	}
	for _, r := range rs.Unpack() {
		if known, ok := t.topic(r.Topic).facts.Load().refused[rs.Origin]; ok && time.Now().Before(known.until) {
			return fmt.Errorf("%w: %w", ErrRefused, known.err)
		}
	}
	return nil
}

// findInvalid sends ever smaller parts of outputs, which as a whole were refused for topic,
// and remembers the origins that are refused alone. cl must be in a transaction that will be
// aborted. It returns how many it has found by the end of ctx.
func (t *Topics) findInvalid(ctx context.Context, cl *kgo.Client, outputs []*Records, topic string, answer error) (found int) {
	byTopic, until := map[string]map[Origin]refusal{}, time.Now().Add(invalidFor)
	var search func([]*Records, string, error)
	search = func(outputs []*Records, topic string, answer error) {
		if len(outputs) == 1 {
			if byTopic[topic] == nil {
				byTopic[topic] = map[Origin]refusal{}
			}
			byTopic[topic][outputs[0].Origin] = refusal{answer, until}
			found++
			return
		}
		for _, half := range [][]*Records{outputs[:len(outputs)/2], outputs[len(outputs)/2:]} {
			if ctx.Err() != nil {
				return
			}
			if topic, err := flush(ctx, cl, half); invalid(err) {
				search(half, topic, err)
			}
		}
	}
	search(outputs, topic, answer)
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

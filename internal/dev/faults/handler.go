package faults

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/keying"
)

// job is a record's value. It tells the handler how to behave.
type job struct {
	Takes     time.Duration `json:"takes"`
	Failures  int           `json:"failures,omitempty"` // attempts that fail
	Poison    bool          `json:"poison,omitempty"`   // every attempt fails
	Permanent bool          `json:"permanent,omitempty"`
	Cohort    int           `json:"cohort,omitempty"` // in the crowd, from 1
	Outputs   int           `json:"outputs,omitempty"`
	Padding   string        `json:"padding"`
}

type message = consumer.Message[string, job]

const (
	stuckKey = "stuck"
	hotKey   = "hot"
	cohorts  = 4

	// callFormat starts a handler's errors, so that a dead letter names its call.
	callFormat = "call %d of %s "
)

// emitted is an output's value.
type emitted struct {
	Output
	Key string `json:"key"`
}

// handler does what jobs and the clock tell it to, and writes its history.
type handler struct {
	memberSpec
	history *historyWriter
	calm    atomic.Bool // the spells are over
	outputs keyweir.Topic[string, emitted]
	failing outageRecords
}

var batchLimits = consumer.Batch{MaxRecords: 25, MaxWait: 20 * time.Millisecond}

func (h *handler) input() keyweir.Topic[string, job] {
	return keyweir.ExternalTopic[job](h.Scenario.String(), keying.String[string]("key"))
}

func (h *handler) route() consumer.Handler {
	if h.Scenario.Flavour == Batches {
		return consumer.HandleBatch(h.input(), batchLimits, h.handle)
	}
	return consumer.Handle(h.input(), h.handleOne)
}

func (h *handler) handleOne(ctx context.Context, m message) error {
	err := h.handle(ctx, []message{m})
	if each, ok := errors.AsType[consumer.BatchErrors](err); ok {
		return each[0]
	}
	return err
}

func (h *handler) handle(ctx context.Context, batch []message) error {
	began := time.Now()
	places, takes := make([]Place, len(batch)), time.Duration(0)
	for i, m := range batch {
		places[i], takes = Place{m.Partition, m.Offset}, max(takes, h.takes(m))
	}
	number := h.history.start(began, places)
	outcomes := bytes.Repeat([]byte{failed}, len(batch))
	defer func() { h.history.end(number, outcomes) }()

	// Before anything can fail, so that there is something that must never be seen.
	if err := h.emit(ctx, CallID{h.Name, number}, batch); err != nil {
		return err
	}
	select {
	case <-time.After(takes):
	case <-ctx.Done():
	}
	if ctx.Err() != nil {
		outcomes = bytes.Repeat([]byte{cancelled}, len(batch))
		return ctx.Err()
	}
	failure := fmt.Errorf(callFormat+"failed", number, h.Name)
	switch down, unavailable := h.Scenario.outage(time.Since(h.Epoch)); {
	case !down || h.calm.Load():
		h.failing.reset()
	case h.failing.tooFew(places[0], batch[0].Attempt), unavailable:
		return consumer.Unavailable(failure)
	default:
		return failure
	}
	for _, m := range batch {
		if m.Value.Poison && !m.Value.Permanent {
			return failure // of the whole batch
		}
	}
	each, held := consumer.BatchErrors{}, map[string]bool{}
	for i, m := range batch {
		switch {
		case held[m.Key]:
		case m.Value.Permanent:
			each[i] = consumer.Permanent(failure)
		case m.Attempt <= m.Value.Failures:
			each[i] = failure
		case h.waits(m.Value.Cohort):
			each[i] = consumer.Defer(3*time.Second + rand.N(4*time.Second))
		case m.Key == stuckKey && h.stuck():
			each[i] = consumer.RetryAfter(300*time.Millisecond, failure)
		default:
			outcomes[i] = done
			continue
		}
		held[m.Key] = h.Scenario.Mode != Share
	}
	if len(each) > 0 {
		return each
	}
	return nil
}

func (h *handler) emit(ctx context.Context, call CallID, batch []message) error {
	for _, m := range batch {
		for part := range m.Value.Outputs {
			output := emitted{Output{Place{m.Partition, m.Offset}, part, call}, m.Key}
			if err := h.output(ctx, m, output); err != nil {
				return err
			}
		}
	}
	return nil
}

// waits holds most of the crowd until the end. One cohort is let go now and then,
// so that faults also meet keys that are being read back.
func (h *handler) waits(cohort int) bool {
	return cohort > 1 && !h.calm.Load() || cohort == 1 && h.spell(14*time.Second, 23*time.Second)
}

// takes makes the hot key fall behind and catch up by turns.
func (h *handler) takes(m message) time.Duration {
	if m.Key == hotKey && h.spell(30*time.Second, 37*time.Second) {
		return 100 * time.Millisecond
	}
	if m.Value.Takes > drainTimeout && h.calm.Load() {
		return 0
	}
	return m.Value.Takes
}

func (h *handler) stuck() bool {
	if h.Scenario.Mode == Share { // where an unfinished record soon stops its partition
		return h.spell(2*time.Second, 11*time.Second)
	}
	return h.spell(50*time.Second, 57*time.Second)
}

// spell is true at the start of each period, for all members at once.
func (h *handler) spell(length, period time.Duration) bool {
	return !h.calm.Load() && time.Since(h.Epoch)%period < length
}

// memberSpec is what a member process is told.
type memberSpec struct {
	Name     string
	Scenario Scenario
	Brokers  []string
	Epoch    time.Time // from which spells are timed
	Database string    // its URL, in the flavour Table
}

package engine

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/internal/sched"
)

// Try runs one call on one record, with no broker. Its errors are about the handler's set-up.
func Try(ctx context.Context, spec Spec, record *kgo.Record, attempt int) (sched.Result, error) {
	switch {
	case spec.Err != nil:
		return sched.Result{}, spec.Err
	case spec.Topic == "":
		return sched.Result{}, errors.New("the handler is empty: make it with Handle or HandleBatch")
	case spec.Pattern != nil && !spec.Pattern.MatchString(record.Topic):
		return sched.Result{}, fmt.Errorf("the record is for topic %q, and the handler for the pattern %q", record.Topic, spec.Pattern)
	case spec.Pattern == nil && spec.Topic != record.Topic:
		return sched.Result{}, fmt.Errorf("the record is for topic %q, and the handler for topic %q", record.Topic, spec.Topic)
	}
	e, err := New(Config{
		Cluster: keyweir.Cluster{Logger: slog.New(slog.DiscardHandler)}, Concurrency: 1, BufferBytes: 1 << 30, OnFlow: func() {},
		Retry: Retry{InitialWait: time.Second, MaxWait: time.Second},
	})
	if err != nil {
		return sched.Result{}, err
	}
	spec.Limiter, spec.MaxRecords = nil, 1 // so that the call starts at once
	spec.NewTracker = nil                  // every trial has the same offset
	spec.Retry, spec.DeadLetter = nil, nil // and its record goes nowhere
	rt := e.AddRoute(spec)
	ticket := &trialTicket{rt: rt, settled: make(chan sched.Result, 1)}
	e.Start()
	p, _ := rt.Open(ctx, sched.Name{Topic: record.Topic, Index: record.Partition}, -1, nil)
	defer e.Close()
	defer p.Close()
	defer p.Drain(ctx)
	rt.Push(p, record, ticket, sched.Tries{Failed: int32(attempt - 1)})
	select {
	case result := <-ticket.settled:
		return result, nil
	case <-ctx.Done():
		return sched.Result{}, fmt.Errorf("the handler did not return: %w", context.Cause(ctx))
	}
}

// trialTicket lends a record for one call.
type trialTicket struct {
	rt      *Route
	settled chan sched.Result
}

func (*trialTicket) Context() context.Context { return context.Background() }
func (*trialTicket) Begin()                   {}

func (t *trialTicket) Settle(result sched.Result) {
	t.rt.SetPaused(true)
	t.settled <- result
}

package consumer

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/internal/probe"
	"github.com/keyweir/keyweir/internal/sched"
)

func init() { probe.Run = runProbe }

// runProbe gives one record to a consumer that never connects, and watches what
// the usual decoding and judging make of it.
func runProbe(ctx context.Context, handler any, record *kgo.Record) (probe.Verdict, error) {
	var v probe.Verdict
	h := handler.(Handler)
	if h.topic != "" && h.topic != record.Topic {
		return v, fmt.Errorf("the record is for topic %q, and the handler for topic %q", record.Topic, h.topic)
	}
	h.limiter, h.batch.MaxRecords = nil, 1 // so that the call starts at once
	c, err := New(Config{
		Cluster:    keyweir.Cluster{Brokers: []string{"127.0.0.1"}, Logger: slog.New(slog.DiscardHandler)},
		Group:      "probe",
		DeadLetter: DeadLetter{Drop: func(context.Context, Failure) error { v.Dead = true; return nil }},
	}, h.watched(&v.Err))
	if err != nil {
		return v, err
	}
	c.group = nil // or calls would wait for it to join

	rt, judged := c.routes[h.topic], make(chan struct{})
	rt.sched.Run = func(call *sched.Call) {
		defer close(judged)
		defer func() { v.Done = call.Records[0].Done }()
		rt.sched.SetPaused(true) // there is no second call
		rt.run(call)
	}
	c.sched.Start()
	p, _ := rt.sched.Open(ctx, record.Partition, -1, nil)
	p.Push(record, nil)
	defer c.sched.Close()
	defer p.Close()
	defer p.Drain(ctx)
	select {
	case <-judged:
	case <-ctx.Done():
		return probe.Verdict{}, fmt.Errorf("the handler did not return: %w", context.Cause(ctx))
	}

	if each, ok := errors.AsType[*recordErrors](v.Err); ok {
		v.Err = each.BatchErrors[0]
	}
	if v.Skipped = errors.Is(v.Err, errSkipped); v.Skipped {
		v.Err = nil
	}
	v.Retried = rt.retries.Load() > 0
	return v, nil
}

// watched returns a copy of h that notes the result of its call in *result.
func (h Handler) watched(result *error) Handler {
	if one := h.one; one != nil {
		h.one = func(ctx context.Context, rt *route, r *sched.Record) error {
			return note(ctx, result, func() error { return one(ctx, rt, r) })
		}
	}
	if newBatch := h.newBatch; newBatch != nil {
		h.newBatch = func(size int) batchCall { return watchedBatch{newBatch(size), result} }
	}
	return h
}

type watchedBatch struct {
	inner  batchCall
	result *error
}

func (b watchedBatch) add(ctx context.Context, rt *route, r *sched.Record) error {
	return note(ctx, b.result, func() error { return b.inner.add(ctx, rt, r) })
}

func (b watchedBatch) run(ctx context.Context) error {
	return note(ctx, b.result, func() error { return b.inner.run(ctx) })
}

func note(ctx context.Context, result *error, call func() error) error {
	*result = errGoexit
	err := call()
	if *result = err; ctx.Err() != nil {
		*result = afterCancellation(context.Cause(ctx), err)
	}
	return err
}

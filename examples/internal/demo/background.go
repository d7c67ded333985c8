package demo

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/internal/broker"
)

// Go calls run, such as a consumer's Run, in the background. The returned
// function ends run's context and waits for it. An error from run, other than
// that cancellation, ends the whole example.
func (e *Env) Go(ctx context.Context, run func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	e.running.Go(func() {
		defer close(done)
		if err := run(ctx); err != nil && (ctx.Err() == nil || !errors.Is(err, context.Canceled)) {
			e.fail(err)
		}
	})
	return func() {
		cancel()
		<-done
	}
}

// Await waits up to a minute until something holds.
func Await(ctx context.Context, what string, holds func() bool) error {
	ctx, cancel := context.WithTimeoutCause(ctx, time.Minute, fmt.Errorf("gave up waiting for %s", what))
	defer cancel()
	return broker.Await(ctx, holds)
}

// AwaitPartitions waits until c owns partitions.
func AwaitPartitions(ctx context.Context, c *consumer.Consumer) error {
	return Await(ctx, "a member to get partitions", func() bool { return len(c.Status().Topics[0].Partitions) > 0 })
}

// Sleep stands in for work that takes d, and ends early if ctx does.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Pace calls send with 0, 1, 2 and so on, one for each interval, until it has
// made n calls or ctx ends. It makes up for delays, as independent users would.
func Pace(ctx context.Context, n int, interval time.Duration, send func(i int)) error {
	start := time.Now()
	for i := 0; i < n && ctx.Err() == nil; i++ {
		if early := time.Until(start.Add(time.Duration(i) * interval)); early > 0 && Sleep(ctx, early) != nil {
			break
		}
		send(i)
	}
	return ctx.Err()
}

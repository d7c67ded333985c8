package rebalance_test

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/keyweir/keyweir/internal/dev/testkafka"
	"github.com/keyweir/keyweir/rebalance"
)

func TestNoHookRunsBesideOneThatNeverReturns(t *testing.T) {
	t.Parallel()
	for name, timeout := range map[string]time.Duration{"HookTimeout ends the wait": 100 * time.Millisecond, "the stop ends it": time.Hour} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			g := newGroup(t, testkafka.New(t), rebalance.Classic)
			var stuck atomic.Bool
			g.opts.DrainTimeout, g.opts.Config.HookTimeout, g.opts.Config.CommitInterval = 200*time.Millisecond, timeout, time.Hour
			g.opts.Config.OnRevoked = func(context.Context, rebalance.Event) error {
				stuck.Store(true)
				<-t.Context().Done()
				return nil
			}
			g.opts.Config.OnSettled = func(context.Context, rebalance.Event) error {
				if stuck.Load() {
					t.Error("OnSettled ran beside OnRevoked")
				}
				return nil
			}
			g.send("a")
			member := g.start()
			member.wantValues("a")
			member.cancel()
			if err := member.result(); err == nil || !strings.Contains(err.Error(), "OnSettled hook was not run") {
				t.Errorf("Run returned %v", err)
			}
			g.awaitCommit(1)
		})
	}
}

func TestHooksGoOnOnceALateOneHasReturned(t *testing.T) {
	t.Parallel()
	g := newGroup(t, testkafka.New(t), rebalance.Classic)
	var returned, settledAfter atomic.Bool
	g.opts.Config.HookTimeout = time.Second
	g.opts.Config.OnAssigned = func(ctx context.Context, _ rebalance.Event) error {
		<-ctx.Done()
		time.Sleep(100 * time.Millisecond) // its cleanup, during which no hook may start
		returned.Store(true)
		return nil
	}
	g.opts.Config.OnSettled = func(context.Context, rebalance.Event) error {
		settledAfter.Store(returned.Load())
		return nil
	}
	if err := g.start().result(); err == nil || !strings.Contains(err.Error(), "HookTimeout") || !settledAfter.Load() {
		t.Errorf("Run returned %v; OnSettled ran after OnAssigned: %v", err, settledAfter.Load())
	}
}

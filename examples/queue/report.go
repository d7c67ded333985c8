package main

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/examples/internal/demo"
	"github.com/keyweir/keyweir/examples/internal/draw"
)

type member struct {
	*consumer.Consumer
	jobs atomic.Int64
}

func introduce(env *demo.Env) {
	env.Printf("Jobs of %s wait on %d partitions, and a member can run %d at a time.\n", draw.Time(jobTime), partitions, slots)
}

// settle waits until all have joined, and as many are at work as the kind of group allows.
func settle(ctx context.Context, members []*member, shared bool) error {
	want := len(members)
	if !shared {
		want = min(want, partitions)
	}
	return demo.Await(ctx, fmt.Sprint(want, " members to be at work"), func() bool {
		working := 0
		for _, m := range members {
			status := m.Status()
			if status.State == consumer.StateDisconnected {
				return false
			}
			if m.jobs.Load() > 0 && (shared || len(status.Topics[0].Partitions) > 0) {
				working++
			}
		}
		return working >= want
	})
}

// measure prints what each member does in one window.
func (g growth) measure(ctx context.Context, env *demo.Env, members []*member, shared bool) error {
	if err := settle(ctx, members, shared); err != nil {
		return err
	}
	done := make([]int64, len(members))
	start := time.Now()
	for i, m := range members {
		done[i] = -m.jobs.Load()
	}
	if err := demo.Sleep(ctx, g.window); err != nil {
		return err
	}
	var total int64
	for i, m := range members {
		done[i] += m.jobs.Load()
		total += done[i]
	}
	rate := float64(total) / time.Since(start).Seconds()

	var shares strings.Builder
	for _, n := range done {
		fmt.Fprintf(&shares, " %3.0f%%", 100*float64(n)/float64(max(total, 1)))
	}
	if len(members) == g.sizes[0] {
		env.Printf("  members  jobs/s %-18s  each member's share\n", "")
	}
	most := float64(g.sizes[len(g.sizes)-1]*slots) / jobTime.Seconds()
	env.Printf("  %7d  %6.0f %-18s %s\n", len(members), rate, draw.Bar(rate, most, 18), &shares)
	return nil
}

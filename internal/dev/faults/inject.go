//go:build unix

package faults

import (
	"cmp"
	"context"
	"slices"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/keyweir/keyweir/internal/checkpoint"
)

// apply runs one fault, and waits for the group to settle.
func (g *group) apply(ctx context.Context, s step) error {
	switch {
	case s.kind == ScaleUp && len(g.live) > usualMembers+1:
		s.kind = ScaleDown
	case s.kind == ScaleDown && len(g.live) < usualMembers:
		s.kind = ScaleUp
	}
	f, err := g.begin(ctx, s.kind)
	if err != nil {
		return err
	}
	switch {
	case s.kind.clean():
		err = g.handOver(ctx, s)
	case slices.Contains(databaseKinds, s.kind):
		err = g.crashDatabase(ctx, s, f)
	case slices.Contains(transactionKinds, s.kind):
		err = g.interrupt(ctx, s, f)
	default:
		err = g.harm(ctx, s, f)
	}
	return cmp.Or(err, g.end(ctx, f, err == nil))
}

// begin leaves the group alone for long enough to keep the last fault's repeats
// apart from this one's, and logs the fault.
func (g *group) begin(ctx context.Context, kind Kind) (*Fault, error) {
	quiet := commitLag
	if kind.clean() {
		quiet = 2 * commitInterval
	}
	if err := sleep(ctx, quiet); err != nil {
		return nil, err
	}
	if _, err := g.follow(); err != nil {
		return nil, err
	}
	parked := slices.ContainsFunc(g.live, func(p *process) bool { return p.history.parked > 0 })
	overflow := g.scenario.Flavour == Crowd && g.overflowed(ctx)
	g.faults = append(g.faults, Fault{Kind: kind, Start: time.Now(), Parked: parked, Overflow: overflow})
	return &g.faults[len(g.faults)-1], nil
}

// overflowed reports whether a commit is known to point into the group's own topic.
func (g *group) overflowed(ctx context.Context) (found bool) {
	commits, _ := g.admin.FetchOffsets(ctx, g.scenario.String())
	commits.Each(func(o kadm.OffsetResponse) {
		stored, _ := checkpoint.Decode(o.Metadata, o.At)
		found = found || stored != nil && stored.Notes != nil && stored.Notes.Whole.Sum != 0
	})
	return found
}

func (g *group) end(ctx context.Context, f *Fault, wait bool) (err error) {
	if f.Healed.IsZero() {
		f.Healed = time.Now()
	}
	if wait {
		err = g.settle(ctx)
	}
	f.Settled = time.Now()
	g.log.Info(string(f.Kind), "group", g.scenario, "victims", f.Victims, "start", clock(f.Start), "healed", clock(f.Healed),
		"settled in", f.Settled.Sub(f.Healed).Round(time.Millisecond))
	return err
}

func (g *group) handOver(ctx context.Context, s step) error {
	victim := g.live[s.victim%len(g.live)]
	switch s.kind {
	case ScaleUp:
		return g.add()
	case ScaleDown:
		g.stop(false, victim)
	case ShortFreeze:
		return freeze(ctx, victim, between(session/10, session/3, s.jitter))
	case FullRestart:
		g.restarts += len(g.live)
		g.stop(false, g.live...)
		for range usualMembers {
			if err := g.add(); err != nil {
				return err
			}
		}
	case RollingRestart:
		g.restarts += len(g.live)
		// The replacement joins as the old member leaves, or just after.
		for _, old := range g.live {
			if s.jitter < 0.5 {
				g.stop(false, old)
			}
			if err := g.add(); err != nil {
				return err
			}
			if s.jitter >= 0.5 {
				g.stop(false, old)
			}
			if err := g.settle(ctx); err != nil {
				return err
			}
		}
	}
	return nil
}

func (g *group) harm(ctx context.Context, s step, f *Fault) error {
	victim := g.live[s.victim%len(g.live)]
	f.Victims = []string{victim.name}
	if s.kind == CutAll || s.kind == BlackHoleAll {
		f.Victims = g.names()
	}
	switch s.kind {
	case Kill:
		g.drop(victim)
		victim.kill()
		f.Healed = time.Now()
		return g.add()
	case KillInRebalance:
		err := cmp.Or(g.add(), sleep(ctx, between(50*time.Millisecond, 700*time.Millisecond, s.jitter)))
		g.drop(victim)
		victim.kill()
		return err
	case Freeze:
		return freeze(ctx, victim, between(session+time.Second, session+2*time.Second, s.jitter))
	case StopCutOff:
		g.network.set(blackHoled, victim.name)
		defer g.network.set(connected, victim.name)
		g.stop(true, victim)
		return g.add()
	case Cut, CutAll:
		g.network.set(severed, f.Victims...)
	case BlackHole, BlackHoleAll:
		g.network.set(blackHoled, f.Victims...)
	}
	// Some cuts end before the member gives up, some before the group does, and
	// most after both.
	err := sleep(ctx, between(session/2, 2*session, s.jitter))
	g.network.set(connected, f.Victims...)
	// A member can give up just after a short cut has ended, before it has got
	// through again, so the fault lasts until the session that it broke into is over.
	return cmp.Or(err, sleep(ctx, time.Until(f.Start.Add(session+heartbeat))))
}

func (g *group) names() (names []string) {
	for _, p := range g.live {
		names = append(names, p.name)
	}
	return names
}

func freeze(ctx context.Context, p *process, d time.Duration) error {
	p.signal(syscall.SIGSTOP)
	defer p.signal(syscall.SIGCONT)
	return sleep(ctx, d)
}

func between(least, most time.Duration, jitter float64) time.Duration {
	return least + time.Duration(float64(most-least)*jitter)
}

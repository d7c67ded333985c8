//go:build unix

package faults

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir/internal/dev/realpostgres"
)

const (
	stopLimit = drainTimeout + 10*time.Second // promise 8
	// patience is how long a group may go without settling, or without finishing
	// a record of its backlog, before it counts as hung.
	patience = 45 * time.Second
)

// group is one scenario's members, and what has happened to them. One goroutine
// at a time uses it.
type group struct {
	*bed
	scenario Scenario
	epoch    time.Time
	load     *load
	database *realpostgres.Server // nil unless the flavour is Table

	all, live []*process
	faults    []Fault
	finished  map[Place]bool
	badExits  []string
	restarts  int // members that were stopped in a restart
	tails     map[string]*tail
	letters   []Letter
	outputs   []Output
	err       error // why it was abandoned
}

func (g *group) add() error {
	name := fmt.Sprintf("%v-%02d", g.scenario, len(g.all)+1)
	p, err := startProcess(g.dir, memberSpec{name, g.scenario, g.cluster.Brokers(), g.epoch, g.databaseURL()})
	if err == nil {
		g.all, g.live = append(g.all, p), append(g.live, p)
	}
	return err
}

func (g *group) drop(p *process) {
	g.live = slices.DeleteFunc(slices.Clone(g.live), func(other *process) bool { return other == p })
}

// stop sends SIGTERM. A member that cannot reach the brokers may exit with the
// code for an error, but must be just as prompt.
func (g *group) stop(cutOff bool, members ...*process) {
	began := time.Now()
	for _, p := range members {
		p.signal(syscall.SIGTERM)
	}
	for _, p := range members {
		g.drop(p)
		switch {
		case !p.endsWithin(stopLimit - time.Since(began)):
			p.dump()
			g.badExits = append(g.badExits, fmt.Sprintf("%s was still running %v after SIGTERM at %s", p.name, stopLimit, clock(began)))
		case p.exit != nil && (!cutOff || p.cmd.ProcessState.ExitCode() != 1):
			g.badExits = append(g.badExits, fmt.Sprintf("%s after SIGTERM at %s: %v", p.name, clock(began), p.exit))
		}
	}
}

// follow returns the calls that have ended since it last ran.
func (g *group) follow() (ended []*Call, err error) {
	for _, p := range g.all {
		calls, err := p.history.advance()
		if err != nil {
			return nil, err
		}
		ended = append(ended, calls...)
	}
	for _, call := range ended {
		for i, place := range call.Records {
			if call.did(i) {
				g.finished[place] = true
			}
		}
	}
	for _, p := range g.live {
		select {
		case <-p.exited:
			return nil, fmt.Errorf("%s exited unasked: %v", p.name, p.cmd.ProcessState)
		default:
		}
	}
	return ended, nil
}

// settle waits until every member and every partition has finished a record that
// was acknowledged after the call. One that is working off a backlog gets longer.
func (g *group) settle(ctx context.Context) error {
	began := time.Now()
	_, fresh, _ := g.load.acknowledged()
	waiting := map[any]time.Time{} // since its last finished record
	for partition := range int32(partitions) {
		waiting[partition] = began
	}
	for _, p := range g.live {
		waiting[p.name] = began
	}
	for len(waiting) > 0 {
		for who, since := range waiting {
			if time.Since(since) > patience || time.Since(began) > 4*patience {
				return fmt.Errorf("member or partition %v has finished no record sent since %s, and none at all since %s", who, clock(began), clock(since))
			}
		}
		if err := sleep(ctx, 50*time.Millisecond); err != nil {
			return err
		}
		ended, err := g.follow()
		if err != nil {
			return err
		}
		for _, call := range ended {
			for i, place := range call.Records {
				for _, who := range []any{place.Partition, call.Member} {
					switch {
					case !call.did(i) || waiting[who].IsZero() || call.Start.Before(began):
					case place.Offset >= fresh[place.Partition]:
						delete(waiting, who)
					default:
						waiting[who] = call.End
					}
				}
			}
		}
	}
	return nil
}

// drain waits until every record is finished, or none has been for too long.
// The rest are for the checker to report.
func (g *group) drain(ctx context.Context) error {
	for _, p := range g.live {
		p.signal(syscall.SIGUSR1)
	}
	sent, _, err := g.load.acknowledged()
	if err != nil {
		return err
	}
	left := slices.Clone(sent)
	for progress := time.Now(); len(left) > 0; {
		if time.Since(progress) > patience {
			return fmt.Errorf("%d records were still unfinished %v after the last progress", len(left), patience)
		}
		if err := sleep(ctx, 500*time.Millisecond); err != nil {
			return err
		}
		if _, err := g.follow(); err != nil {
			return err
		}
		if err := g.readTopics(ctx); err != nil {
			return err
		}
		// With ExactlyOnce, a call's work may yet be aborted and done again.
		final := map[Place]bool{}
		for _, l := range g.letters {
			final[l.Place] = true
		}
		for _, o := range g.outputs {
			final[o.Input] = true
		}
		before := len(left)
		left = slices.DeleteFunc(left, func(s Sent) bool { return final[s.Place] || s.Outputs == 0 && g.finished[s.Place] })
		if len(left) < before {
			progress = time.Now()
		}
	}
	g.stop(false, g.live...)
	return nil
}

// readTopics brings the dead letters and the outputs up to date.
func (g *group) readTopics(ctx context.Context) error {
	err := g.read(ctx, g.scenario.lettersTopic(), func(r *kgo.Record) error {
		g.letters = append(g.letters, parseLetter(r))
		return nil
	})
	return errors.Join(err, g.read(ctx, g.scenario.outputsTopic(), func(r *kgo.Record) error {
		g.outputs = append(g.outputs, Output{})
		return json.Unmarshal(r.Value, &g.outputs[len(g.outputs)-1])
	}))
}

func (g *group) read(ctx context.Context, topic string, found func(*kgo.Record) error) error {
	if g.tails[topic] == nil {
		t, err := newTail(g.cluster.DirectBrokers(), topic)
		if err != nil {
			return err
		}
		g.tails[topic] = t
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return g.tails[topic].advance(ctx, found)
}

func (g *group) closeTails() {
	for _, t := range g.tails {
		t.client.Close()
	}
}

// attempt runs do unless the group has been abandoned, and abandons it if do fails.
func (g *group) attempt(do func() error) {
	if g.err != nil {
		return
	}
	if g.err = do(); g.err == nil {
		return
	}
	g.log.Error("abandoned", "group", g.scenario, "error", g.err)
	for _, p := range g.live {
		p.dump()
	}
	g.live = nil
}

// judge runs when no member is left.
func (g *group) judge(ctx context.Context) (Result, error) {
	_, err := g.follow()
	err = errors.Join(err, g.readTopics(ctx))
	sent, _, _ := g.load.acknowledged()
	e := Evidence{Unordered: g.scenario.Mode == Share, Sent: sent, Letters: g.letters, Faults: g.faults}
	e.Once, e.Outputs = g.scenario.Mode.once(), g.outputs
	for _, p := range g.all {
		e.Calls = append(e.Calls, p.history.calls...)
		_ = p.file.Close()
	}
	verdict, checkErr := g.check(ctx, e)
	err = errors.Join(err, checkErr)
	r := Result{Scenario: g.scenario, Records: len(sent), Faults: g.faults, Stalls: g.load.stallsOutside(g.faults), Verdict: verdict}
	r.Restarts, r.InOutages = g.restarts, g.scenario.inOutages(g.epoch, g.faults)
	if g.scenario.Flavour == Crowd && !slices.ContainsFunc(g.faults, func(f Fault) bool { return f.Overflow }) {
		r.violate(Incomplete, "no fault met a checkpoint in the group's own topic")
	}
	for _, exit := range g.badExits {
		r.violate(BadExit, "%s", exit)
	}
	if g.err != nil {
		r.violate(Incomplete, "%v", g.err)
	}
	return r, err
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err()
}

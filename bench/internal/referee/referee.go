// Package referee runs trials: it starts the broker and the contestants, loads
// topics, measures, and checks what each contestant did.
package referee

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir/bench/internal/trial"
)

// Referee runs one trial at a time against one cluster.
type Referee struct {
	// Broker names the cluster in reports.
	Broker string

	brokers    []string
	stopBroker func() error
	client     *kgo.Client
	admin      *kadm.Client
	dir        string
	backlogs   map[trial.Data]*topic
	jvms       map[string]*process
}

// New starts or connects to a cluster: [Fake], [Real] or a list of addresses.
func New(ctx context.Context, broker string) (_ *Referee, err error) {
	r := &Referee{backlogs: map[trial.Data]*topic{}, jvms: map[string]*process{}}
	if r.brokers, r.Broker, r.stopBroker, err = startBroker(ctx, broker); err != nil {
		return nil, err
	}
	if r.client, err = kgo.NewClient(kgo.SeedBrokers(r.brokers...), kgo.MetadataMinAge(20*time.Millisecond)); err != nil {
		return nil, errors.Join(err, r.stopBroker())
	}
	r.admin = kadm.NewClient(r.client)
	if r.dir, err = os.MkdirTemp("", "keyweir-bench-"); err == nil {
		err = r.client.Ping(ctx)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("broker %q: %w", broker, err), r.Close())
	}
	return r, nil
}

// Close deletes the referee's topics, and stops what it started.
func (r *Referee) Close() error {
	for _, p := range r.jvms {
		p.kill()
	}
	var err error
	if r.Broker == given {
		err = r.Release(context.Background(), func(trial.Data) bool { return false })
	}
	r.client.Close()
	return errors.Join(err, r.stopBroker(), os.RemoveAll(r.dir))
}

func newName() string { return "keyweir-bench-" + strings.ToLower(rand.Text()[:10]) }

// run is one trial under way.
type run struct {
	*Referee
	ctx     context.Context
	job     trial.Job
	topic   *topic
	ledger  *trial.Ledger // what is measured and checked: the calls, or their outputs if there are any
	calls   *trial.Ledger
	outputs *outputReader
	process *process
	figures trial.Figures
}

// Run runs and checks one trial. A profile, if not empty, is the path prefix of
// the profiles that the contestant writes.
func (r *Referee) Run(ctx context.Context, contestant string, spec trial.Spec, profile string) (_ trial.Figures, err error) {
	t := &run{Referee: r, ctx: ctx, figures: trial.Figures{}}
	if spec.OnTimetable() || spec.Kind == trial.Produce {
		if t.topic, err = r.create(ctx, spec.Data); err != nil {
			return nil, err
		}
		defer func() { err = errors.Join(err, r.delete(ctx, t.topic)) }()
	} else if t.topic, err = r.backlog(ctx, spec.Data); err != nil {
		return nil, err
	}

	group := newName()
	t.job = trial.Job{
		Spec: spec, Contestant: contestant, Brokers: r.brokers, Topic: t.topic.name, Group: group,
		Ledger: trial.NewLayout(filepath.Join(r.dir, group), spec), Profile: profile,
	}
	if t.calls, err = trial.OpenLedger(t.job.Ledger); err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, t.calls.Close(), os.Remove(t.calls.Path)) }()
	t.ledger = t.calls
	if spec.Once {
		if t.outputs, err = r.readOutputs(ctx, spec); err != nil {
			return nil, err
		}
		defer func() { err = errors.Join(err, t.outputs.close(), r.delete(ctx, t.outputs.topic)) }()
		t.ledger, t.job.Output = t.outputs.ledger, t.outputs.topic.name
	}
	if spec.Protocol == trial.Share {
		if err := r.shareFromStart(ctx, group); err != nil {
			return nil, err
		}
	}

	if t.process, err = r.launch(ctx, contestant, spec.Once); err != nil {
		return nil, err
	}
	err = t.measure()
	if err != nil || !OnJVM(contestant) {
		delete(r.jvms, contestant)
		if log := t.process.kill(); err != nil && log != "" {
			err = fmt.Errorf("%w\n%s", err, log)
		}
	}
	return t.figures, err
}

func (r *Referee) launch(ctx context.Context, contestant string, once bool) (*process, error) {
	if OnJVM(contestant) {
		return r.jvm(ctx, contestant, once)
	}
	cmd, err := child(ctx, ContestantRole)
	if err != nil {
		return nil, err
	}
	return startProcess(cmd)
}

func (t *run) measure() error {
	if _, err := t.process.ask(trial.Request{Op: trial.Open, Job: &t.job}); err != nil {
		return err
	}
	if t.job.Kind == trial.Produce {
		return t.produce()
	}
	drive := map[trial.Kind]func() error{
		trial.Drain: t.drain, trial.Window: t.window, trial.Live: t.live, trial.Handover: t.handover,
		trial.Crowd: t.crowd, trial.Waiting: t.waiting,
	}[t.job.Kind]
	err := drive()
	if err == nil && t.job.Once {
		err = t.outputs.catchUp(t.ctx)
	}
	if err := errors.Join(err, t.checkOrder()); err != nil {
		return err
	}
	return t.checkNoneSkipped()
}

func (t *run) ask(op trial.Op) (trial.Usage, error) { return t.process.ask(trial.Request{Op: op}) }

// tell starts or stops one member.
func (t *run) tell(op trial.Op, member int) error {
	_, err := t.process.ask(trial.Request{Op: op, Member: member})
	return err
}

// startAll starts the group's members, and waits until each has handled a record.
func (t *run) startAll() error {
	for member := range t.job.Members {
		if err := t.tell(trial.Start, member); err != nil {
			return err
		}
	}
	for member := range t.job.Members {
		if err := t.awaitMember(member); err != nil {
			return err
		}
	}
	return nil
}

func (t *run) awaitMember(member int) error {
	return t.await(fmt.Sprint("the first record of member ", member), patience, func() bool { return t.ledger.ProgressOf(member) > 0 })
}

func (t *run) stopAll() error {
	_, err := t.ask(trial.StopAll)
	return err
}

// tick is how often the referee looks at the ledger.
const tick = 2 * time.Millisecond

// await waits for a condition, and gives up if the contestant ends or the limit passes.
func (t *run) await(what string, limit time.Duration, holds func() bool) error {
	for start := time.Now(); !holds(); time.Sleep(tick) {
		select {
		case <-t.process.exited:
			return errors.Join(t.ctx.Err(), t.process.exitError())
		default:
		}
		if time.Since(start) > limit {
			return fmt.Errorf("waited %v for %s, with %d records handled", limit, what, t.ledger.Count())
		}
	}
	return nil
}

// pause lets the trial run for a while.
func (t *run) pause(d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-t.process.exited:
		return errors.Join(t.ctx.Err(), t.process.exitError())
	}
}

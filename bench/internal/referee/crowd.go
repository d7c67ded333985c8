package referee

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/keyweir/keyweir/bench/internal/trial"
)

// longestCatchUp allows for a sweep's longest rest, which is five minutes.
const longestCatchUp = 6 * time.Minute

// crowd sends on a timetable throughout. When the window ends it restarts the
// member, and a rest later it mends the crowd's keys.
func (t *run) crowd() error {
	w, err := t.openLive()
	if err != nil {
		return err
	}
	defer w.client.Close()
	timed := t.timedRecords()
	plan := t.newTimetable()
	restart := plan.start.Add(t.job.Warmup + t.job.Window)

	var sending errgroup.Group
	ctx, cancel := context.WithCancel(t.ctx)
	defer cancel()
	sending.Go(func() error { return plan.send(ctx, w) })
	if err := t.restartAndMend(restart); err != nil {
		cancel()
		_ = sending.Wait() // it was cancelled
		return err
	}
	mended := time.Now()
	if err := errors.Join(sending.Wait(), t.awaitRecords(timed)); err != nil {
		return err
	}

	t.noteLatencies(timed, plan)
	dueBetween := func(from, to time.Time) []time.Duration {
		first, _ := slices.BinarySearchFunc(timed, from, func(id int, at time.Time) int { return plan.due(id).Compare(at) })
		end, _ := slices.BinarySearchFunc(timed, to, func(id int, at time.Time) int { return plan.due(id).Compare(at) })
		waits, _ := t.waits(timed[first:end], plan.due)
		return waits
	}
	t.figures[trial.FailingP99] = percentile(dueBetween(plan.start, restart), 99)
	t.figures[trial.RestartWait] = percentile(dueBetween(restart, mended), 100)
	t.figures[trial.MendingP99] = percentile(dueBetween(mended, time.Now()), 99)
	return t.catchUp(mended, trial.Usage{})
}

func (t *run) restartAndMend(restart time.Time) error {
	if err := t.pause(time.Until(restart)); err != nil {
		return err
	}
	if err := t.restart(); err != nil {
		return err
	}
	err := t.pause(time.Until(restart.Add(t.job.Rest)))
	t.ledger.Mend()
	return err
}

func (t *run) restart() error {
	if err := t.tell(trial.Stop, 0); err != nil {
		return err
	}
	return t.tell(trial.Start, 1)
}

// waiting reads a backlog until each of the crowd's keys has failed and all other
// records are done. It weighs the heap, restarts the member and mends the keys.
func (t *run) waiting() error {
	before, err := t.ask(trial.Mark)
	if err != nil {
		return err
	}
	if err := t.startAll(); err != nil {
		return err
	}
	if err := t.await("every record's first call", 4*patience, func() bool {
		return t.ledger.Progress()+t.ledger.Failed() >= t.job.Records
	}); err != nil {
		return err
	}
	held, err := t.ask(trial.Weigh)
	if err != nil {
		return err
	}
	t.figures[trial.WaitingHeap] = float64(held.Heap) / (1 << 20)
	if err := t.restart(); err != nil {
		return err
	}
	t.ledger.Mend()
	return t.catchUp(time.Now(), before)
}

// catchUp waits for the mended keys, stops the member, and notes what the incident cost.
func (t *run) catchUp(mended time.Time, before trial.Usage) error {
	start := time.Now()
	late := func() bool { return t.job.CatchUp > 0 && time.Since(start) > t.job.CatchUp }
	if err := t.await("the mended keys", longestCatchUp, func() bool { return t.allHandled() || late() }); err != nil {
		return err
	}
	after, err := t.ask(trial.Weigh)
	if err := cmp.Or(err, t.stopAll()); err != nil {
		return err
	}
	used := after.Since(before)
	t.noteUsage(used, t.ledger.Progress())
	t.figures[trial.TotalCPU] = milliseconds(used.CPU)
	t.figures[trial.Repeats] = float64(t.ledger.Repeats())
	t.figures[trial.Left] = float64(t.job.Records - t.ledger.Count())

	// The crowd's records that are due after the mending are no part of its backlog.
	backlog := t.job.Records - int(t.job.Rest.Seconds()*float64(t.job.Rate))
	last, logBytes := mended, 0
	for id := range t.job.Records {
		key := t.topic.stream.Key(id)
		logBytes += len(trial.KeyName(key)) + t.job.ValueBytes
		if at, _, ok := t.ledger.When(id); ok && at.After(last) && t.job.InCrowd(key) && id < backlog {
			last = at
		}
	}
	if t.figures[trial.Left] == 0 {
		t.figures[trial.CatchUp] = last.Sub(mended).Seconds()
	}
	if reread, received := t.ledger.Reads(); received > 0 {
		t.figures[trial.LogReads] = 1 + float64(reread)/float64(logBytes)
		t.figures[trial.WireReads] = float64(received) / float64(logBytes)
	}
	return nil
}

package referee

import (
	"errors"
	"math"
	"time"

	"github.com/keyweir/keyweir/bench/internal/trial"
)

var errRanOut = errors.New("the backlog ran out before the measurement ended")

// drain times a backlog from its first record to 95% of it, which leaves out
// the wait for the last partition, or to the end of the window if that comes
// first. Costs are those of the whole run, since fetching runs ahead of handling.
func (t *run) drain() error {
	before, err := t.ask(trial.Mark)
	start, first := time.Now(), 0
	if err == nil {
		err = t.startAll()
	}
	if err != nil {
		return err
	}
	if !t.job.FromStart {
		start, first = time.Now(), t.ledger.Progress()
	}
	late := func() bool { return t.job.Window > 0 && time.Since(start) > t.job.Window }
	if err := t.await("the backlog", 4*patience, func() bool { return t.ledger.Progress() >= t.job.Records*95/100 || late() }); err != nil {
		return err
	}
	t.figures[trial.Rate] = float64(t.ledger.Progress()-first) / time.Since(start).Seconds()
	if err := t.await("the last records", patience, func() bool { return t.allHandled() || late() }); err != nil {
		return err
	}
	if err := t.noteCosts(before, 0); err != nil {
		return err
	}
	return t.stopAll()
}

func (t *run) allHandled() bool {
	return t.ledger.Progress() >= t.job.Records && t.ledger.Count() == t.job.Records
}

// window measures a steady stretch of a backlog that is never finished.
func (t *run) window() error {
	if err := t.startAll(); err != nil {
		return err
	}
	if err := t.pause(t.job.Warmup); err != nil {
		return err
	}
	before, err := t.ask(trial.Mark)
	if err != nil {
		return err
	}
	start, first, shares := time.Now(), t.ledger.Progress(), t.shares()
	var progress trend
	if err := t.await("the window", t.job.Window+patience, func() bool {
		progress.add(time.Since(start).Seconds(), float64(t.ledger.Progress()-first))
		return time.Since(start) >= t.job.Window
	}); err != nil {
		return err
	}
	end := time.Now()
	if t.ledger.Progress() > t.job.Records*9/10 {
		return errRanOut
	}
	t.figures[trial.Rate] = progress.slope()
	t.figures[trial.Unevenness] = unevenness(shares, t.shares())
	if err := t.noteCosts(before, first); err != nil {
		return err
	}
	if t.job.Trace {
		t.figures[trial.HealthyRate] = float64(t.countHealthy(start, end)) / end.Sub(start).Seconds()
	}
	return t.stopAll()
}

// noteCosts divides what was used since an earlier mark by the records handled since then.
func (t *run) noteCosts(before trial.Usage, handledBefore int) error {
	handled := t.ledger.Progress() - handledBefore
	after, err := t.ask(trial.Weigh)
	if err == nil {
		t.noteUsage(after.Since(before), handled)
	}
	return err
}

func (t *run) noteUsage(used trial.Usage, records int) {
	if used.PeakHeap > 0 {
		t.figures[trial.Heap] = float64(used.PeakHeap) / (1 << 20)
	}
	if records == 0 {
		return
	}
	t.figures[trial.CPU] = float64(used.CPU) / float64(records)
	if !OnJVM(t.job.Contestant) {
		t.figures[trial.Allocs] = float64(used.Allocs) / float64(records)
		t.figures[trial.AllocBytes] = float64(used.AllocBytes) / float64(records)
	}
}

func (t *run) countHealthy(start, end time.Time) (n int) {
	for id := range t.job.Records {
		if at, _, ok := t.ledger.When(id); ok && at.After(start) && at.Before(end) && !trial.Flaky(t.topic.stream.Key(id)) {
			n++
		}
	}
	return n
}

func (t *run) shares() []int {
	shares := make([]int, t.job.Members)
	for member := range shares {
		shares[member] = t.ledger.ProgressOf(member)
	}
	return shares
}

// unevenness returns how far from an even share the furthest member was, in percent.
func unevenness(before, after []int) (worst float64) {
	total := 0
	for member := range after {
		total += after[member] - before[member]
	}
	for member := range after {
		share := float64((after[member]-before[member])*len(after)) / float64(max(total, 1))
		worst = max(worst, 100*math.Abs(share-1))
	}
	return worst
}

// trend fits a line by least squares. Calls of equal length finish in steps, and
// a rate taken from the window's two ends would be off by up to a whole step.
type trend struct{ n, x, y, xx, xy float64 }

func (t *trend) add(x, y float64) {
	t.n, t.x, t.y, t.xx, t.xy = t.n+1, t.x+x, t.y+y, t.xx+x*x, t.xy+x*y
}

func (t *trend) slope() float64 {
	if t.n < 2 {
		return 0
	}
	return (t.n*t.xy - t.x*t.y) / (t.n*t.xx - t.x*t.x)
}

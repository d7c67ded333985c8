package referee

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/keyweir/keyweir/bench/internal/trial"
)

// grace is how long after the last send a record may take before it counts as unfinished.
const grace = time.Second

// live sends the stream on a timetable that no contestant can slow down, and
// times each record from when it was due.
func (t *run) live() error {
	w, err := t.openLive()
	if err != nil {
		return err
	}
	defer w.client.Close()
	timed := t.timedRecords()
	if err := t.flood(); err != nil {
		return err
	}
	plan, first := t.newTimetable(), t.ledger.Progress()
	if err := plan.send(t.ctx, w); err != nil {
		return err
	}
	t.figures[trial.Rate] = float64(t.ledger.Progress()-first) / time.Since(plan.start).Seconds()
	if err := t.awaitRecords(timed); err != nil {
		return err
	}
	t.noteLatencies(timed, plan)
	if t.job.Once {
		t.noteVisibility(timed)
	}

	if err := t.noteCosts(trial.Usage{}, 0); err != nil {
		return err
	}
	if t.job.Idle > 0 {
		if err := t.noteIdleCPU(); err != nil {
			return err
		}
	}
	return t.stopAll()
}

// openLive starts the members, sees that they read every partition, and returns the writer for the rest.
func (t *run) openLive() (*writer, error) {
	w, err := t.newWriter(t.topic, 0)
	if err != nil {
		return nil, err
	}
	for id := range t.job.Partitions {
		w.write(t.ctx, id)
	}
	if err = errors.Join(w.flush(t.ctx), t.startAll()); err == nil {
		err = t.await("a record of each partition", patience, func() bool { return t.ledger.Progress() == t.job.Partitions })
	}
	if err != nil {
		w.client.Close()
		return nil, err
	}
	return w, nil
}

// flood writes the flooding tenant's records, if there are any, as fast as it can.
func (t *run) flood() error {
	return t.load(t.ctx, t.topic, t.job.Partitions, t.job.Partitions+t.job.FloodKeys)
}

// timetable says when each record from first on is to be sent.
type timetable struct {
	start       time.Time
	first, rate int
}

func (t *run) newTimetable() timetable {
	return timetable{time.Now(), t.job.Partitions + t.job.FloodKeys, t.job.Rate}
}

func (p timetable) due(id int) time.Time {
	return p.start.Add(time.Duration(id-p.first) * time.Second / time.Duration(p.rate))
}

func (p timetable) send(ctx context.Context, w *writer) error {
	for id := p.first; id < w.stream.Records && ctx.Err() == nil; id++ {
		time.Sleep(time.Until(p.due(id)))
		w.write(ctx, id)
	}
	return w.flush(ctx)
}

// timedRecords returns the timetable's records after the warm-up, less those of the
// crowd and of hot keys: the ones whose calls alone would fill over half of the time.
func (t *run) timedRecords() (ids []int) {
	stream, counts := t.topic.stream, make([]int, t.job.Keys)
	for id := range t.job.Records {
		counts[stream.Key(id)]++
	}
	for id := t.job.Partitions + t.job.FloodKeys + int(t.job.Warmup.Seconds()*float64(t.job.Rate)); id < t.job.Records; id++ {
		if key := stream.Key(id); !stream.InCrowd(key) && time.Duration(counts[key])*t.job.Delay <= (t.job.Warmup+t.job.Window)/2 {
			ids = append(ids, id)
		}
	}
	return ids
}

// awaitRecords gives records that have all been sent their grace.
func (t *run) awaitRecords(ids []int) error {
	sent := time.Now()
	return t.await("the last records", patience, func() bool {
		for len(ids) > 0 && t.ledger.Finished(t.topic.stream.Event(ids[0])) {
			ids = ids[1:]
		}
		return len(ids) == 0 || time.Since(sent) > grace
	})
}

func (t *run) noteLatencies(ids []int, plan timetable) {
	waits, unfinished := t.waits(ids, plan.due)
	t.figures[trial.Unfinished] = float64(unfinished)
	t.figures[trial.P50], t.figures[trial.P99] = percentile(waits, 50), percentile(waits, 99)
}

// waits returns how long after since each record finished, shortest first. An
// unfinished record counts with its wait so far.
func (t *run) waits(ids []int, since func(id int) time.Time) (waits []time.Duration, unfinished int) {
	now := time.Now()
	for _, id := range ids {
		at, _, ok := t.ledger.When(id)
		if !ok {
			at = now
			unfinished++
		}
		waits = append(waits, at.Sub(since(id)))
	}
	slices.Sort(waits)
	return waits, unfinished
}

// percentile returns milliseconds, and 0 if there are no waits.
func percentile(sorted []time.Duration, percent int) float64 {
	if len(sorted) == 0 {
		return 0
	}
	return milliseconds(sorted[min(len(sorted)*percent/100, len(sorted)-1)])
}

func (t *run) noteIdleCPU() error {
	// The first pause lets the collection that weighed the heap finish its sweep.
	settled := t.pause(t.job.Idle / 10)
	before, markErr := t.ask(trial.Mark)
	start := time.Now()
	paused := t.pause(t.job.Idle)
	after, err := t.ask(trial.Mark)
	t.figures[trial.IdleCPU] = 100 * float64(after.Since(before).CPU) / float64(time.Since(start))
	return errors.Join(settled, markErr, paused, err)
}

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

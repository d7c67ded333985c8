package referee

import (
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
	w, err := t.newWriter(t.topic, 0)
	if err != nil {
		return err
	}
	defer w.client.Close()
	opening := t.job.Partitions
	for id := range opening {
		w.write(t.ctx, id)
	}
	if err := errors.Join(w.flush(t.ctx), t.startAll()); err != nil {
		return err
	}
	if err := t.await("a record of each partition", patience, func() bool { return t.ledger.Progress() == opening }); err != nil {
		return err
	}

	timed, start := t.timedRecords(), time.Now()
	due := func(id int) time.Time {
		return start.Add(time.Duration(id-opening) * time.Second / time.Duration(t.job.Rate))
	}
	for id := opening; id < t.job.Records && t.ctx.Err() == nil; id++ {
		time.Sleep(time.Until(due(id)))
		w.write(t.ctx, id)
	}
	if err := w.flush(t.ctx); err != nil {
		return err
	}
	sent, waiting := time.Now(), timed
	if err := t.await("the last records", patience, func() bool {
		for len(waiting) > 0 && t.ledger.Finished(t.topic.stream.Event(waiting[0])) {
			waiting = waiting[1:]
		}
		return len(waiting) == 0 || time.Since(sent) > grace
	}); err != nil {
		return err
	}
	t.noteLatencies(timed, due)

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

// timedRecords returns the records after the warm-up, less those of hot keys: the
// ones whose calls alone would fill over half of the time.
func (t *run) timedRecords() (ids []int) {
	counts := make([]int, t.job.Keys)
	for id := range t.job.Records {
		counts[t.topic.stream.Key(id)]++
	}
	for id := t.job.Partitions + int(t.job.Warmup.Seconds()*float64(t.job.Rate)); id < t.job.Records; id++ {
		if time.Duration(counts[t.topic.stream.Key(id)])*t.job.Delay <= (t.job.Warmup+t.job.Window)/2 {
			ids = append(ids, id)
		}
	}
	return ids
}

func (t *run) noteLatencies(ids []int, due func(id int) time.Time) {
	now := time.Now()
	latencies := make([]time.Duration, len(ids))
	t.figures[trial.Unfinished] = 0
	for i, id := range ids {
		at, _, ok := t.ledger.When(id)
		if !ok {
			at = now
			t.figures[trial.Unfinished]++
		}
		latencies[i] = at.Sub(due(id))
	}
	slices.Sort(latencies)
	t.figures[trial.P50] = milliseconds(latencies[len(latencies)/2])
	t.figures[trial.P99] = milliseconds(latencies[len(latencies)*99/100])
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

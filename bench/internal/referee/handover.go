package referee

import (
	"slices"
	"time"

	"github.com/keyweir/keyweir/bench/internal/trial"
)

// handover replaces each member in turn: it stops one, starts its successor,
// waits for the successor's first record, and rests for a share of the window.
func (t *run) handover() error {
	if err := t.startAll(); err != nil {
		return err
	}
	if err := t.pause(t.job.Warmup); err != nil {
		return err
	}
	start, first, repeats := time.Now(), t.ledger.Progress(), t.ledger.Repeats()
	bounds := []time.Time{start}
	for member := range t.job.Members {
		if err := t.replace(member, t.job.Members+member); err != nil {
			return err
		}
		bounds = append(bounds, time.Now())
	}
	end := bounds[len(bounds)-1]
	t.figures[trial.Rate] = float64(t.ledger.Progress()-first) / end.Sub(start).Seconds()
	t.figures[trial.Repeats] = float64(t.ledger.Repeats() - repeats)
	if err := t.stopAll(); err != nil {
		return err
	}

	finishes := make([][]finish, t.job.Partitions)
	left := make([]bool, t.job.Partitions)
	for id := range t.job.Records {
		partition := t.topic.stream.Partition(id)
		at, member, ok := t.ledger.When(id)
		if ok {
			finishes[partition] = append(finishes[partition], finish{at, member})
		}
		left[partition] = !ok
	}
	if slices.Contains(left, false) {
		return errRanOut
	}
	for _, partition := range finishes {
		stayed, moved := longestGaps(partition, bounds)
		t.figures[trial.StayGap] = max(t.figures[trial.StayGap], milliseconds(stayed))
		t.figures[trial.MoveGap] = max(t.figures[trial.MoveGap], milliseconds(moved))
	}
	return nil
}

func (t *run) replace(member, successor int) error {
	if err := t.tell(trial.Stop, member); err != nil {
		return err
	}
	if err := t.tell(trial.Start, successor); err != nil {
		return err
	}
	if err := t.awaitMember(successor); err != nil {
		return err
	}
	return t.pause(t.job.Window / time.Duration(t.job.Members))
}

type finish struct {
	at     time.Time
	member int
}

// longestGaps returns a partition's longest silences in the replacements that it
// stayed through, and in those that moved it. bounds are the times between
// replacements. The old owner's last slow calls are part of a move.
func longestGaps(finishes []finish, bounds []time.Time) (stayed, moved time.Duration) {
	slices.SortFunc(finishes, func(a, b finish) int { return a.at.Compare(b.at) })
	start, end := bounds[0], bounds[len(bounds)-1]
	longest, changed := make([]time.Duration, len(bounds)), make([]bool, len(bounds))
	last, step := finish{start, -1}, 1
	for _, next := range append(finishes, finish{end, -1}) {
		if next.at.Before(start) {
			last.member = next.member
			continue
		}
		if next.at.After(end) {
			next.at = end
		}
		for next.at.After(bounds[step]) {
			step++
		}
		if gap := next.at.Sub(last.at); next.member < 0 { // nobody took it up again
			moved = gap
		} else {
			longest[step], changed[step] = max(longest[step], gap), changed[step] || next.member != last.member
		}
		if last = next; next.at.Equal(end) {
			break
		}
	}
	for step, gap := range longest {
		if changed[step] {
			moved = max(moved, gap)
		} else {
			stayed = max(stayed, gap)
		}
	}
	return stayed, moved
}

package relay

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"
)

// The wait between reads grows from the first of these to the second while the outbox stays empty.
const shortestPoll, longestPoll = 10 * time.Millisecond, 50 * time.Millisecond

// term is a relay's work from taking the lease until it stops or something fails.
// All that it remembers can be found again, so the next term starts with nothing.
type term struct {
	*relay
	state    state
	producer *producer // nil after a refusal
	unread   unread
	highest  int64 // the highest seq read
	limits   flushLimits

	awaited     []string // the open transactions that could have a seq up to awaitedUpTo
	awaitedUpTo int64

	holds     holds
	retrying  holds // those whose first rows are being tried again
	nextRetry time.Time
}

func newTerm(r *relay, st state) *term {
	return &term{relay: r, state: st, unread: allUnread(), highest: math.MinInt64, limits: flushLimits{}, holds: holds{}}
}

// run publishes batches until stop ends. ctx bounds the work itself.
func (t *term) run(ctx, stop context.Context) error {
	defer t.closeProducer()
	if _, err := t.startProducer(ctx); err != nil {
		return err
	}
	t.started = true
	t.log.Info("postgres: this instance now relays the outbox", "id", t.state.id)
	for wait := shortestPoll; stop.Err() == nil; {
		began := time.Now()
		if err := t.retryHolds(ctx); err != nil {
			return err
		}
		found, err := t.publishNext(ctx)
		if err != nil {
			return err
		}
		wait = min(wait+time.Millisecond, longestPoll)
		if found {
			wait = shortestPoll
		}
		sleep(stop, wait-time.Since(began))
	}
	return nil
}

// publishNext deals with the next batch of unread rows, and reports whether there was one.
func (t *term) publishNext(ctx context.Context) (found bool, _ error) {
	final, err := t.boundUnread(ctx)
	if err != nil {
		return false, err
	}
	rows, err := t.db.read(ctx, t.unread, t.state, t.highest)
	if err == nil {
		err = t.deliver(ctx, rows, new(search))
	}
	if err != nil {
		return false, err
	}
	if len(rows) > 0 {
		last := rows[len(rows)-1].seq
		t.highest, final = max(t.highest, last), min(final, last)
	}
	t.unread = t.unread.without(rows).above(final)
	t.waits.Reset()
	return len(rows) > 0, nil
}

// boundUnread keeps the spans few, since each rolled-back row leaves one. It returns
// a number up to which no more rows can appear, or math.MinInt64 if it knows none.
func (t *term) boundUnread(ctx context.Context) (final int64, _ error) {
	if len(t.holds) == 0 {
		t.unread = t.unread.shortened()
	}
	if len(t.unread) <= maxSpans {
		return math.MinInt64, nil
	}
	// Joining spans would bring back the held rows between them, and reads would get no further.
	// So wait until the transactions that could fill a span have ended.
	writers, err := t.db.writers(ctx)
	if err != nil {
		return 0, err
	}
	if len(t.awaited) == 0 {
		t.awaited, t.awaitedUpTo = slices.Clone(writers), t.highest
	}
	if slices.Contains(writers, preparedWriter) { // It could be any of them.
		return math.MinInt64, nil
	}
	t.awaited = slices.DeleteFunc(t.awaited, func(w string) bool { return !slices.Contains(writers, w) })
	if len(t.awaited) > 0 {
		return math.MinInt64, nil
	}
	return t.awaitedUpTo, nil
}

// retryHolds tries the first row of each hold that is due. If that row is now published
// or was deleted, the rows behind it count as unread again.
func (t *term) retryHolds(ctx context.Context) error {
	began := time.Now()
	if len(t.holds) == 0 || began.Before(t.nextRetry) {
		return nil
	}
	t.nextRetry = began.Add(firstRetry / 4)
	if t.retrying = t.holds.takeDue(began); len(t.retrying) == 0 {
		return nil
	}
	var firsts []span
	for _, h := range t.retrying {
		firsts = append(firsts, span{h.first, h.first})
	}
	slices.SortFunc(firsts, func(a, b span) int { return cmp.Compare(a.first, b.first) })
	rows, err := t.db.read(ctx, slices.Compact(firsts), t.state, t.highest)
	if err == nil {
		err = t.deliver(ctx, rows, new(search))
	}
	for s, before := range t.retrying {
		if again := t.holds[s]; again == nil || again.first != before.first {
			t.unread = t.unread.from(before.first)
		}
	}
	// Retries get at most a quarter of the time.
	t.retrying, t.nextRetry = nil, time.Now().Add(max(3*time.Since(began), firstRetry/4))
	return err
}

// startProducer fences earlier producers and deletes what they published. It reports whether they had.
func (t *term) startProducer(ctx context.Context) (published bool, err error) {
	var end int64
	if t.producer, end, err = newProducer(ctx, t.cluster, t.state.id); err != nil {
		return false, err
	}
	err = readReceipts(ctx, t.cluster, t.producer.name, t.state.receiptOffset, end, func(ids []rowID, offset int64) error {
		published = true
		_, err := t.db.settle(ctx, &t.state, ids, offset)
		return err
	})
	if err == nil {
		// This fails if the lease has changed hands. A relay that takes it later fences this producer.
		_, err = t.db.settle(ctx, &t.state, nil, end)
	}
	return published, err
}

func (t *term) closeProducer() {
	if t.producer != nil {
		t.producer.Close()
		t.producer = nil
	}
}

// Package crash finds a record that kills its process, from what consumer-group
// commits say about the owners before this one.
//
// A partition is marked as running before its first call, and a clean end clears
// the mark. So a new owner that finds it knows of a crash. A bad deploy also dies
// again and again, so a record is blamed only when the process has died twice with
// that record alone running, and it lets other records go first in between.
// An owner that is cut off leaves the mark too; see [lifecycle.Restart].
package crash

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/keyweir/keyweir/internal/lifecycle"
	"github.com/keyweir/keyweir/internal/sched"
)

// mode is how a member runs its calls. It applies to all partitions, since any
// call can be the one that ends the process.
//
//	normal     -> closely     it takes on a partition whose last owner died
//	any        -> oneAtATime  it gets to where a partition's last two owners died
//	oneAtATime -> closely     the culprit is found, the suspects have run or taken too long to commit, or no call has come for a while
//	closely    -> normal      that while has passed, and its calls have returned
type mode int

const (
	normal     mode = iota
	closely         // it commits after every few records, so that another crash leaves few suspects
	oneAtATime      // it commits the name of each record before running it
)

const (
	// watchFor is how long a member must live for a crash to count as over.
	watchFor = 10 * time.Second
	// commitWait is how long a call waits for a commit that only helps to find a culprit.
	commitWait = time.Second
	// nameWait is how long it waits for one that names its record, without which it cannot run.
	nameWait = 10 * time.Second
	// mostSuspects bounds how long a member runs one record at a time. If the
	// culprit is further on, it takes more crashes to get there.
	mostSuspects = 2000
	// commitTimePerCrash bounds it too, where commits are slow, as transactions are. Two
	// network faults look like two crashes, and must not hold a healthy member for minutes.
	// A real culprit keeps crashing, so the time grows until it is reached.
	commitTimePerCrash = 5 * time.Second
	// turnLength is how much of a call's time uses up one suspect's turn; see [Config.MostTurns].
	turnLength = 100 * time.Millisecond
	// patience is how long a record that has been alone in a crash waits for another
	// record to show that the process can survive a call at all.
	patience = 2 * time.Second
	// badDeploy is how many records must each have been alone in a crash, with no call
	// survived, for the program to be taken for the cause.
	badDeploy = 3
)

// Config connects a [Watch] to its member.
type Config struct {
	// Commit commits every partition, with what [Watch.Note] returns for it.
	Commit func(context.Context) error
	// SetAlone is [sched.Scheduler.SetAlone].
	SetAlone func(bool)
	// Round is how many records may start between two commits, in mode closely.
	Round int
	// MostTurns is how many suspects one slow call may count as, if Round is several times the
	// concurrency. Slow calls cannot fill such a round between two periodic commits, so there are
	// fewer real suspects, and running a whole round of them alone would take minutes.
	MostTurns int
	Log       *slog.Logger
}

// Watch gates one member's calls.
type Watch struct {
	cfg       Config
	id        int64       // random, and not 0
	calm      atomic.Bool // no call has anything to wait for
	anyLosses atomic.Bool
	committer chan struct{} // held while committing

	mu       sync.Mutex // guards the fields below
	restart  lifecycle.Restart
	parts    map[sched.Name]*partition
	unmarked int // partitions
	mode     mode
	until    time.Time     // when the mode may end
	suspects int64         // records still to run one at a time
	budget   time.Duration // left for their commits
	allowed  int           // records that may start before the next commit
	stride   int           // replaces Round if it is more
	running  int           // records in calls that started before until
	largest  int           // batch
	isAlone  bool          // a call is running that no other may join

	sweepsFrom time.Time // zero unless parked keys are kept back; see [Watch.BeforeSweep]

	survived                bool      // a call has returned
	firstPutOff, lastPutOff time.Time // of records that wait for that

	commits, stored int       // the last one begun, and the last one confirmed
	failedAt        time.Time // of the last that failed
}

type partition struct {
	evidence
	marked bool // no call needs to wait for a commit of evidence.running
	// diedAlone is evidence.alone as the last owner left it.
	diedAlone int64

	// Waiting keys stay unfinished, so each owner tries them all again. Their number
	// tells how far it has got, and evidence.waiting how far the last one got.
	reached int64
	window  int64 // the suspects on either side of it
}

// New makes a watch with no partitions.
func New(cfg Config) *Watch {
	w := &Watch{cfg: cfg, id: 1 + rand.Int64N(1<<28-1), committer: make(chan struct{}, 1), parts: map[sched.Name]*partition{}}
	w.restart.At = time.Now()
	w.calm.Store(true)
	return w
}

// Open takes on a partition whose last commit has this note.
func (w *Watch) Open(name sched.Name, note []byte) {
	p := &partition{evidence: decode(note), marked: true}
	if p.owner == w.id { // this member lost the partition, as in a network fault, and has not died
		p.running, p.alone = false, 0
	}
	p.diedAlone = p.alone
	p.window = min(max(p.suspects, int64(w.cfg.Round)), mostSuspects)
	w.mu.Lock()
	defer w.mu.Unlock()
	p.inherit(&w.restart)
	if p.crashes >= 2 {
		w.cfg.Log.Warn("this partition's last owners died or were cut off soon after they started: running records one at a time, in case one of them is the cause",
			"topic", name.Topic, "partition", name.Index, "crashes", p.crashes)
		w.sweepsFrom = time.Now().Add(headStart)
	}
	w.parts[name] = p
	if len(p.losses) > 0 {
		w.anyLosses.Store(true)
	}
	if p.crashes > 0 {
		w.budget = max(w.budget, time.Duration(min(p.crashes-1, mostSuspects))*commitTimePerCrash)
		w.approach(p)
	}
}

// approach follows a step towards, or past, where the partition's last owner died.
func (w *Watch) approach(p *partition) {
	switch past := p.reached - p.waiting; {
	case past > p.window: // the watch may now run out
	case past >= -p.window && p.crashes >= 2 && (p.waiting > 0 || p.reached == 0) && w.budget > 0:
		w.suspects = max(w.suspects, p.window)
		w.setMode(oneAtATime)
	default:
		w.setMode(max(w.mode, closely))
	}
}

// follow notes how far the partitions of a call have got.
func (w *Watch) follow(call *sched.Call) {
	for _, r := range call.Records {
		if p := w.parts[r.Partition().Name]; p != nil && p.crashes > 0 {
			if waiting := int64(r.Partition().Waiting()); waiting > p.reached {
				// A commit's cost grows with the waiting keys, so they are frequent only near that point.
				p.reached, w.stride = waiting, int(max(waiting-p.waiting, p.waiting-waiting)/8)
				w.approach(p)
			}
		}
	}
}

func (w *Watch) setMode(m mode) {
	if (m == oneAtATime) != (w.mode == oneAtATime) {
		w.cfg.SetAlone(m == oneAtATime)
	}
	w.mode, w.until = m, time.Now().Add(watchFor)
	w.calm.Store(w.mode == normal && w.unmarked == 0)
}

// advance ends a mode whose time is up.
func (w *Watch) advance() {
	switch {
	case w.mode == normal || w.running > 0:
	case time.Since(w.lastPutOff) < time.Second: // that record is yet to run alone
	case w.mode == oneAtATime && (w.suspects <= 0 || w.budget <= 0 || time.Now().After(w.until)):
		w.suspects = 0
		w.setMode(closely)
		w.cfg.Log.Info("running records in parallel again")
	case time.Now().After(w.until):
		w.setMode(normal)
		w.stride, w.budget = 0, 0
		for _, p := range w.parts {
			p.crashes = 0
		}
	}
}

// OneAtATime reports whether each record runs with no other.
func (w *Watch) OneAtATime() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.mode == oneAtATime
}

// Fed says that the partition is about to get its first records.
func (w *Watch) Fed(name sched.Name) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if p := w.parts[name]; p != nil && !p.running {
		p.running, p.marked = true, false
		w.unmarked++
		w.calm.Store(false)
	}
}

// Drained says that the partition's calls have ended, and the process lives.
func (w *Watch) Drained(name sched.Name) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if p := w.parts[name]; p != nil {
		p.running, p.alone = false, 0
		if w.mode != oneAtATime { // what comes next may be a deploy that mends the handler
			p.crashes, p.losses = 0, nil
		}
	}
}

// Close forgets the partition.
func (w *Watch) Close(name sched.Name) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if p := w.parts[name]; p != nil {
		w.mark(p)
		delete(w.parts, name)
	}
}

func (w *Watch) mark(p *partition) {
	if !p.marked {
		p.marked = true
		w.unmarked--
		w.calm.Store(w.mode == normal && w.unmarked == 0)
	}
}

// Note returns what to commit for a partition with this lowest unfinished offset and so many waiting keys.
func (w *Watch) Note(name sched.Name, lowest int64, waiting int) []byte {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.advance()
	p := w.parts[name]
	if p == nil {
		return nil
	}
	p.losses = slices.DeleteFunc(p.losses, func(l loss) bool { return l.offset < lowest })
	note := p.evidence
	note.suspects, note.waiting = 0, int64(waiting)
	if note.alone == 0 {
		note.named = 0
	}
	if note.running {
		note.owner = w.id
	}
	if w.mode != normal {
		note.suspects = max(w.suspects, int64(w.running+w.cfg.Round+w.largest))
	}
	return note.encode()
}

// EndsProcess implements engine.Gate.
func (w *Watch) EndsProcess(r *sched.Record) bool {
	if !w.anyLosses.Load() {
		return false
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	p := w.parts[r.Partition().Name]
	return p != nil && p.blames(r.Offset)
}

// Enter implements engine.Gate.
func (w *Watch) Enter(call *sched.Call) (leave func(), ok bool) {
	if w.calm.Load() {
		return nil, true
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	wasAlone := w.mode == oneAtATime
	w.follow(call)
	defer w.extendHeadStart()
	w.advance()
	// Calls that the scheduler started before the mode began can still arrive together.
	switch {
	case w.isAlone:
		return nil, false
	case wasAlone && w.mode == oneAtATime && len(call.Records) == 1 && w.running == 0:
		r := call.Records[0]
		return w.enterAlone(call.Context, r.Partition().Name, r.Offset, r.Tries == sched.Tries{})
	}
	unmarked := func(r *sched.Record) bool {
		p := w.parts[r.Partition().Name]
		return p != nil && !p.marked
	}
	watched, n := w.mode != normal && time.Now().Before(w.until), len(call.Records)
	if watched {
		w.running, w.largest = w.running+n, max(w.largest, n)
	}
	// Work goes on without these commits if they fail, as they do during a rebalance.
	for time.Since(w.failedAt) > 5*commitWait && (watched && w.allowed <= 0 || slices.ContainsFunc(call.Records, unmarked)) {
		if !w.commit(call.Context, commitWait) {
			break
		}
	}
	if !watched {
		return nil, true
	}
	w.allowed -= n
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.running, w.survived = w.running-n, true
	}, true
}

func (w *Watch) enterAlone(ctx context.Context, name sched.Name, offset int64, untried bool) (leave func(), ok bool) {
	p := w.parts[name]
	if p == nil {
		return nil, false
	}
	if p.blames(offset) {
		// A record that was blamed before the last crash does not explain it, so the search goes on.
		if p.diedAlone == offset+1 {
			w.suspects, w.budget = 0, 0
			w.advance()
		}
		return nil, true
	}
	commit := func() bool {
		began := time.Now()
		defer func() { w.budget -= time.Since(began) }()
		return w.commit(ctx, nameWait)
	}
	lost, _ := p.count(offset)
	doubted := !w.survived && lost > 0
	if doubted && w.putOff() {
		return nil, false
	}
	w.running, w.isAlone = w.running+1, true
	if !doubted || w.losses() < badDeploy {
		p.alone, p.named = offset+1, time.Now().UnixMilli()
	}
	if !commit() {
		w.running, w.isAlone, p.alone = w.running-1, false, 0
		return nil, false
	}
	began := time.Now()
	return func() {
		turns := max(1, min(int(time.Since(began)/turnLength), w.cfg.MostTurns))
		w.mu.Lock()
		defer w.mu.Unlock()
		p.alone, p.losses = 0, slices.DeleteFunc(p.losses, func(l loss) bool { return l.offset == offset })
		// If the record is still unfinished, a death from now on must not count against it.
		commit()
		w.running, w.isAlone, w.survived = w.running-1, false, true
		if untried { // retries must not use up the suspects' turns
			w.suspects -= int64(turns)
			w.until = time.Now().Add(watchFor)
		}
		w.advance()
	}, true
}

// putOff reports whether a record should still wait for another to go first.
func (w *Watch) putOff() bool {
	w.lastPutOff = time.Now()
	if w.firstPutOff.IsZero() {
		w.firstPutOff = w.lastPutOff
	}
	return time.Since(w.firstPutOff) < patience
}

func (w *Watch) losses() (n int) {
	for _, p := range w.parts {
		n += len(p.losses)
	}
	return n
}

// commit reports whether a commit that began after the call to it was confirmed.
// Callers that come together share one. It lets go of the lock meanwhile.
func (w *Watch) commit(ctx context.Context, wait time.Duration) bool {
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	needed := w.commits + 1
	w.mu.Unlock()
	select {
	case w.committer <- struct{}{}:
		defer func() { <-w.committer }()
		w.mu.Lock()
	case <-ctx.Done():
		w.mu.Lock()
		return false
	}
	if w.commits >= needed {
		return w.stored >= needed
	}
	w.commits++
	var marking []*partition
	for _, p := range w.parts {
		if !p.marked {
			marking = append(marking, p)
		}
	}
	w.mu.Unlock()
	err := w.cfg.Commit(ctx)
	w.mu.Lock()
	for _, p := range marking {
		w.mark(p) // after a failure, the next periodic commit has the mark
	}
	if err != nil {
		w.failedAt = time.Now()
		return false
	}
	w.stored, w.allowed = w.commits, max(w.cfg.Round, w.stride)
	return true
}

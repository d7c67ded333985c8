package faults

import (
	"slices"
	"time"
)

const (
	session        = 3 * time.Second // also a share group's lock
	commitInterval = 250 * time.Millisecond
	heartbeat      = 300 * time.Millisecond
	drainTimeout   = 3 * time.Second

	// commitLag is the oldest work that a fault may cause to be repeated. A
	// group is left alone for this long before each fault that may cause any.
	commitLag = 1500 * time.Millisecond
)

// Kind is a kind of fault.
type Kind string

// The clean kinds, which must repeat nothing.
const (
	RollingRestart Kind = "rolling restart"
	FullRestart    Kind = "restart of all members"
	ScaleUp        Kind = "scale up"
	ScaleDown      Kind = "scale down"
	ShortFreeze    Kind = "SIGSTOP within the session"
)

// The kinds that may repeat their victims' latest work.
const (
	Kill            Kind = "SIGKILL"
	KillInRebalance Kind = "SIGKILL as another joins"
	Freeze          Kind = "SIGSTOP past the session"
	Cut             Kind = "cut, one member"
	CutAll          Kind = "cut, all members"
	BlackHole       Kind = "black hole, one member"
	BlackHoleAll    Kind = "black hole, all members"
	StopCutOff      Kind = "SIGTERM in a black hole"
	CoordinatorKill Kind = "coordinator killed"
	BrokerKill      Kind = "other broker killed"

	// Only in the flavour Table:
	DatabaseCrash        Kind = "database crashed"
	DatabaseCrashAndKill Kind = "database crashed, and SIGKILL"

	// Only with ExactlyOnce:
	LostEndTxn          Kind = "EndTxn answer lost"
	LostEndTxnAndCut    Kind = "EndTxn answer lost, then a cut"
	KillInTransaction   Kind = "SIGKILL in a transaction"
	FreezeInTransaction Kind = "SIGSTOP in a transaction"
	TxnCoordinatorKill  Kind = "transaction coordinator killed"
)

var (
	cleanKinds  = []Kind{RollingRestart, FullRestart, ScaleUp, ScaleDown, ShortFreeze}
	memberKinds = []Kind{Kill, KillInRebalance, Freeze, Cut, CutAll, BlackHole, BlackHoleAll, StopCutOff}
	brokerKinds = []Kind{CoordinatorKill, TxnCoordinatorKill, BrokerKill}

	databaseKinds    = []Kind{DatabaseCrash, DatabaseCrashAndKill}
	transactionKinds = []Kind{LostEndTxn, LostEndTxnAndCut, KillInTransaction, FreezeInTransaction}
)

func (k Kind) clean() bool { return slices.Contains(cleanKinds, k) }

func (k Kind) kills() bool { return k == Kill || k == KillInRebalance || k == KillInTransaction }

func (k Kind) freezes() bool { return k == Freeze || k == FreezeInTransaction }

// Fault is an entry in a group's log of faults, which never overlap.
type Fault struct {
	Kind    Kind
	Victims []string
	Start   time.Time
	Healed  time.Time // the victims are dead, thawed or connected again
	Settled time.Time // every member and partition has handled new records since

	// What it met at its start:
	Parked   bool // a parked key
	Overflow bool // a commit that points to a checkpoint in the group's own topic
}

func (f *Fault) hit(member string) bool { return slices.Contains(f.Victims, member) }

// faultLog is in order of time.
type faultLog []Fault

// excuse returns the index of the fault that may have kept a finished record
// from being committed, or -1. That takes a victim's work, from the moments
// before the fault or during it. Work from before the previous fault had settled
// is never excused, so a crash cannot answer for the clean handover before it.
// Nor does a fault count that had settled by lastCall, which may be zero.
//
// With ExactlyOnce the work may be of any age. It is as old as the brokers are slow
// to end a transaction, and the outputs show whether it had been committed.
func (log faultLog) excuse(finisher *Call, doneAt, lastCall, repeatedAt time.Time, once bool) int {
	for i := range log {
		f := &log[i]
		from := f.Start.Add(-commitLag)
		if i > 0 && log[i-1].Settled.After(from) {
			from = log[i-1].Settled
		}
		if !f.Kind.clean() && f.hit(finisher.Member) && repeatedAt.After(f.Start) && lastCall.Before(f.Settled) &&
			(once || doneAt.After(from)) && finisher.Start.Before(f.Healed) {
			return i
		}
	}
	return -1
}

// last returns the index of the last fault to start before at, or -1.
func (log faultLog) last(at time.Time) int {
	i, _ := slices.BinarySearchFunc(log, at, func(f Fault, at time.Time) int { return f.Start.Compare(at) })
	return i - 1
}

// killed reports whether the member had been killed by then.
func (log faultLog) killed(member string, by time.Time) bool {
	return slices.ContainsFunc(log, func(f Fault) bool {
		return f.Kind.kills() && f.hit(member) && f.Start.Before(by)
	})
}

// frozen returns the freeze past the session in which the member was at that time.
func (log faultLog) frozen(member string, at time.Time) *Fault {
	if i := log.last(at); i >= 0 && log[i].Kind.freezes() && log[i].hit(member) && at.Before(log[i].Healed.Add(thawGrace)) {
		return &log[i]
	}
	return nil
}

// thawGrace is how long a thawed member has to end the calls that it was frozen in.
const thawGrace = 500 * time.Millisecond

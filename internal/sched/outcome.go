package sched

import (
	"context"
	"time"
)

// Outcome is what came of a call.
type Outcome struct {
	// AllDone stands for a Done result for each record.
	AllDone bool
	// Results are those of the call's records, by index. A result holds only if
	// each earlier one of its chain is Done or Write.
	Results []Result

	// Evidence is what the call has shown of the handler's dependency.
	Evidence Evidence
	// Pause holds back the whole route, as a dependency that is down may ask.
	Pause time.Duration
}

// Result says what becomes of one record.
type Result struct {
	Action Action
	Wait   time.Duration // for Retry and Defer
	Tries  Tries         // the record's new counts; ignored for Again and Done
	Output Output        // for Write; with Done, it is kept for the source: see [Partition.ProgressAndOutputs]
	Err    error         // the cause, if the call did not succeed with this record
	Cause  string        // a short text by which records with the same Err are grouped
}

// Action is the kind of a [Result].
type Action uint8

// The actions. With any but Done, the record holds up its key.
const (
	Again Action = iota // it was not tried, and runs in its turn
	Done
	Retry // it failed, and runs after Wait
	Defer // it has not failed, and runs after Wait
	Write // it is done once its Output has been written
	Hold  // it stays unfinished for as long as its partition is open
)

// Output is something to write before a record is done. It takes no worker.
type Output interface {
	// Write returns Done, or Retry to be called again. It is never called for
	// two records of a chain at once.
	Write(ctx context.Context, r *Record) Result
	// Size is the memory that it takes.
	Size() int64
}

// Tries is the history of a record's calls. Waits are computed from it.
type Tries struct {
	Failed int32 // calls that held it
	Blamed int32 // those of them that count towards giving up on it
	Waits  int32 // for a dependency or an output
	// MaxBatch is set once a whole batch has failed with the record in it. It
	// then runs only with other such records, and with at most this many in all.
	MaxBatch int32
}

// Evidence is what a call has shown of its handler's dependency.
type Evidence uint8

// The kinds of evidence.
const (
	NoEvidence Evidence = iota
	Succeeded
	Failed      // perhaps because of the record
	Unavailable // the handler says that the dependency is at fault
)

// Package trial holds what the referee and every contestant share: the
// description of a trial, the records, the handler and the ledger that checks it.
package trial

import "time"

// Kind is how a trial is driven and measured.
type Kind string

// The kinds of trial.
const (
	Drain    Kind = "drain"    // a backlog and an empty handler, timed from the first record
	Window   Kind = "window"   // a backlog and a sleeping handler, timed after a warm-up
	Live     Kind = "live"     // records sent at a fixed rate, each timed from when it was due
	Handover Kind = "handover" // a backlog, and a rolling restart of the members
	Crowd    Kind = "crowd"    // live, with keys that fail through a restart until they are mended
	Waiting  Kind = "waiting"  // the same incident on a backlog, for what each waiting key costs
	Produce  Kind = "produce"  // the contestant sends, and the referee reads back
)

// Order is the order that a contestant promises, and so the one that is checked.
type Order string

// The orders. The zero value is order by key.
const (
	ByPartition Order = "partition"
	Unordered   Order = "none"
)

// Protocol is a group protocol.
type Protocol string

// The protocols. The zero value is the classic one.
const (
	KIP848 Protocol = "kip848"
	Share  Protocol = "share"
)

// Spread is how records are spread over keys.
type Spread string

// The spreads. The zero value picks keys at random, evenly.
const (
	Distinct Spread = "distinct" // keys in turn
	Hot      Spread = "hot"      // one key has a fifth of the records
	Zipf     Spread = "zipf"     // exponent 1.1
)

// Data describes a topic's content. Trials with equal Data share a backlog.
type Data struct {
	Records    int
	Partitions int
	Keys       int
	ValueBytes int
	BatchBytes int    // cap on the loader's batches, before compression
	Spread     Spread `json:",omitempty"`
	JSON       bool   `json:",omitempty"`
	Purchases  bool   // values are a [Purchase] in JSON
	Headers    int    `json:",omitempty"`
	Codec      string `json:",omitempty"` // gzip, snappy, lz4 or zstd
	Blank      bool   `json:",omitempty"` // pad values with one byte, to compress 100:1 or more
	// PartitionChains numbers records within their partition instead of their key.
	PartitionChains bool `json:",omitempty"`

	// The last CrowdKeys of the keys take turns to have one record in every CrowdEvery.
	CrowdKeys  int `json:",omitempty"`
	CrowdEvery int `json:",omitempty"`
	// The last FloodKeys of the keys are one tenant's. Each has one record, and they come before the others'.
	FloodKeys int `json:",omitempty"`
}

// Spec describes one trial.
type Spec struct {
	Kind Kind
	Data

	Order       Order         `json:",omitempty"`
	Protocol    Protocol      `json:",omitempty"`
	Members     int           // consumers in the group
	Concurrency int           // calls at once for each member, or senders
	Heartbeat   time.Duration `json:",omitempty"` // zero is the contestant's default
	BufferBytes int           `json:",omitempty"` // keyweir's, which Parallel Consumer matches; zero is the default
	PollRecords int           `json:",omitempty"` // for contestants that poll and wait
	LaneDepth   int           `json:",omitempty"` // records that each of the lanes can queue; zero is 128
	Telemetry   bool          `json:",omitempty"`
	Floor       bool          `json:",omitempty"` // the bare client also takes the steps that keyweir cannot leave out
	Sync        bool          `json:",omitempty"` // each send waits for its answer
	Tenants     bool          `json:",omitempty"` // keyweir is told each record's tenant
	Once        bool          `json:",omitempty"` // each record has one output, which must be seen exactly once
	Eager       bool          `json:",omitempty"` // Parallel Consumer starts calls while it commits a transaction

	Delay     time.Duration `json:",omitempty"` // a call's length
	SlowDelay time.Duration `json:",omitempty"` // the length of one call in a hundred
	Stagger   time.Duration `json:",omitempty"` // over which the ideal's goroutines start
	Failing   bool          `json:",omitempty"` // a tenth of records fail once
	Broken    bool          `json:",omitempty"` // the crowd's keys fail until they are mended
	Batch     int           `json:",omitempty"` // records in a call

	Warmup time.Duration `json:",omitempty"`
	Window time.Duration `json:",omitempty"` // zero makes a drain go on to the last record
	Idle   time.Duration `json:",omitempty"` // how long to measure idle CPU afterwards
	Rate   int           `json:",omitempty"` // records a second in a live trial
	// Rest is how long a crowd trial goes on sending after the restart begins, and again after the mending.
	Rest time.Duration `json:",omitempty"`
	// CatchUp is how long a crowd trial then waits for what is left. Zero is to the last record.
	CatchUp time.Duration `json:",omitempty"`
	// FromStart times a drain from the consumer's start and not its first record,
	// for backlogs of which the first fetch alone can hold a large part.
	FromStart bool `json:",omitempty"`
	Trace     bool `json:",omitempty"` // note when and where each record finished
}

// OnTimetable reports whether the referee sends the records while the contestant runs.
func (s *Spec) OnTimetable() bool { return s.Kind == Live || s.Kind == Crowd }

// Restarts reports whether a lone member is replaced during the trial.
func (s *Spec) Restarts() bool { return s.Kind == Crowd || s.Kind == Waiting }

// Job is a Spec with the names that the referee chose for one run of it.
type Job struct {
	Spec
	Contestant string
	Brokers    []string
	Topic      string
	Output     string // the topic of the outputs, if there are any
	Group      string
	Ledger     Layout
	Profile    string // path prefix of the profiles to write, if any
}

// Op is a request to a contestant's process.
type Op string

// The requests. Each is one line of JSON, answered by one line with a [Usage].
const (
	Open    Op = "open"     // take the Job
	Start   Op = "start"    // start a member
	Stop    Op = "stop"     // stop a member and wait for it
	StopAll Op = "stop-all" // stop every member at once and wait for them
	Mark    Op = "mark"     // only report
	Weigh   Op = "weigh"    // collect garbage, then report
	Send    Op = "send"     // run a produce trial, and report its timed part alone
)

// Request is one line to a contestant's process.
type Request struct {
	Op     Op
	Member int
	Job    *Job `json:",omitempty"`
}

// Usage is what a process has used so far. The JVM reports CPU alone.
type Usage struct {
	CPU        time.Duration
	Allocs     uint64
	AllocBytes uint64
	PeakHeap   uint64 // the most that any collection found live
	Heap       uint64 // what the latest collection found live

	// The answer to Send also has these.
	Sent, Timed int // records confirmed in all, and in the timed part
	Elapsed     time.Duration
}

// Since returns u less what had been used at an earlier time.
func (u Usage) Since(earlier Usage) Usage {
	u.CPU -= earlier.CPU
	u.Allocs -= earlier.Allocs
	u.AllocBytes -= earlier.AllocBytes
	return u
}

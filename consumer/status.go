package consumer

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/keyweir/keyweir/internal/engine"
	"github.com/keyweir/keyweir/internal/sched"
	"github.com/keyweir/keyweir/keying"
	"github.com/keyweir/keyweir/rebalance"
)

// State sums a consumer up in a word.
type State string

// The states. Where several apply, the first does.
const (
	StateStopped      State = "stopped"      // Run has returned
	StateStopping     State = "stopping"     // it is draining
	StateStuck        State = "stuck"        // a call has outlasted Config.StuckAfter
	StateDisconnected State = "disconnected" // it has not joined yet, or is out of touch with its group
	StateUnavailable  State = "unavailable"  // a handler's dependency is down
	StatePaused       State = "paused"       // every topic is paused
	StateWorking      State = "working"      // it has unfinished records, or does not know its lag yet
	StateIdle         State = "idle"
)

// Status is a view of a consumer. Counts are since it started.
type Status struct {
	State         State
	Concurrency   int
	Running       int // calls
	BufferedBytes int64
	Stuck         []StuckCall
	Topics        []TopicStatus // by name

	CancelledCalls int64 // cut short by a handover or a stop
	DataLosses     int64 // times that records were found deleted before they were handled

	// In a consumer group:
	Rebalances          int64
	LastRebalances      []Rebalance // up to ten, the latest last
	CommitFailures      int64
	CheckpointOverflows int64 // commits that left out some finished records, which a handover would repeat
	RereadBytes         int64 // fetched again for parked keys
	Transactions        int64 // committed, with ExactlyOnce
	FailedTransactions  int64 // aborted, or ended with no answer
	OneAtATime          bool  // after repeated crashes, it runs each record alone to find one that ends the process

	// In a share group:
	Lag          map[string]int64 // by topic, the whole group's unfinished records; a topic is left out while that is not known
	Waiting      int64            // the whole group's records that wait as copies in Config.GroupTopic; not in Lag
	Held         int              // records whose locks the member has
	Suspects     int              // those of them that may have caused a crash
	CanCopy      bool             // it can use Config.GroupTopic
	Renewals     int64
	Redeliveries int64
	AckFailures  int64
	LocksLost    int64
	Copies       int64 // records that it copied to Config.GroupTopic
	CopyFailures int64
	Discarded    int64 // records that it had to leave for the broker to discard
}

// Rebalance is this member's part in one rebalance.
type Rebalance struct {
	Ended          time.Time
	Took           time.Duration
	Partitions     int // that it owned afterwards
	CancelledCalls int
}

// StuckCall is a call that has outlasted [Config.StuckAfter], named by its first record.
type StuckCall struct {
	Topic     string
	Partition int32
	Offset    int64
	For       time.Duration
}

// TopicStatus is a view of one topic's handler.
type TopicStatus struct {
	Name        string
	Paused      bool
	Unavailable bool // the handler has said so, and no call has succeeded since
	Outage      bool // six or more records have failed since the last success, so retries are slowed
	Running     int
	Delivered   int64 // records given to the handler or refused by its codec, once for each attempt
	Finished    int64 // records that the consumer is through with, in any way
	Retries     int64
	DeadLetters int64
	Dropped     int64
	Emitted     int64 // records from Emit that the broker has confirmed

	// LagSkew is the [keying.Skew] of the owned partitions' lags.
	LagSkew float64
	// HottestKeyShare is the most frequent key's share, from 0 to 1, of a sample
	// of the records that this member fetched last.
	HottestKeyShare float64

	// Tenants are the ten with the most keys, if the topic has tenants.
	Tenants []TenantStatus

	Partitions []PartitionStatus // those that it owns, in order; none in a share group
}

// TenantStatus is a view of one tenant on this member.
type TenantStatus struct {
	Name        string
	Keys        int  // with unfinished records
	Running     int  // calls
	Unavailable bool // the handler has said so for this tenant, and none of its calls has succeeded since
}

// PartitionStatus is a view of one owned partition.
type PartitionStatus struct {
	Index int32
	// Lag is the offsets from the oldest unfinished record to the end of the
	// log, or -1 while that is not known.
	Lag int64
	// OldestAge is the age of that record, or 0 if there is none. It counts from the
	// record's timestamp, or from its fetch if the timestamp is not a plausible time.
	OldestAge     time.Duration
	BufferedBytes int64
	WaitingKeys   int   // whose first record has failed or was deferred
	ParkedKeys    int   // whose backlog is left in the log
	PausedBy      Limit // empty while it is being fetched
}

// Limit is a reason why a partition is not being fetched. The first two follow from [Config.BufferBytes].
type Limit string

// The limits.
const (
	LimitBuffer      Limit = "buffer"       // its records fill its share of the buffer
	LimitWaitingKeys Limit = "waiting_keys" // no more keys can wait
	LimitCheckpoint  Limit = "checkpoint"   // with ExactlyOnce, its progress cannot be read from Config.GroupTopic
)

// Status returns a view of the consumer. Its cost grows with the number of
// partitions and waiting keys, so call it about once a second at most.
func (c *Consumer) Status() Status {
	now := c.engine.Status(c.cfg.StuckAfter)
	s := Status{Concurrency: now.Concurrency, Running: now.Running, BufferedBytes: now.Bytes}
	for _, call := range now.Stuck {
		s.Stuck = append(s.Stuck, StuckCall(call))
	}
	member := c.source.status(&s)
	for _, rt := range c.engine.Routes() {
		s.Topics = append(s.Topics, topicStatus(rt.Topic(), rt, member))
	}
	s.State = s.state(c.phase.Load(), member.joined)
	if s.State == StateIdle && member.assigning {
		s.State = StateWorking
	}
	return s
}

func topicStatus(topic string, rt *engine.Route, member membership) TopicStatus {
	now := rt.Status()
	s := TopicStatus{
		Name: topic, Paused: now.Paused, Unavailable: now.Unavailable, Outage: now.Outage, Running: now.Running, Finished: now.Done,
		Retries: rt.Retries.Load(), DeadLetters: rt.DeadLetters.Load(), Dropped: rt.Dropped.Load(), Emitted: rt.Emitted.Load(),
		Delivered: rt.Delivered.Load(),
	}
	for _, tenant := range rt.BusiestTenants(10) {
		s.Tenants = append(s.Tenants, TenantStatus(tenant))
	}
	var lags []int64
	byIndex := func(a, b sched.Name) int { return cmp.Compare(a.Index, b.Index) }
	for _, name := range slices.SortedFunc(maps.Keys(now.Partitions), byIndex) {
		end, owned := member.ends[rebalance.Partition(name)]
		if !owned {
			continue
		}
		p := now.Partitions[name].Status()
		status := PartitionStatus{
			Index: name.Index, Lag: -1, BufferedBytes: p.Bytes, WaitingKeys: p.Waiting, ParkedKeys: p.Parked,
			PausedBy: Limit(engine.PauseText[now.Partitions[name].Paused()]),
		}
		if slices.Contains(member.unreadable, rebalance.Partition(name)) {
			status.PausedBy = LimitCheckpoint
		}
		if end == 0 || end > 0 && p.Lowest >= 0 {
			status.Lag = max(0, end-max(0, p.Lowest))
		}
		if !p.Oldest.IsZero() {
			status.OldestAge = max(0, time.Since(p.Oldest))
		}
		s.Partitions, lags = append(s.Partitions, status), append(lags, status.Lag)
	}
	s.LagSkew, s.HottestKeyShare = keying.Skew(lags), rt.Keys.HottestShare()
	return s
}

func (s Status) state(phase int32, joined bool) State {
	down := func(topic string) bool {
		return slices.ContainsFunc(s.Topics, func(t TopicStatus) bool { return t.Unavailable && (topic == "" || t.Name == topic) })
	}
	// A call that hangs on a dependency that is known to be down is the outage's doing.
	stuck := slices.ContainsFunc(s.Stuck, func(call StuckCall) bool { return !down(call.Topic) })
	switch {
	case phase == phaseStopped:
		return StateStopped
	case phase == phaseStopping:
		return StateStopping
	case stuck:
		return StateStuck
	case !joined:
		return StateDisconnected
	case down(""):
		return StateUnavailable
	case len(s.Topics) > 0 && !slices.ContainsFunc(s.Topics, func(t TopicStatus) bool { return !t.Paused }):
		return StatePaused
	case s.BufferedBytes > 0 || s.Running > 0 || s.Held > 0 || slices.ContainsFunc(s.Topics, mayHaveBacklog):
		return StateWorking
	}
	return StateIdle
}

func mayHaveBacklog(t TopicStatus) bool {
	return slices.ContainsFunc(t.Partitions, func(p PartitionStatus) bool { return p.Lag != 0 })
}

package consumer

import (
	"maps"
	"slices"
	"time"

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
	StateWorking      State = "working"      // it holds unfinished records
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
	CommitFailures      int64
	CheckpointOverflows int64 // commits that could not say all that was done
	RereadBytes         int64 // fetched again for parked keys

	// In a share group:
	Held         int // records whose locks the member has
	Renewals     int64
	Redeliveries int64
	AckFailures  int64
	LocksLost    int64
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
	Unavailable bool
	Running     int
	Finished    int64 // records that the consumer is through with, in any way
	Retries     int64
	DeadLetters int64
	Dropped     int64

	// LagSkew is the [keying.Skew] of the owned partitions' lags.
	LagSkew float64
	// HottestKeyShare is the most frequent key's share, from 0 to 1, of a sample
	// of the records that this member fetched last.
	HottestKeyShare float64

	Partitions []PartitionStatus // those that it owns, in order; none in a share group
}

// PartitionStatus is a view of one owned partition.
type PartitionStatus struct {
	Index int32
	// Lag is the offsets from the oldest unfinished record to the end of the
	// log, or -1 while that is not known.
	Lag int64
	// OldestAge is the age of that record by its timestamp, or 0 if there is none.
	OldestAge     time.Duration
	BufferedBytes int64
	ParkedKeys    int
}

// Status returns a view of the consumer. Its cost grows with the number of
// partitions and waiting keys, so call it about once a second at most.
func (c *Consumer) Status() Status {
	now := c.sched.Status(c.cfg.StuckAfter)
	s := Status{Concurrency: now.Concurrency, Running: now.Running, BufferedBytes: now.Bytes}
	for _, call := range now.Stuck {
		s.Stuck = append(s.Stuck, StuckCall(call))
	}
	var joined bool
	var ends map[rebalance.Partition]int64
	if c.group != nil {
		g := c.group.Status()
		joined, ends, s.CancelledCalls, s.DataLosses = g.Joined, g.Ends, g.Cancelled, g.DataLosses+c.catchUp.DataLosses.Load()
		s.Rebalances, s.CommitFailures, s.CheckpointOverflows, s.RereadBytes = g.Rebalances, g.CommitFailures, g.Overflows, c.catchUp.Bytes.Load()
	} else {
		q := c.queue.Status()
		joined, s.CancelledCalls, s.Held = q.Joined, q.Cancelled, q.Held
		s.Renewals, s.Redeliveries, s.AckFailures, s.LocksLost = q.Renewals, q.Redeliveries, q.AckFailures, q.LocksLost
	}
	for _, topic := range c.topics {
		s.Topics = append(s.Topics, c.routes[topic].status(ends))
	}
	s.State = s.state(c.phase.Load(), joined)
	return s
}

func (rt *route) status(ends map[rebalance.Partition]int64) TopicStatus {
	now := rt.sched.Status()
	s := TopicStatus{
		Name: rt.topic, Paused: now.Paused, Unavailable: now.Down, Running: now.Running, Finished: now.Done,
		Retries: rt.retries.Load(), DeadLetters: rt.deadLetters.Load(), Dropped: rt.dropped.Load(),
	}
	var lags []int64
	for _, index := range slices.Sorted(maps.Keys(now.Partitions)) {
		end, owned := ends[rebalance.Partition{Topic: rt.topic, Index: index}]
		if !owned {
			continue
		}
		p := now.Partitions[index].Status()
		status := PartitionStatus{Index: index, Lag: -1, BufferedBytes: p.Bytes, ParkedKeys: p.Parked}
		if end == 0 || end > 0 && p.Lowest >= 0 {
			status.Lag = max(0, end-max(0, p.Lowest))
		}
		if !p.Oldest.IsZero() {
			status.OldestAge = max(0, time.Since(p.Oldest))
		}
		s.Partitions, lags = append(s.Partitions, status), append(lags, status.Lag)
	}
	s.LagSkew, s.HottestKeyShare = keying.Skew(lags), rt.keys.HottestShare()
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
	case !slices.ContainsFunc(s.Topics, func(t TopicStatus) bool { return !t.Paused }):
		return StatePaused
	case s.BufferedBytes > 0 || s.Running > 0:
		return StateWorking
	}
	return StateIdle
}

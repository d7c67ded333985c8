package sched

import (
	"maps"
	"time"
)

// Running is a call or a write that has not returned, named by its first record.
type Running struct {
	Topic     string
	Partition int32
	Offset    int64
	For       time.Duration
}

// Status is a view of the scheduler at one instant.
type Status struct {
	Concurrency int
	Running     int
	Bytes       int64
	Stuck       []Running
}

// Status lists the calls and writes that have run for at least stuckAfter as stuck.
func (s *Scheduler) Status(stuckAfter time.Duration) Status {
	s.mu.Lock()
	defer s.mu.Unlock()
	// A call's start is known only to within a tick.
	return Status{Concurrency: s.limit, Running: s.running, Bytes: s.bytes, Stuck: s.runningFor(stuckAfter + tick)}
}

func (s *Scheduler) runningFor(least time.Duration) (calls []Running) {
	note := func(r *Record, started time.Duration) {
		if p := r.chain.part; s.now-started >= least {
			calls = append(calls, Running{p.Topic, p.Index, r.Offset, s.now - started})
		}
	}
	for _, w := range s.workers {
		for _, call := range w.calls {
			note(call.Records[0], call.started)
		}
	}
	for _, w := range s.writing {
		note(w.record, w.started)
	}
	return calls
}

// RouteStatus is a view of a route at one instant.
type RouteStatus struct {
	Running     int
	Done        int64
	Paused      bool
	Outage      bool // retries, or all calls, are paced as probes
	Unavailable bool // the handler says so, and no call has succeeded since
	Partitions  map[Name]*Partition
}

// Status returns the route's state.
func (rt *Route) Status() RouteStatus {
	rt.s.mu.Lock()
	defer rt.s.mu.Unlock()
	return RouteStatus{
		Running: rt.running, Done: rt.done, Paused: rt.paused, Partitions: maps.Clone(rt.parts),
		Outage: rt.health.state != healthy, Unavailable: rt.health.unavailable,
	}
}

// PartitionStatus is a view of a partition at one instant.
type PartitionStatus struct {
	Lowest  int64     // the lowest unfinished offset, or -1 if it is not known
	Oldest  time.Time // about when that record was written; zero if that is not known
	Bytes   int64
	Waiting int // keys whose first record has failed or was deferred
	Parked  int // keys

	Held       int // keys whose first record has nowhere to go
	OldestHeld int64
}

// Waiting returns [PartitionStatus.Waiting], at no cost.
func (p *Partition) Waiting() int {
	p.route.s.mu.Lock()
	defer p.route.s.mu.Unlock()
	return p.delayed
}

// Status returns the partition's state. Its cost grows with the number of keys.
func (p *Partition) Status() PartitionStatus {
	p.route.s.mu.Lock()
	defer p.route.s.mu.Unlock()
	status := PartitionStatus{Lowest: p.cursor(), Bytes: p.bytes + int64(p.keys)*keyCost, Waiting: p.delayed, Parked: p.parked}
	var oldest *chain
	for c := range p.chains.all() {
		first := c.first()
		if c.state == held {
			if status.Held == 0 || first < status.OldestHeld {
				status.OldestHeld = first
			}
			status.Held++
		}
		if first < status.Lowest || status.Lowest < 0 {
			status.Lowest, oldest = first, c
		}
	}
	switch {
	case oldest != nil && oldest.head != nil:
		status.Oldest = time.UnixMilli(writtenAt(oldest.head.millis, oldest.head.segment))
	case oldest != nil && oldest.writtenAt != 0:
		status.Oldest = time.Unix(int64(oldest.writtenAt), 0)
	case oldest == nil && p.inbox.head != nil:
		_, millis := p.inbox.first()
		status.Oldest = time.UnixMilli(writtenAt(millis, p.inbox.head))
	}
	return status
}

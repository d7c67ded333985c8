package sched

import (
	"maps"
	"time"
)

// Running is a call that has not returned, named by its first record.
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

// Status lists the calls that have run for at least stuckAfter as stuck.
func (s *Scheduler) Status(stuckAfter time.Duration) Status {
	s.mu.Lock()
	defer s.mu.Unlock()
	// A call's start is known only to within a tick.
	return Status{Concurrency: s.limit, Running: s.running, Bytes: s.bytes, Stuck: s.runningFor(stuckAfter + tick)}
}

func (s *Scheduler) runningFor(least time.Duration) (calls []Running) {
	for _, w := range s.workers {
		if call := w.call; call != nil && s.now-call.started >= least {
			r := call.Records[0]
			calls = append(calls, Running{call.route.Topic, r.Partition(), r.Offset, s.now - call.started})
		}
	}
	return calls
}

// RouteStatus is a view of a route at one instant.
type RouteStatus struct {
	Running    int
	Done       int64
	Paused     bool
	Down       bool
	Partitions map[int32]*Partition
}

// Status returns the route's state.
func (rt *Route) Status() RouteStatus {
	rt.s.mu.Lock()
	defer rt.s.mu.Unlock()
	return RouteStatus{Running: rt.running, Done: rt.done, Paused: rt.paused, Down: rt.down, Partitions: maps.Clone(rt.parts)}
}

// PartitionStatus is a view of a partition at one instant.
type PartitionStatus struct {
	Lowest int64     // the lowest unfinished offset, or -1 if it is not known
	Oldest time.Time // about that record's timestamp; zero if none is held
	Bytes  int64
	Parked int
}

// Status returns the partition's state.
func (p *Partition) Status() PartitionStatus {
	p.route.s.mu.Lock()
	defer p.route.s.mu.Unlock()
	status := PartitionStatus{Lowest: p.cursor(), Bytes: p.bytes, Parked: len(p.parked)}
	if p.inbox.head != nil {
		_, millis := p.inbox.first()
		status.Oldest = time.UnixMilli(millis)
	}
	for c := range p.chains.all() {
		if c.head == nil && c.parked == nil || c.first() >= status.Lowest && status.Lowest >= 0 {
			continue
		}
		status.Lowest = c.first()
		if c.head != nil {
			status.Oldest = c.head.Timestamp()
		} else if c.parked.millis != 0 {
			status.Oldest = time.UnixMilli(c.parked.millis)
		}
	}
	return status
}

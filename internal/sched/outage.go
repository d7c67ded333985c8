package sched

import (
	"slices"
	"time"
)

// OutageEvidence is how many different records must have failed, with no success
// since, for the handler's dependency to be taken for the cause.
const OutageEvidence = 6

// healthState is what a route believes of its handler's dependency.
//
//	healthy -> failing  enough evidence
//	any     -> down     enough evidence, the last of it Unavailable; or an Outcome.Pause
//	any     -> healthy  a success, or no record left to try
type healthState uint8

const (
	healthy healthState = iota
	failing             // retries are paced as probes; other records get their first try
	down                // every call is a probe
)

type health struct {
	state       healthState
	successes   int64
	failures    []position // of calls since the last success, each named by its first record
	unavailable bool       // the handler has said so of an untried record since then
	probes      int32
	nextProbe   time.Duration
}

type position struct {
	partition Name
	offset    int64
}

// probeIsDue sets the alarm if it is not.
func (rt *Route) probeIsDue() bool {
	if rt.s.clock() >= rt.health.nextProbe {
		return true
	}
	rt.s.wakeAt(rt.health.nextProbe)
	return false
}

func (rt *Route) noteStart(call *Call) {
	h := &rt.health
	call.successes, call.Outage = h.successes, h.state != healthy
	call.probe = h.state == down || h.state == failing && call.lane == retry
	if call.probe {
		rt.spaceProbes()
	}
}

func (rt *Route) spaceProbes() {
	h := &rt.health
	h.nextProbe = rt.s.after(rt.ProbeWait(h.probes))
	h.probes++
}

func (rt *Route) noteEvidence(call *Call, outcome *Outcome) {
	h := &rt.health
	switch outcome.Evidence {
	case Succeeded:
		h.successes++
		h.state, h.unavailable, h.failures = healthy, false, h.failures[:0]
		return
	case NoEvidence:
		if call.probe && (outcome.AllDone || len(outcome.Results) > 0 && outcome.Results[0].Action != Retry) {
			h.nextProbe = 0 // a record that was skipped or given up tested nothing, so try the next
		}
		return
	default:
	}

	first := call.Records[0]
	at := position{first.chain.part.Name, first.Offset}
	// A call during which another succeeded shows nothing. Nor do the halves of
	// a failed batch, which one bad record makes fail again and again.
	isHalf := outcome.Evidence == Failed && call.retryBatch && len(call.Records) > 1
	if call.successes == h.successes && !isHalf && len(h.failures) < OutageEvidence && !slices.Contains(h.failures, at) {
		h.failures = append(h.failures, at)
	}
	state := healthy
	switch enough := len(h.failures) >= OutageEvidence; {
	case outcome.Pause > 0, enough && outcome.Evidence == Unavailable:
		state = down
	case enough:
		state = failing
	}
	if h.state == healthy && state != healthy {
		h.probes = 0
		rt.spaceProbes()
	}
	h.state = max(h.state, state)
	if outcome.Evidence == Unavailable && (state == down || first.Tries.Waits == 0) {
		h.unavailable = true
	}
	if outcome.Pause > 0 {
		rt.notBefore = max(rt.notBefore, rt.s.after(outcome.Pause))
	}
}

// forgetOutageIfEmpty ends an outage that no record is left to test. The evidence
// stays, so that the next failure brings it back.
func (rt *Route) forgetOutageIfEmpty() {
	if rt.bytes == 0 && rt.keys == 0 {
		rt.health.state, rt.health.unavailable = healthy, false
	}
}

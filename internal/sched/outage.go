package sched

import (
	"slices"
	"time"
)

// OutageEvidence is how many different records must have failed, with no success
// since, for the handler's dependency to be taken for the cause.
const OutageEvidence = 6

// healthState is what a route or a tenant believes of its dependency.
//
//	healthy -> failing  enough evidence; never a tenant, whose plain errors are the route's
//	any     -> down     enough evidence, the last of it Unavailable; or an Outcome.Pause
//	any     -> healthy  a success, or no record left to try
type healthState uint8

const (
	healthy healthState = iota
	failing             // a record gets one try after each success, and its further tries are paced as probes
	down                // every call is a probe
)

type health struct {
	state       healthState
	unavailable bool // the handler has said so of an untried record since the last success
	probes      int32
	successes   int64
	failures    []witness // since the last success
	nextProbe   time.Duration
}

// witness is what a failure is counted by: a call's first record, or a tenant.
type witness struct {
	partition Name
	offset    int64
	tenant    string
}

// isPaced reports whether the chain's next try must be a probe.
func (rt *Route) isPaced(c *chain) bool {
	return rt.health.state == failing && c.delay == failed && rt.triedSinceSuccess(c)
}

func (rt *Route) triedSinceSuccess(c *chain) bool { return c.successes == uint32(rt.health.successes) }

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
	call.successes, call.Outage, call.Probe = h.successes, h.hasEvidence(), false
	if h.state == down || h.state == failing && call.lane == probes {
		call.Probe = true
		h.spaceProbes(rt)
	}
}

// hasEvidence also holds while an outage has no record left to test it.
func (h *health) hasEvidence() bool { return h.state != healthy || len(h.failures) >= OutageEvidence }

// InOutage reports whether a failure would now be put down to an outage.
func (rt *Route) InOutage() bool {
	rt.s.mu.Lock()
	defer rt.s.mu.Unlock()
	return rt.health.hasEvidence()
}

// InheritOutage takes over the evidence of an earlier process, unless a call has
// succeeded here. It is for a source whose records keep their counts in a restart.
func (rt *Route) InheritOutage() {
	rt.s.mu.Lock()
	defer rt.s.mu.Unlock()
	for h := &rt.health; h.successes == 0 && len(h.failures) < OutageEvidence; {
		h.failures = append(h.failures, witness{})
	}
}

func (h *health) spaceProbes(rt *Route) {
	h.nextProbe = rt.s.after(rt.ProbeWait(h.probes))
	h.probes++
}

func (h *health) succeeded() {
	h.successes++
	h.state, h.unavailable, h.failures = healthy, false, h.failures[:0]
}

func (rt *Route) noteEvidence(call *Call, outcome *Outcome) {
	h, t := &rt.health, call.tenant
	switch outcome.Evidence {
	case Succeeded:
		if h.succeeded(); t != nil {
			t.health.succeeded()
		}
		if rt.lanes[probes].hasWork() {
			rt.releaseProbes()
		}
	case NoEvidence:
		// A record that was skipped or given up has tested nothing, so the next probe need not wait.
		if !outcome.AllDone && (len(outcome.Results) == 0 || outcome.Results[0].Action == Retry) {
			return
		}
		if call.Probe {
			h.nextProbe = 0
		}
		if t != nil {
			t.health.nextProbe = 0
		}
	default:
		rt.noteFailure(call, outcome)
	}
}

// noteFailure counts no call during which another succeeded. Nor does it count the
// halves of a failed batch, which one bad record makes fail again and again.
func (rt *Route) noteFailure(call *Call, outcome *Outcome) {
	h, t, first := &rt.health, call.tenant, call.Records[0]
	by := witness{partition: first.chain.part.Name, offset: first.Offset}
	untried, counts := first.Tries.Waits == 0, call.successes == h.successes
	switch {
	case outcome.Evidence == Failed:
		h.failed(rt, by, counts && (!call.retryBatch || len(call.Records) == 1), failing)
	case t == nil || t == rt.noTenant:
		h.failed(rt, by, counts, down)
		h.saidUnavailable(rt, untried, outcome.Pause, &rt.notBefore)
	default:
		// Only several tenants together speak for the whole handler.
		t.health.failed(rt, by, call.tenantSuccesses == t.health.successes, down)
		t.health.saidUnavailable(rt, untried, outcome.Pause, &t.notBefore)
		h.tenantFailed(rt, t, counts)
	}
}

// failed adds a witness if it counts, and enters state once there are enough.
func (h *health) failed(rt *Route, by witness, counts bool, state healthState) {
	if counts && len(h.failures) < OutageEvidence && !slices.Contains(h.failures, by) {
		h.failures = append(h.failures, by)
	}
	if len(h.failures) >= OutageEvidence {
		h.enter(rt, state)
	}
}

// tenantFailed lets the plain errors of records give way, so that they cannot
// make one tenant's Unavailable hold everyone.
func (h *health) tenantFailed(rt *Route, t *tenant, counts bool) {
	h.failures = slices.DeleteFunc(h.failures, func(w witness) bool { return w.offset >= 0 })
	h.failed(rt, witness{offset: -1, tenant: t.name}, counts, down)
	h.unavailable = h.unavailable || h.state == down
}

func (h *health) saidUnavailable(rt *Route, untried bool, pause time.Duration, notBefore *time.Duration) {
	if pause > 0 {
		h.enter(rt, down)
		*notBefore = max(*notBefore, rt.s.after(pause))
	}
	h.unavailable = h.unavailable || untried || h.state == down
}

func (h *health) enter(rt *Route, state healthState) {
	if h.state == healthy {
		h.probes = 0
		h.spaceProbes(rt)
	}
	h.state = max(h.state, state)
}

// forgetOutageIfEmpty ends an outage that no record is left to test. The evidence
// stays, so that the next failure brings it back.
func (rt *Route) forgetOutageIfEmpty() {
	if rt.bytes == 0 && rt.keys == 0 {
		rt.health.state, rt.health.unavailable = healthy, false
	}
}

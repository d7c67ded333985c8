package engine

import (
	"slices"
	"time"

	"github.com/keyweir/keyweir/internal/sched"
)

const (
	pauseCheck = time.Second
	// heldReminder is how often records with nowhere to go are logged.
	heldReminder = time.Minute
)

// PauseText names the limits, in logs, the status and metrics.
var PauseText = map[sched.PauseReason]string{sched.BufferFull: "buffer", sched.TooManyKeys: "waiting_keys"}

// logPauses names the partitions that were paused at this check and the one
// before. Shorter pauses are how any backlog is read.
func (e *Engine) logPauses() {
	for _, rt := range e.Routes() {
		status, paused := rt.Status(), map[*sched.Partition]bool{}
		lasting := map[sched.PauseReason][]int32{}
		for name, p := range status.Partitions {
			reason := p.Paused()
			paused[p] = reason != sched.NotPaused
			if paused[p] && rt.wasPaused[p] {
				lasting[reason] = append(lasting[reason], name.Index)
			}
		}
		rt.wasPaused = paused
		if len(lasting) > 0 {
			rt.pauseLog.Do(func() { rt.logPaused(lasting, status) })
		}
	}
}

func (rt *Route) logPaused(lasting map[sched.PauseReason][]int32, status sched.RouteStatus) {
	for reason, partitions := range lasting {
		slices.Sort(partitions)
		log := rt.log.With("partitions", partitions[:min(len(partitions), 50)], "paused", len(partitions), "limit", PauseText[reason])
		switch {
		case reason == sched.TooManyKeys:
			log.Error("fetching is paused because too many keys are waiting: mend them, or raise BufferBytes",
				"max_waiting_keys", sched.MaxWaitingKeys(rt.e.cfg.BufferBytes))
		case status.Paused:
			log.Info("fetching is paused because the buffer is full and the topic is paused")
		case status.Outage:
			log.Warn("fetching is paused because the buffer is full and the handler is in an outage")
		default:
			log.Info("fetching is paused because the buffer is full: the handler is behind")
		}
	}
}

// logHeld counts the records with nowhere to go, and names the oldest, which
// holds its partition's commit. It does so when a burst of them has ended that was
// too large to log one by one, and as a reminder.
func (e *Engine) logHeld() {
	for _, rt := range e.Routes() {
		unlogged := rt.heldUnlogged.Swap(false)
		burstEnded := rt.heldBurst && !unlogged
		rt.heldBurst = unlogged
		if !burstEnded && time.Since(rt.heldCounted) < heldReminder {
			continue
		}
		rt.heldCounted = time.Now()
		var held int
		var oldest sched.PartitionStatus
		var where int32
		for name, p := range rt.Status().Partitions {
			status := p.Status()
			if status.Held > 0 && (held == 0 || status.Oldest.Before(oldest.Oldest)) {
				oldest, where = status, name.Index
			}
			held += status.Held
		}
		if held > 0 {
			rt.log.Error("records cannot succeed, and hold up their keys; this is the oldest: "+heldRemedy,
				"records", held, "partition", where, "offset", oldest.OldestHeld)
		}
	}
}

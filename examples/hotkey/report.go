package main

import (
	"time"

	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/examples/internal/demo"
	"github.com/keyweir/keyweir/examples/internal/draw"
	"github.com/keyweir/keyweir/examples/internal/measure"
)

const mebibyte = 1 << 20

// report prints a row for each step.
type report struct {
	*demo.Env
	outage
	e       *endpoints
	members []*consumer.Consumer
	start   time.Time

	// Over the rows:
	mostBacklog int64
	mostWaiting int
}

func (o outage) newReport(env *demo.Env, e *endpoints, members ...*consumer.Consumer) *report {
	env.Printf("One partition carries %d webhooks a second. Four in five are for %d tenants\n", perSecond, o.hosted)
	env.Printf("whose provider goes down for %s. The rest are for %d others.\n\n", draw.Time(time.Duration(o.during)*o.step), others)
	env.Printf("   time  provider      failing keys  their backlog     buffered  the others' p99\n")
	return &report{Env: env, outage: o, e: e, members: members, start: time.Now()}
}

func (r *report) row(step int) {
	state, waiting, buffered := "up", 0, int64(0)
	if r.e.down.Load() {
		state = "down"
	}
	if step == r.deployStep() {
		state += ", deploy"
	}
	for _, member := range r.members {
		status := member.Status()
		buffered += status.BufferedBytes
		for _, p := range status.Topics[0].Partitions {
			waiting += p.WaitingKeys
		}
	}
	backlog, p99 := r.e.backlog.Load(), r.e.latency.Swap(new(measure.Times)).Percentile(99)
	r.mostBacklog, r.mostWaiting = max(r.mostBacklog, backlog), max(r.mostWaiting, waiting)
	latency := draw.Time(p99)
	if p99 == 0 {
		latency = "stalled"
	}
	full := perSecond * 0.8 * float64(r.during) * r.step.Seconds()
	r.Printf("%5.1f s  %-12s  %12d  %5d %-10s %5d KiB  %7s %s\n", time.Since(r.start).Seconds(), state, waiting,
		backlog, draw.Bar(float64(backlog), full, 10), buffered>>10, latency, draw.Bar(p99.Seconds(), 0.2, 7))
}

func (r *report) summary() {
	backlog, counts := float64(r.mostBacklog*bodyBytes), r.e.ledger.Counts()
	var reread int64
	for _, member := range r.members {
		reread += member.Status().RereadBytes
	}
	r.Printf("\nThe others' p99: %s in the incident and its deploy, %s otherwise.\n",
		draw.Time(r.e.overall[1].Percentile(99)), draw.Time(r.e.overall[0].Percentile(99)))
	r.Printf("Up to %d keys were failing, with %.1f MiB of bodies, %.1f× the buffer.\n",
		r.mostWaiting, backlog/mebibyte, backlog/float64(r.buffer))
	r.Printf("Those waited in the log, from which %.1f MiB were read again.\n", float64(reread)/mebibyte)
	r.Printf("%d records: %v\n", counts.Sent, counts)
}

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
	c     *consumer.Consumer
	e     *endpoints
	start time.Time

	mostBacklog int64 // over the rows
}

func (o outage) newReport(env *demo.Env, c *consumer.Consumer, e *endpoints) *report {
	env.Printf("One partition carries %d webhooks a second for %d tenants. Four in five are\n", perSecond, others+1)
	env.Printf("for one tenant, whose endpoint goes down for %s. The buffer is %d KiB.\n\n", draw.Time(time.Duration(o.during)*o.step), o.buffer>>10)
	env.Printf("   time  hot tenant    its backlog               buffered  the others' p99\n")
	return &report{Env: env, outage: o, c: c, e: e, start: time.Now()}
}

func (r *report) row() {
	status, state := r.c.Status(), "up"
	if r.e.down.Load() {
		state = "down"
	}
	for _, p := range status.Topics[0].Partitions {
		if p.ParkedKeys > 0 {
			state += ", parked"
		}
	}
	backlog, p99 := r.e.backlog.Load(), r.e.latency.Swap(new(measure.Times)).Percentile(99)
	r.mostBacklog = max(r.mostBacklog, backlog)
	latency := draw.Time(p99)
	if p99 == 0 {
		latency = "stalled"
	}
	full := perSecond * 0.8 * float64(r.during) * r.step.Seconds()
	r.Printf("%5.1f s  %-12s  %5d %-18s %5d KiB  %7s %s\n", time.Since(r.start).Seconds(), state,
		backlog, draw.Bar(float64(backlog), full, 18), status.BufferedBytes>>10, latency, draw.Bar(p99.Seconds(), 0.1, 12))
}

func (r *report) summary() {
	backlog, counts := float64(r.mostBacklog*bodyBytes), r.e.ledger.Counts()
	r.Printf("\nThe others' p99 was %s while the hot tenant was down, and %s otherwise.\n",
		draw.Time(r.e.overall[1].Percentile(99)), draw.Time(r.e.overall[0].Percentile(99)))
	r.Printf("Its backlog reached %.1f MiB of bodies, %.1f× the buffer. It waited in the log,\n", backlog/mebibyte, backlog/float64(r.buffer))
	r.Printf("from which %.1f MiB were read again.\n", float64(r.c.Status().RereadBytes)/mebibyte)
	r.Printf("%d records: %v\n", counts.Sent, counts)
}

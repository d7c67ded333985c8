package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/keyweir/keyweir/examples/internal/demo"
	"github.com/keyweir/keyweir/examples/internal/measure"
)

const (
	others    = 100 // tenants, which get one record in five
	perSecond = 2500
	bodyBytes = 1024

	hostedPrefix = "hosted-"
)

// outage is the story, in steps of one row each.
type outage struct {
	hosted                int // tenants at the provider that goes down
	before, during, after int
	step                  time.Duration
	buffer                int64
}

func (o outage) deployStep() int { return o.before + o.during/2 }

// play sends steady traffic, and calls endOfStep after each step.
func (o outage) play(ctx context.Context, e *endpoints, send func(Webhook), endOfStep func(step int)) error {
	const interval = time.Second / perSecond
	sent, toHosted := 0, 0
	for step := range o.before + o.during + o.after {
		e.down.Store(o.before <= step && step < o.before+o.during)
		err := demo.Pace(ctx, int(o.step/interval), interval, func(int) {
			w := Webhook{Sent: time.Now(), Body: make([]byte, bodyBytes)}
			if sent++; sent%5 == 0 {
				w.Tenant = TenantID(fmt.Sprint("tenant-", sent/5%others))
			} else {
				w.Tenant = TenantID(fmt.Sprint(hostedPrefix, toHosted%o.hosted))
				toHosted++
				e.backlog.Add(1)
			}
			_, _ = rand.Read(w.Body) // never fails
			w.Seq = e.ledger.Sent(string(w.Tenant))
			send(w)
		})
		if err != nil {
			return err
		}
		endOfStep(step)
	}
	return nil
}

// endpoints stands in for the tenants' servers, and measures what reaches them.
type endpoints struct {
	ledger  measure.Ledger
	down    atomic.Bool                   // the provider
	backlog atomic.Int64                  // the hosted tenants' undelivered records
	latency atomic.Pointer[measure.Times] // the others', from send to delivery, in this step
	overall [2]measure.Times              // the same, while the provider is up and down
}

func newEndpoints() *endpoints {
	e := new(endpoints)
	e.latency.Store(new(measure.Times))
	return e
}

func (e *endpoints) post(ctx context.Context, w Webhook) error {
	switch {
	case !strings.HasPrefix(string(w.Tenant), hostedPrefix):
		if err := demo.Sleep(ctx, 5*time.Millisecond); err != nil {
			return err
		}
		phase := 0
		if e.down.Load() {
			phase = 1
		}
		e.latency.Load().Add(time.Since(w.Sent))
		e.overall[phase].Add(time.Since(w.Sent))
	case e.down.Load():
		return errors.New("503 Service Unavailable")
	default:
		e.backlog.Add(-1)
	}
	e.ledger.Handled(string(w.Tenant), w.Seq)
	return nil
}

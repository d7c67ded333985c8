package sched_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/keyweir/keyweir/internal/sched"
)

func TestFetchingWaitsLongOnlyWhileMoreRecordsCouldNotRunSooner(t *testing.T) {
	const moment = 20 * time.Millisecond
	for name, c := range map[string]struct {
		records, emptyPartitions int
		call                     time.Duration
		least, most              time.Duration
	}{
		"a short backlog":          {records: 20, call: time.Millisecond},
		"until it is short":        {records: 200, call: 2 * time.Millisecond, least: 200 * time.Millisecond, most: 400 * time.Millisecond},
		"slow calls":               {records: 200, call: 50 * time.Millisecond, least: time.Second, most: time.Second},
		"calls that do not return": {records: 200, call: time.Hour, least: moment, most: 6 * moment},
		"a partition with none":    {records: 200, emptyPartitions: 1, call: 2 * time.Millisecond, least: moment, most: moment},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t, 1, 1<<20)
				rt := r.route(sched.RouteConfig{})
				p, _ := r.open(rt, 0, 0, nil)
				for i := range c.emptyPartitions {
					r.open(rt, int32(1+i), 0, nil)
				}
				add(p, keyed(0, 1000, distinct(c.records)...))
				synctest.Wait()

				began, took := time.Now(), make(chan time.Duration, 1)
				go func() {
					r.WaitForWorkers(t.Context())
					took <- time.Since(began)
				}()
				for synctest.Wait(); len(took) == 0; {
					time.Sleep(c.call)
					r.succeed(r.calls()[0])
				}
				if waited := <-took; waited < c.least || waited > c.most {
					t.Errorf("it waited %v, want %v to %v", waited, c.least, c.most)
				}
			})
		})
	}
}

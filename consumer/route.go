package consumer

import (
	"cmp"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/keyweir/keyweir/internal/sched"
	"github.com/keyweir/keyweir/internal/telemetry"
)

// route runs one handler's calls for the scheduler.
type route struct {
	Handler
	c     *Consumer
	sched *sched.Route
	log   *slog.Logger

	process telemetry.Operation
	keys    telemetry.KeySample
	skew    telemetry.Sustained // belongs to Consumer.watch

	// Failures can come by the thousand. Each kind has its own allowance of
	// log lines, so that the common ones cannot drown out the grave.
	retryLog, deadLog, heldLog *rate.Limiter
	outageLog                  rate.Sometimes

	retries, deadLetters, dropped atomic.Int64
	slowFailure                   atomic.Pointer[time.Time] // of a dead letter
	keysChecked                   atomic.Int32
	wrongKey                      atomic.Bool
}

func (c *Consumer) newRoute(h Handler) *route {
	h.timeout = cmp.Or(h.timeout, c.cfg.CallTimeout)
	rt := &route{
		Handler: h, c: c, log: c.log.With("topic", h.topic), process: telemetry.Process(h.topic, c.cfg.Group),
		retryLog: rate.NewLimiter(1, 20), deadLog: rate.NewLimiter(1, 20), heldLog: rate.NewLimiter(1, 20),
		outageLog: rate.Sometimes{Interval: 30 * time.Second},
	}
	rt.keys.KeylessApart = c.cfg.Ordering != ByKey
	rt.sched = c.sched.Route(sched.RouteConfig{
		Topic: h.topic, Ordering: orderings[c.cfg.Ordering], Run: rt.run,
		Concurrency: h.concurrency, Limiter: h.limiter, Probes: c.cfg.Retry.waits(maxProbeWait),
		MaxRecords: h.batch.MaxRecords, MaxBytes: h.batch.MaxBytes, MaxWait: h.batch.MaxWait,
	})
	return rt
}

// checksKeyOf picks the first records and then a sample, since deriving a key
// costs about as much as the rest of a record's handling.
func (rt *route) checksKeyOf(r *sched.Record) bool {
	const first, every = 1000, 61
	return !rt.wrongKey.Load() && (r.Offset%every == 0 || rt.keysChecked.Load() < first && rt.keysChecked.Add(1) > 0)
}

var errGoexit = errors.New("the function called runtime.Goexit, as testing's Fatal does")

func (rt *route) run(call *sched.Call) {
	if group := rt.c.group; group != nil && !group.Live() {
		call.RetryTogether(100*time.Millisecond, false)
		return
	}
	if rt.one == nil {
		rt.runBatch(call)
		return
	}
	r := call.Records[0]
	if r.State != nil && settled(r) {
		dismissIfGone(r)
		rt.buryDead(call)
		return
	}
	scope := rt.begin(call)
	err := errGoexit
	defer func() {
		if rt.judge(call, call.Records, rt.end(&scope, err)); !r.Done {
			rt.buryDead(call)
		}
	}()
	err = rt.one(scope.ctx, rt, r)
}

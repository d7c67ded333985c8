package engine

import (
	"cmp"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/keyweir/keyweir/internal/sched"
	"github.com/keyweir/keyweir/internal/telemetry"
)

// Policy is the settings that a handler may have for itself.
type Policy struct {
	Ordering   sched.Ordering
	Retry      Retry // here a MaxAttempts of 0 is no limit
	DeadLetter DeadLetter
}

// PolicyOf returns a handler's own settings, and the engine's where it has none.
func (e *Engine) PolicyOf(spec Spec) Policy {
	p := Policy{*cmp.Or(spec.Ordering, &e.cfg.Ordering), *cmp.Or(spec.Retry, &e.cfg.Retry), *cmp.Or(spec.DeadLetter, &e.cfg.DeadLetter)}
	p.Retry.CountInOutages = p.Retry.MaxAttempts > 0
	if p.DeadLetter.IsSet() {
		p.Retry.MaxAttempts = cmp.Or(p.Retry.MaxAttempts, 10)
	}
	return p
}

// Route runs one handler's calls.
type Route struct {
	*sched.Route
	e       *Engine
	spec    Spec
	policy  Policy
	tracker Tracker
	log     *slog.Logger
	process telemetry.Operation

	Keys                                   telemetry.KeySample
	Retries, DeadLetters, Dropped, Emitted atomic.Int64
	Delivered                              atomic.Int64 // records given to the codec and the handler, once for each attempt

	// Failures can come by the thousand. Each kind has its own allowance of
	// log lines, so that the common ones cannot drown out the grave.
	retryLog, deadLog, heldLog *rate.Limiter
	outageLog, pauseLog        rate.Sometimes
	outageLogged               atomic.Bool
	wasPaused                  map[*sched.Partition]bool // belongs to logPauses
	heldUnlogged               atomic.Bool
	heldBurst                  bool      // belongs to logHeld
	heldCounted                time.Time // belongs to logHeld

	keysChecked atomic.Int32
	wrongKey    atomic.Bool
}

// AddRoute adds the route of spec.Topic. Calls to it and to RemoveRoute must not overlap.
func (e *Engine) AddRoute(spec Spec) *Route {
	spec.Timeout = cmp.Or(spec.Timeout, e.cfg.CallTimeout)
	rt := &Route{
		e: e, spec: spec, policy: e.PolicyOf(spec),
		log: e.log.With("topic", spec.Topic), process: telemetry.Process(spec.Topic, e.cfg.Group),
		retryLog: rate.NewLimiter(1, 20), deadLog: rate.NewLimiter(1, 20), heldLog: rate.NewLimiter(1, 20),
		outageLog: rate.Sometimes{Interval: 30 * time.Second}, pauseLog: rate.Sometimes{Interval: 30 * time.Second},
		heldCounted: time.Now(),
	}
	if spec.NewTracker != nil {
		rt.tracker = spec.NewTracker(Group{Name: e.cfg.Group, Shared: e.cfg.Shared, Log: rt.log})
	}
	rt.Keys.KeylessApart = rt.policy.Ordering != sched.ByKey
	limits := sched.RouteConfig{
		Ordering: rt.policy.Ordering, Run: rt.run, Concurrency: spec.Concurrency, Limiter: spec.Limiter, ProbeWait: rt.policy.Retry.probeWait,
		MaxRecords: spec.MaxRecords, MaxBytes: spec.MaxBytes, MaxWait: spec.MaxWait, TenantLimits: spec.TenantLimits,
		Exact: e.cfg.ExactlyOnce,
	}
	if spec.Tenant != nil {
		limits.Tenants = rt.tenants
	}
	rt.Route = e.Route(limits)
	i, _ := slices.BinarySearchFunc(e.Routes(), spec.Topic, byTopic)
	e.routes.Store(new(slices.Insert(slices.Clone(e.Routes()), i, rt)))
	return rt
}

// RemoveRoute removes a route whose partitions are closed.
func (e *Engine) RemoveRoute(topic string) {
	if rt := e.RouteOf(topic); rt != nil {
		e.routes.Store(new(slices.DeleteFunc(slices.Clone(e.Routes()), func(other *Route) bool { return other == rt })))
		rt.Remove()
	}
}

// Routes returns the routes in order of their topics. The caller must not change the slice.
func (e *Engine) Routes() []*Route { return *e.routes.Load() }

// RouteOf returns nil if the topic has no route.
func (e *Engine) RouteOf(topic string) *Route {
	routes := e.Routes()
	if i, found := slices.BinarySearchFunc(routes, topic, byTopic); found {
		return routes[i]
	}
	return nil
}

func byTopic(rt *Route, topic string) int { return cmp.Compare(rt.spec.Topic, topic) }

// Topic names the route in logs and telemetry.
func (rt *Route) Topic() string { return rt.spec.Topic }

// Around returns the middleware, or nil.
func (rt *Route) Around() Around { return rt.spec.Around }

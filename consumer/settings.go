package consumer

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"time"

	"golang.org/x/time/rate"

	"github.com/keyweir/keyweir/internal/engine"
	"github.com/keyweir/keyweir/internal/sched"
)

// Matching returns a copy of h for every topic that pattern matches, now or later,
// in place of its own. That one gives only the types and the codec, and
// [Message.Topic] has the real name. Anchor the pattern to match whole names.
//
// A new topic is found within seconds and read from its first record. Each topic has
// its own limits and outages, but a rate limiter is shared. The consumer's
// dead-letter topics never match, nor do names that start with "_" or "keyweir.".
// It needs a consumer group.
func (h Handler) Matching(pattern *regexp.Regexp) Handler {
	var err error
	if pattern == nil {
		err = errors.New("the pattern given to Matching is nil")
	}
	return h.with(err, func(spec *engine.Spec) { spec.Pattern = pattern })
}

// WithRetry returns a copy of h with its own [Config.Retry].
func (h Handler) WithRetry(retry Retry) Handler {
	retry = retry.withDefaults()
	return h.with(retry.validate(), func(spec *engine.Spec) { spec.Retry = new(retry.forEngine()) })
}

// WithDeadLetter returns a copy of h with its own [Config.DeadLetter]. The zero
// value is nowhere.
func (h Handler) WithDeadLetter(to DeadLetter) Handler {
	return h.with(to.validate(), func(spec *engine.Spec) { spec.DeadLetter = new(to.forEngine()) })
}

// WithOrdering returns a copy of h with its own [Config.Ordering].
func (h Handler) WithOrdering(ordering Ordering) Handler {
	var err error
	own, known := orderings[ordering]
	if !known {
		err = fmt.Errorf("WithOrdering is given %d: want ByKey, ByPartition or Unordered", ordering)
	}
	return h.with(err, func(spec *engine.Spec) { spec.Ordering = &own })
}

// WithConcurrency returns a copy of h that runs at most n calls at once, which
// leaves the rest of [Config.Concurrency] to other topics.
func (h Handler) WithConcurrency(n int) Handler {
	return h.with(checkConcurrency("WithConcurrency", n), func(spec *engine.Spec) { spec.Concurrency = n })
}

// WithRateLimit returns a copy of h that takes a token from limiter for each
// call, retries included. Records wait for tokens without holding a worker. The
// limiter may be shared by several handlers, and changed while they run.
func (h Handler) WithRateLimit(limiter *rate.Limiter) Handler {
	var err error
	if limiter == nil || limiter.Burst() < 1 && limiter.Limit() != rate.Inf {
		err = errors.New("WithRateLimit needs a limiter with a burst of at least 1")
	}
	return h.with(err, func(spec *engine.Spec) { spec.Limiter = limiter })
}

// WithTimeout returns a copy of h with its own [Config.CallTimeout].
func (h Handler) WithTimeout(timeout time.Duration) Handler {
	return h.with(checkDuration("WithTimeout", timeout), func(spec *engine.Spec) { spec.Timeout = timeout })
}

// TenantLimits apply to each tenant of a topic from [keyweir.Topic.WithTenant], on
// each member. A batch is one call.
type TenantLimits struct {
	// Concurrency is how many of a tenant's calls may run at once. Default: no limit.
	Concurrency int
	// Rate is how many of them may start in a second, retries included. They are
	// spaced evenly. Default: no limit.
	Rate float64
}

// WithTenantLimits returns a copy of h that holds each tenant to limits, even
// while workers are idle. Records wait without holding a worker.
func (h Handler) WithTenantLimits(limits TenantLimits) Handler {
	const slowest = 1e-6 // a call in eleven days
	var err error
	switch {
	case h.spec().Tenant == nil:
		err = errors.New("WithTenantLimits needs a topic with tenants: use Topic.WithTenant")
	case limits.Concurrency < 0:
		err = fmt.Errorf("TenantLimits.Concurrency is %d: want at least 1, or 0 for no limit", limits.Concurrency)
	case limits.Rate != 0 && limits.Rate < slowest || math.IsNaN(limits.Rate):
		err = fmt.Errorf("TenantLimits.Rate is %v: want at least %v calls a second, or 0 for no limit", limits.Rate, slowest)
	}
	return h.with(err, func(spec *engine.Spec) {
		spec.TenantLimits = sched.TenantLimits{Concurrency: limits.Concurrency}
		if limits.Rate >= slowest {
			spec.TenantLimits.Interval = time.Duration(float64(time.Second) / limits.Rate)
		}
	})
}

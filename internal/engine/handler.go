package engine

import (
	"context"
	"regexp"
	"time"

	"golang.org/x/time/rate"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/internal/sched"
)

// Handler is the type behind consumer.Handler. It has no exported field, so
// users see none, and the test kit can still get at it by a conversion.
type Handler struct{ spec Spec }

// NewHandler wraps spec.
func NewHandler(spec Spec) Handler { return Handler{spec} }

// Spec returns a copy of what h wraps.
func (h Handler) Spec() Spec { return h.spec }

// Spec is a handler without its type parameters, and its limits.
type Spec struct {
	Topic   string
	Pattern *regexp.Regexp // if set, it chooses the topics, and Topic names none
	Err     error          // what is wrong with it, if anything

	Concurrency          int
	Limiter              *rate.Limiter
	Timeout              time.Duration
	MaxRecords, MaxBytes int
	MaxWait              time.Duration

	// These replace the engine's, if they are set.
	Ordering   *sched.Ordering
	Retry      *Retry
	DeadLetter *DeadLetter

	Around       Around     // may be nil
	Tenant       TenantFunc // nil without tenants
	TenantLimits sched.TenantLimits

	NewTracker func(Group) Tracker // nil for most handlers

	// One of these is set. They turn panics into errors, and their errors have
	// this package's marks.
	One      func(ctx context.Context, rt *Route, r *sched.Record, headers keyweir.Headers) error
	NewBatch func(size int) Batch
}

// Around surrounds the call of a handler with these records.
type Around func(ctx context.Context, records []*sched.Record, call func(context.Context) error) error

// Batch collects decoded records and then calls the handler with them.
type Batch interface {
	Add(ctx context.Context, rt *Route, r *sched.Record, headers keyweir.Headers) error
	// Run may return [RecordErrors].
	Run(ctx context.Context, rt *Route) error
}

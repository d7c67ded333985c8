// Package engine runs one call: it decodes the records, calls the handler, and
// returns what came of it as a [sched.Outcome]. It knows no kind of group. What a
// source has to say about a call goes through [Gate], and about a record through
// [sched.Ticket].
package engine

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/semconv/v1.45.0/messagingconv"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/internal/client"
	"github.com/keyweir/keyweir/internal/sched"
	"github.com/keyweir/keyweir/internal/telemetry"
)

// Config is an engine's settings, already checked and with their defaults.
type Config struct {
	Cluster     keyweir.Cluster // for its logger and telemetry
	Group       string
	Shared      bool // it is a share group
	ExactlyOnce bool
	Concurrency int
	BufferBytes int64
	Ordering    sched.Ordering
	CallTimeout time.Duration
	Retry       Retry
	DeadLetter  DeadLetter
	OnFlow      func() // see [sched.Config]
}

// Gate lets a source hold calls back.
type Gate interface {
	// Enter is asked before each call. If it returns false, the records are offered
	// again a moment later. Otherwise leave, if not nil, is called after the call.
	Enter(call *sched.Call) (leave func(), ok bool)

	// EndsProcess reports whether the record is known to kill whatever runs it.
	EndsProcess(r *sched.Record) bool
}

// Engine runs the calls of several routes.
type Engine struct {
	*sched.Scheduler

	// These may be set before Start.
	Gate    Gate
	Letters map[string]LetterWriter // for each dead-letter topic
	Outputs Outputs

	cfg      Config
	log      *slog.Logger
	routes   atomic.Pointer[[]*Route] // by topic; the slice is replaced, never changed
	drops    chan struct{}            // limits the calls to Drop, which may count on the limit that handlers have
	quit     context.CancelFunc
	watching sync.WaitGroup

	tracer          *telemetry.Tracer
	sends           telemetry.Sends // of dead letters
	processDuration metric.Float64Histogram
}

// maxWrites is how many records' outputs may be on their way to the broker at once.
const maxWrites = 2048

// New makes an engine with no routes.
func New(cfg Config) (*Engine, error) {
	e := &Engine{
		Scheduler: sched.New(sched.Config{
			Concurrency: cfg.Concurrency, Writes: max(cfg.Concurrency, maxWrites), Budget: cfg.BufferBytes, OnFlow: cfg.OnFlow,
		}),
		cfg: cfg, log: client.Logger(cfg.Cluster).With("group", cfg.Group), tracer: telemetry.NewTracer(cfg.Cluster),
		drops: make(chan struct{}, cfg.Concurrency),
	}
	meter := telemetry.Meter(cfg.Cluster)
	process, processErr := messagingconv.NewProcessDuration(meter, telemetry.Seconds)
	sends, sendsErr := telemetry.NewSends(meter)
	if err := errors.Join(processErr, sendsErr); err != nil {
		return nil, fmt.Errorf("Cluster.MeterProvider: %w", err)
	}
	e.routes.Store(new([]*Route))
	e.processDuration, e.sends = process.Inst(), sends
	return e, nil
}

// Start must be called before the first partition is opened, and be followed by Close.
func (e *Engine) Start() {
	e.Scheduler.Start()
	var ctx context.Context
	ctx, e.quit = context.WithCancel(context.Background())
	e.watching.Go(func() { client.Every(ctx, pauseCheck, e.logPauses) })
	e.watching.Go(func() { client.Every(ctx, pauseCheck, e.logHeld) })
}

// Close stops the engine, after every partition has been closed. It returns the
// calls that have not returned.
func (e *Engine) Close() []sched.Running {
	e.quit()
	e.watching.Wait()
	return e.Scheduler.Close()
}

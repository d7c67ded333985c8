package consumer

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"

	"go.opentelemetry.io/otel/trace"

	"github.com/keyweir/keyweir/internal/client"
	"github.com/keyweir/keyweir/internal/deadletter"
	"github.com/keyweir/keyweir/internal/engine"
	"github.com/keyweir/keyweir/internal/output"
	"github.com/keyweir/keyweir/internal/telemetry"
	"github.com/keyweir/keyweir/rebalance"
)

// Consumer is one member of a group, with its handlers. Its methods are safe to
// call from any goroutine, handlers and hooks included, before and during Run.
type Consumer struct {
	cfg     Config
	log     *slog.Logger
	engine  *engine.Engine
	source  source
	outputs *output.Topics
	phase   atomic.Int32

	topics       []string // those that handlers name, sorted
	patterns     []engine.Spec
	letterTopics []string

	routing   sync.Mutex // held while routes are added, removed or paused
	allPaused bool
	trackers  map[string]func() // how to stop each topic's
	values    context.Context   // Run's

	skew map[string]*telemetry.Sustained // belongs to watch
}

// source is where records come from: a member of a consumer group or of a share group.
type source interface {
	// run feeds the engine until ctx ends, and closes every partition that it opened.
	run(ctx context.Context) error
	// reflow says that a partition has become full, or has room again.
	reflow()
	// status fills in the source's counts.
	status(*Status) membership
	// readings are the metrics that only this kind of source has.
	readings() []reading[Status]
}

// membership is a source's place in its group.
type membership struct {
	joined     bool
	assigning  bool                          // partitions are on their way to it
	ends       map[rebalance.Partition]int64 // of the partitions that it owns
	unreadable []rebalance.Partition         // those that wait for their checkpoint
}

const (
	phaseNew int32 = iota
	phaseRunning
	phaseStopping
	phaseStopped
)

// New checks the settings and the handlers, one for each topic. It does not connect.
func New(cfg Config, handlers ...Handler) (*Consumer, error) {
	c, err := build(cfg.withDefaults(), handlers)
	if err != nil {
		return nil, fmt.Errorf("consumer: %w", err)
	}
	return c, nil
}

func build(cfg Config, handlers []Handler) (_ *Consumer, err error) {
	if err := cfg.validate(); err != nil {
		return nil, err
	}
	c := &Consumer{
		cfg: cfg, log: client.Logger(cfg.Cluster).With("group", cfg.Group),
		outputs: &output.Topics{Cluster: cfg.Cluster}, trackers: map[string]func(){},
	}
	c.engine, err = engine.New(engine.Config{
		Cluster: cfg.Cluster, Group: cfg.Group, Shared: cfg.Share != nil, Concurrency: cfg.Concurrency, BufferBytes: cfg.BufferBytes,
		Ordering: orderings[cfg.Ordering], CallTimeout: cfg.CallTimeout, ExactlyOnce: cfg.ExactlyOnce,
		Retry: cfg.Retry.forEngine(), DeadLetter: cfg.DeadLetter.forEngine(),
		OnFlow: func() { c.source.reflow() },
	})
	if err != nil {
		return nil, err
	}
	if err := c.addHandlers(handlers); err != nil {
		return nil, err
	}
	if cfg.Share != nil {
		c.source, err = newQueueSource(c)
	} else {
		c.source, err = newGroupSource(c)
	}
	return c, err
}

// Run joins the group and handles records until ctx ends. Then it lets running
// calls finish, commits and leaves, all within the drain limit plus 10 s, and
// returns nil if that was clean. Handlers' contexts have ctx's values but do not
// end with it.
//
// An unreachable broker, a refused login or a missing topic makes Run fail
// within seconds. Once it is running, it rides out broker outages.
// [Consumer.Status] tells when it has joined. A consumer runs once.
func (c *Consumer) Run(ctx context.Context) error {
	if !c.phase.CompareAndSwap(phaseNew, phaseRunning) {
		return errors.New("consumer: Run was already called: make a new consumer")
	}
	defer c.phase.Store(phaseStopped)
	defer context.AfterFunc(ctx, func() { c.phase.CompareAndSwap(phaseRunning, phaseStopping) })()
	if err := c.run(ctx); err != nil {
		return fmt.Errorf("consumer: %w", err)
	}
	return nil
}

func (c *Consumer) run(ctx context.Context) (err error) {
	c.engine.Letters = map[string]engine.LetterWriter{}
	for _, topic := range c.letterTopics {
		letters, err := deadletter.Open(ctx, c.cfg.Cluster, topic)
		if err != nil {
			if errors.Is(ctx.Err(), context.Canceled) { // a stop, which fails whatever start-up was doing
				return nil
			}
			return err
		}
		defer letters.Close()
		c.engine.Letters[topic] = letters
	}
	if c.outputs.Admin, err = client.New(c.cfg.Cluster, nil); err != nil { // connects only if a handler emits
		return err
	}
	defer c.outputs.Admin.Close()
	c.engine.Outputs.Topics = c.outputs
	if !c.cfg.ExactlyOnce {
		c.engine.Outputs.Writer = &output.Writer{Topics: c.outputs}
		defer c.engine.Outputs.Writer.Close()
	}
	c.values = ctx
	defer c.stopTrackers()
	for _, route := range c.engine.Routes() {
		if err := c.startTracker(route); err != nil {
			return err
		}
	}
	stopMetrics, err := c.registerMetrics()
	if err != nil {
		return fmt.Errorf("Cluster.MeterProvider: %w", err)
	}
	defer stopMetrics()
	// A span around Run must not adopt every record that has no trace of its own.
	ctx = trace.ContextWithSpanContext(ctx, trace.SpanContext{})

	var background sync.WaitGroup
	defer background.Wait()
	life, end := context.WithCancel(context.WithoutCancel(ctx))
	defer end()
	background.Go(func() { c.watch(life) })

	c.engine.Start()
	err = c.source.run(ctx)
	if stuck := c.engine.Close(); len(stuck) > 0 {
		err = errors.Join(err, fmt.Errorf("%d calls ignored their cancellation and are still running, "+
			"one of them for topic %q partition %d offset %d: make handlers return when their context ends",
			len(stuck), stuck[0].Topic, stuck[0].Partition, stuck[0].Offset))
	}
	return err
}

// SetConcurrency changes [Config.Concurrency]. Calls above a lowered limit run
// to their end.
func (c *Consumer) SetConcurrency(n int) error {
	if err := checkConcurrency("the concurrency", n); err != nil {
		return fmt.Errorf("consumer: %w", err)
	}
	c.engine.SetConcurrency(n)
	return nil
}

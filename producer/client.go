package producer

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/semaphore"

	"github.com/keyweir/keyweir/internal/client"
	"github.com/keyweir/keyweir/internal/telemetry"
)

// Client is a connection to a cluster, with one buffer for all its topics. It is
// safe for concurrent use. Make one with [New], and end it with [Client.Close].
type Client struct {
	tracer   *telemetry.Tracer
	sends    telemetry.Sends
	cfg      Config
	started  time.Time
	log      *slog.Logger
	promise  func(*kgo.Record, error) // c.answered, bound once to save an allocation per record
	space    *semaphore.Weighted      // bytes of buffer
	requests requests
	topics   sync.Map       // name to *topicState
	workers  sync.WaitGroup // every goroutine that the client starts
	buffered sync.WaitGroup // records that are queued or in franz-go

	// The three steps of Close.
	accepting     context.Context // ends when Close is called
	stopAccepting context.CancelFunc
	running       context.Context // ends when Close stops waiting for records
	stopRunning   context.CancelFunc
	stopped       chan struct{} // closed once no record is buffered
	closeOnce     sync.Once
	closeErr      error

	confirmed confirmations

	// mu guards the fields below, and those marked so in other types. franz-go's hooks
	// take it under franz-go's locks, so never produce or make a request with it held.
	mu         sync.Mutex
	closed     bool
	kafka      *connection
	replaced   []*connection // earlier ones that are still open
	pending    pendingList
	settled    uint64 // how many of confirmed.total
	unreported unreportedFailures
	changed    chan struct{} // see awaitChange
}

// New checks cfg and returns a client, without connecting. The first send to each
// topic reports an unreachable broker, a refused login or a missing topic, within
// seconds.
func New(cfg Config) (*Client, error) {
	cfg, err := cfg.withDefaults()
	if err != nil {
		return nil, err
	}
	c := &Client{
		cfg:     cfg,
		started: time.Now(),
		log:     client.Logger(cfg.Cluster),
		space:   semaphore.NewWeighted(int64(cfg.MaxBufferedBytes)),
		stopped: make(chan struct{}),
	}
	c.tracer = telemetry.NewTracer(cfg.Cluster)
	if c.sends, err = telemetry.NewSends(telemetry.Meter(cfg.Cluster)); err != nil {
		return nil, fmt.Errorf("producer: Cluster.MeterProvider: %w", err)
	}
	c.promise = c.answered
	c.unreported.topics = map[*topicState]*blockedKeys{}
	if c.kafka, err = c.connect(); err != nil {
		return nil, fmt.Errorf("producer: %w", err)
	}
	c.accepting, c.stopAccepting = context.WithCancel(context.Background())
	c.running, c.stopRunning = context.WithCancel(context.Background())
	c.workers.Go(c.watchDeadlines)
	return c, nil
}

// Flush waits for the outcome of every record sent before the call. It returns a
// [*Failures] for the asynchronous sends that failed since the last Flush, apart
// from those that [Delivery.Wait] has returned, and unblocks their keys.
//
// If ctx ends first, the error also matches [ErrUnknown] and the context's error.
// The remaining records stay buffered, and a later Flush or Close reports on them.
func (c *Client) Flush(ctx context.Context) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	last := c.pending.added
	c.drain(ctx, last)
	if c.pending.oldest(last) != nil {
		c.awaitConfirmations()
	}
	left := 0
	for range c.pending.before(last) {
		left++
	}
	err := c.unreported.flush()
	if left > 0 {
		return errors.Join(err, fmt.Errorf("producer: flush ended with %d unanswered: %w: %w", left, ErrUnknown, contextError(ctx)))
	}
	return err
}

// Close refuses further sends, flushes until ctx ends, and gives up on whatever
// is left. Like [Client.Flush], it returns a [*Failures] for the asynchronous
// sends that did not succeed. No goroutine remains. Further calls return the same.
func (c *Client) Close(ctx context.Context) error {
	c.closeOnce.Do(func() {
		c.mu.Lock()
		c.closed = true
		c.stopAccepting()
		c.drain(ctx, c.pending.added)
		c.stopRunning()
		connections := append([]*connection{c.kafka}, c.replaced...)
		c.replaced = nil
		c.mu.Unlock()

		for _, kafka := range connections {
			kafka.Close()
		}
		c.buffered.Wait()
		close(c.stopped)
		c.workers.Wait()

		c.mu.Lock()
		defer c.mu.Unlock()
		c.closeErr = c.unreported.flush()
	})
	return c.closeErr
}

// drain releases mu until the first n records ever pending have ended, or ctx has.
func (c *Client) drain(ctx context.Context, n uint64) {
	for d := c.pending.oldest(n); d != nil && ctx.Err() == nil; d = c.pending.oldest(n) {
		d.await(ctx)
	}
}

// awaitChange releases mu until some record is placed, answered or ended, or
// until done is closed.
func (c *Client) awaitChange(done <-chan struct{}) {
	if c.changed == nil {
		c.changed = make(chan struct{})
	}
	c.awaitEither(c.changed, done)
}

// awaitEither releases mu until one of the channels is closed.
func (c *Client) awaitEither(a, b <-chan struct{}) {
	c.mu.Unlock()
	defer c.mu.Lock()
	select {
	case <-a:
	case <-b:
	}
}

func (c *Client) announceChange() {
	if c.changed != nil {
		close(c.changed)
		c.changed = nil
	}
}

// contextError matches both the error of an ended context and its cause.
func contextError(ctx context.Context) error {
	err, cause := ctx.Err(), context.Cause(ctx)
	if errors.Is(cause, err) {
		return cause
	}
	return fmt.Errorf("%w: %w", err, cause)
}

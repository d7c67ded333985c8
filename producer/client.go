package producer

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"sync"
	"sync/atomic"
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
	born     time.Time
	log      *slog.Logger
	kafka    *kgo.Client
	promise  func(*kgo.Record, error) // c.answered, bound once to save an allocation per record
	space    *semaphore.Weighted      // bytes of buffer
	retries  atomic.Uint32            // see hooks.OnBrokerE2E
	answers  atomic.Uint32            // likewise
	topics   sync.Map                 // name to *topicState
	closing  context.Context          // ends when Close is called
	refuse   context.CancelFunc       // ends closing
	stopped  chan struct{}            // closed once franz-go is
	workers  sync.WaitGroup           // the watchdog, the topic checks and settleConfirmed
	buffered sync.WaitGroup           // records that franz-go has yet to answer

	confirmed confirmations

	closeOnce sync.Once
	closeErr  error

	// mu guards the fields below, and those marked so in Delivery and topicState.
	// franz-go's hooks take it under franz-go's locks, so never call franz-go with it.
	mu      sync.Mutex
	closed  bool
	pending pendingList
	untold  untold
	changed chan struct{} // see awaitChange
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
		born:    time.Now(),
		log:     client.Logger(cfg.Cluster),
		space:   semaphore.NewWeighted(int64(cfg.MaxBufferedBytes)),
		stopped: make(chan struct{}),
	}
	c.tracer = telemetry.NewTracer(cfg.Cluster)
	if c.sends, err = telemetry.NewSends(telemetry.Meter(cfg.Cluster)); err != nil {
		return nil, fmt.Errorf("producer: Cluster.MeterProvider: %w", err)
	}
	c.promise = c.answered
	c.kafka, err = client.New(cfg.Cluster, []kgo.Opt{kgo.ProducerLinger(0)},
		kgo.RequiredAcks(kgo.AllISRAcks()),
		kgo.RecordPartitioner(kgo.BasicConsistentPartitioner(c.partitionerOf)),
		kgo.RecordDeliveryTimeout(cfg.DeliveryTimeout),
		kgo.ProducerBatchMaxBytes(int32(cfg.MaxBatchBytes)),
		// Callers wait for space here, where their contexts cannot reach a batch.
		kgo.MaxBufferedRecords(math.MaxInt32),
		kgo.MaxBufferedBytes(0),
		kgo.WithHooks(hooks{c}),
	)
	if err != nil {
		return nil, fmt.Errorf("producer: %w", err)
	}
	// With this option, franz-go would consult gates that are not first in their partition.
	if set, _ := c.kafka.OptValue(kgo.AllowIdempotentProduceCancellation).(bool); set {
		c.kafka.Close()
		return nil, errors.New("producer: kgo.AllowIdempotentProduceCancellation is not allowed in Cluster.Options: Config.DeliveryTimeout already ends every send")
	}
	c.closing, c.refuse = context.WithCancel(context.Background())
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
	left := c.drain(ctx)
	err := c.takeFailures()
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
		c.mu.Unlock()
		c.refuse()

		c.drain(ctx)
		c.kafka.Close()
		c.buffered.Wait()
		close(c.stopped)
		c.workers.Wait()
		c.closeErr = c.takeFailures()
	})
	return c.closeErr
}

// drain waits for the records that are pending now, and returns how many are left.
func (c *Client) drain(ctx context.Context) (left int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	last := c.pending.added
	for d := c.pending.oldest(last); d != nil && ctx.Err() == nil; d = c.pending.oldest(last) {
		d.await(ctx)
	}
	for range c.pending.before(last) {
		left++
	}
	return left
}

func (c *Client) takeFailures() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.untold.flush()
}

// awaitChange releases mu until some record is placed, answered or expired, or
// until done is closed.
func (c *Client) awaitChange(done <-chan struct{}) {
	if c.changed == nil {
		c.changed = make(chan struct{})
	}
	changed := c.changed
	c.mu.Unlock()
	select {
	case <-changed:
	case <-done:
	}
	c.mu.Lock()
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

package share

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/time/rate"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/internal/client"
)

// Config is a share-group member's settings. The zero value is ready to use.
type Config struct {
	// MaxHold is how long one delivery of a record may last, retries included.
	// Then its call is cancelled with [ErrHeldTooLong] and it goes back to the
	// group. One unfinished record stops its partition for every member 2,000
	// offsets later. Time in a dependency's outage does not count.
	// Default: 15 minutes.
	MaxHold time.Duration

	// DeliveryLimit is the brokers' group.share.delivery.count.limit, for a login
	// that may not read it. Default: read it from the brokers.
	DeliveryLimit int
}

// Options describe a [Member]. Cluster, Group and Topics are required.
type Options struct {
	Cluster keyweir.Cluster
	Group   string
	Topics  []string
	Config  Config

	// DrainTimeout is how long running calls may take to finish on a stop.
	// Default: 10 s.
	DrainTimeout time.Duration

	// Latest starts a new group at the end of its topics.
	// Default: the earliest record.
	Latest bool

	// BufferBytes bounds the fetches that held records keep in memory.
	// Default: 64 MiB.
	BufferBytes int64
}

// Work is what a [Member] gives its records to.
type Work interface {
	// Capacity returns how many of the topic's records could be running now,
	// and whether they are waiting out a dependency's outage.
	Capacity(topic string) (records int, outage bool)

	// Add takes a record. It must not block, and is called from several goroutines.
	Add(d *Delivery)

	// Rescue puts a record that is on its last delivery somewhere safe. It is
	// called until it returns nil, and then the record is accepted.
	Rescue(ctx context.Context, d *Delivery) error

	// Drain starts nothing more and waits for what is running. When ctx ends it
	// cancels that with ctx's cause, and returns how many calls it cancelled.
	Drain(ctx context.Context) (cancelled int)
}

// fetchWait is short because franz-go sends a broker's acknowledgements only
// between fetches, and the partition's window cannot move until they arrive.
const fetchWait = 25 * time.Millisecond

// Member is one member of a share group.
type Member struct {
	opts                               Options
	log                                *slog.Logger
	ran                                atomic.Bool
	flush, pollNow, suspected, rescued chan struct{} // signals
	answered                           atomic.Int64  // Unix nanoseconds of the last heartbeat
	lastFetch                          atomic.Pointer[fetch]
	fetchLog, ackLog                   rate.Sometimes
	counts                             struct{ renewals, redeliveries, ackFailures, locksLost, cancelled atomic.Int64 }

	// Set by Run.
	work      Work
	cl        *kgo.Client
	ready     chan struct{} // closed once cl is set
	limit     int           // of deliveries
	life      context.Context
	stop      context.Context
	beginStop context.CancelFunc
	rescueEnd context.Context

	unbufferedMu sync.Mutex // guards unbuffered
	unbuffered   []*kgo.Record

	mu       sync.Mutex // guards the fields below, each intake and each Delivery
	intakes  map[string]*intake
	held     map[place]*Delivery
	unpolled map[*kgo.Record]context.Context // with their own contexts
	suspects []*Delivery
	rescuing int
	full     bool
	pinned   int64
	worked   bool // a record has arrived
	failures []error
}

// NewMember checks the options. It does not connect.
func NewMember(opts Options) (*Member, error) {
	opts.Topics = slices.Clone(opts.Topics)
	opts.DrainTimeout = cmp.Or(opts.DrainTimeout, 10*time.Second)
	opts.BufferBytes = cmp.Or(opts.BufferBytes, 64<<20)
	opts.Config.MaxHold = cmp.Or(opts.Config.MaxHold, 15*time.Minute)
	if err := client.ValidateMember(opts.Cluster, opts.Group, opts.Topics, opts.DrainTimeout); err != nil {
		return nil, err
	}
	switch c := opts.Config; {
	case opts.BufferBytes < 1<<10:
		return nil, fmt.Errorf("Options.BufferBytes is %d: want at least 1024, or 0 for the default", opts.BufferBytes)
	case c.MaxHold < renewTick:
		return nil, fmt.Errorf("Share.MaxHold is %v: want at least %v, or 0 for the default", c.MaxHold, renewTick)
	case c.DeliveryLimit < 0 || c.DeliveryLimit == 1:
		return nil, fmt.Errorf("Share.DeliveryLimit is %d: want at least 2, or 0 to ask the brokers", c.DeliveryLimit)
	}
	m := &Member{
		opts: opts, log: client.Logger(opts.Cluster).With("group", opts.Group),
		flush: make(chan struct{}, 1), pollNow: make(chan struct{}, 1), suspected: make(chan struct{}, 1), rescued: make(chan struct{}, 1),
		ready: make(chan struct{}), unpolled: map[*kgo.Record]context.Context{}, intakes: map[string]*intake{}, held: map[place]*Delivery{},
	}
	m.fetchLog.Interval, m.ackLog.Interval = 15*time.Second, 5*time.Second
	for _, topic := range opts.Topics {
		m.intakes[topic] = &intake{topic: topic}
	}
	return m, nil
}

// Run joins the group and feeds work until ctx ends. Then it drains,
// acknowledges, releases the rest and leaves, within the drain limit plus 10 s.
// It fails within seconds if it cannot start, and after that rides out broker
// outages. A member runs once.
func (m *Member) Run(ctx context.Context, work Work) error {
	if work == nil {
		return errors.New("the Work given to Run is nil")
	}
	if m.ran.Swap(true) {
		return errors.New("this member has already run: make a new one")
	}
	brokers, err := m.prepare(ctx)
	if err != nil {
		if ctx.Err() != nil && errors.Is(err, context.Canceled) {
			return nil
		}
		return err
	}
	m.work = work
	m.stop, m.beginStop = context.WithCancel(ctx)
	defer m.beginStop()
	var endLife context.CancelFunc
	m.life, endLife = context.WithCancel(context.WithoutCancel(ctx))
	defer endLife()
	late := errors.New("the stop ran out of time")
	drainEnd, release := client.After(m.stop, m.opts.DrainTimeout, ErrStopping)
	defer release()
	m.rescueEnd, release = client.After(m.stop, m.opts.DrainTimeout+3*time.Second, late)
	defer release()
	flushEnd, release := client.After(m.stop, m.opts.DrainTimeout+6*time.Second, late)
	defer release()
	clientCtx, endClient := context.WithCancel(context.Background())
	defer endClient()
	if m.cl, err = client.New(m.opts.Cluster, []kgo.Opt{kgo.FetchMaxWait(fetchWait)}, m.clientOptions(clientCtx, brokers)...); err != nil {
		return err
	}
	m.reflow()
	close(m.ready)
	var loops sync.WaitGroup
	for _, loop := range []func(){m.pollWhenAsked, m.flushWhenAsked, m.trySuspects, m.watch} {
		loops.Go(loop)
	}
	loops.Go(func() { client.Every(m.life, renewTick, func() { m.renew(); m.reflow() }) })

	<-m.stop.Done()
	// In any other order, a held record is charged two deliveries or none is released.
	m.reflow()
	fetchesEnded := time.After(4*fetchWait + 100*time.Millisecond)
	if n := work.Drain(drainEnd); n > 0 {
		m.counts.cancelled.Add(int64(n))
		m.log.Warn("calls were cancelled, and their records will be delivered again; a longer DrainTimeout avoids this", "calls", n)
	}
	<-fetchesEnded
	_ = m.cl.FlushAcks(flushEnd) // also waits out the fetches under way; the last flush reports
	m.awaitRescues()
	m.releaseAll()
	if err := m.cl.FlushAcks(flushEnd); err != nil {
		m.fail(fmt.Errorf("the last acknowledgements were not confirmed, so finished records may be delivered again: %w", context.Cause(flushEnd)))
	}
	endLife()
	leaveCtx, cancel := context.WithTimeout(context.Background(), 1500*time.Millisecond)
	defer cancel()
	if err := m.cl.LeaveGroupContext(leaveCtx); err != nil {
		m.log.Warn("could not leave the group, which will wait for the session timeout", "error", err)
	}
	endClient()
	m.cl.Close()
	m.awaitRescues()
	loops.Wait()
	m.mu.Lock()
	defer m.mu.Unlock()
	return errors.Join(m.failures...)
}

func (m *Member) clientOptions(ctx context.Context, brokers int) []kgo.Opt {
	// franz-go's defaults let two members of twelve take every record. Each
	// broker's fetch can overshoot the capacity, so each asks for a part of it.
	capacity := 1 << 20
	for _, topic := range m.opts.Topics {
		records, _ := m.work.Capacity(topic)
		capacity = min(capacity, cmp.Or(records, 32)) // a topic may start paused
	}
	perFetch := min(max(1, capacity/min(2*brokers, 4)), 500)
	return []kgo.Opt{
		kgo.WithContext(ctx),
		kgo.ShareGroup(m.opts.Group),
		kgo.ConsumeTopics(m.opts.Topics...),
		kgo.ShareMaxRecords(int32(perFetch)),
		kgo.ShareMaxRecordsStrict(),
		kgo.MaxConcurrentFetches(1 << 10), // or one broker's empty long poll holds up the others
		kgo.FetchMaxBytes(int32(min(m.opts.BufferBytes/8, 32<<20))),
		kgo.ConnIdleTimeout(5 * time.Minute), // a closed connection voids every held record
		kgo.ShareAckCallback(m.onAcks),
		kgo.WithHooks(clientHooks{m}),
	}
}

// fail stops the member, and makes Run return err.
func (m *Member) fail(err error) {
	m.mu.Lock()
	m.failures = append(m.failures, err)
	m.mu.Unlock()
	m.beginStop()
}

// clientHooks receives franz-go's hooks.
type clientHooks struct{ m *Member }

func (h clientHooks) OnBrokerE2E(_ kgo.BrokerMetadata, key int16, e2e kgo.BrokerE2E) {
	switch {
	case e2e.Err() != nil:
	case kmsg.Key(key) == kmsg.ShareGroupHeartbeat:
		h.m.answered.Store(time.Now().UnixNano())
	case kmsg.Key(key) == kmsg.ShareFetch:
		h.m.lastFetch.Store(&fetch{bytes: int64(e2e.BytesRead)})
	}
}

func (m *Member) fetchFailed(e kgo.FetchError) {
	m.mu.Lock()
	starting := !m.worked
	m.mu.Unlock()
	switch err := e.Err; {
	case errors.Is(err, context.Canceled), errors.Is(err, kgo.ErrClientClosed), m.stop.Err() != nil:
	case starting && errors.Is(err, kerr.TopicAuthorizationFailed):
		m.fail(client.TopicError(cmp.Or(e.Topic, m.opts.Topics[0]), err))
	case starting && errors.Is(err, kerr.GroupAuthorizationFailed):
		m.fail(fmt.Errorf("group %q is forbidden: grant this login Read on it: %w", m.opts.Group, err))
	case starting && errors.Is(err, kerr.GroupMaxSizeReached):
		m.fail(fmt.Errorf("group %q is full: run fewer members with more Concurrency, or raise group.share.max.size: %w", m.opts.Group, err))
	default:
		m.fetchLog.Do(func() {
			m.log.Error("cannot fetch; trying again", "topic", e.Topic, "partition", e.Partition, "error", err)
		})
	}
}

// silence is how long without a heartbeat's answer counts as out of touch.
const silence = 30 * time.Second

// Status is a member's state, with counts since it started.
type Status struct {
	Joined bool // the group's coordinator answers
	Held   int  // records whose locks it has

	Renewals     int64
	Redeliveries int64 // records that arrived not for the first time
	AckFailures  int64 // refused acknowledgement requests, by partition
	LocksLost    int64
	Cancelled    int64 // calls that a stop cut short
}

// Status returns the member's state. It is safe to call at any time.
func (m *Member) Status() Status {
	m.mu.Lock()
	defer m.mu.Unlock()
	return Status{
		Joined: time.Since(time.Unix(0, m.answered.Load())) < silence, Held: len(m.held),
		Renewals: m.counts.renewals.Load(), Redeliveries: m.counts.redeliveries.Load(), AckFailures: m.counts.ackFailures.Load(),
		LocksLost: m.counts.locksLost.Load(), Cancelled: m.counts.cancelled.Load(),
	}
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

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

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/time/rate"

	"github.com/keyweir/keyweir/internal/client"
	"github.com/keyweir/keyweir/internal/lifecycle"
)

// fetchWait is short because franz-go sends a broker's acknowledgements only
// between fetches, and the partition's window cannot move until they arrive.
const fetchWait, maxFetchWait = 25 * time.Millisecond, time.Second

// Member is one member of a share group.
type Member struct {
	opts                               Options
	log                                *slog.Logger
	run                                lifecycle.Lifecycle
	flush, pollNow, suspected, rescued chan struct{} // signals
	answered                           atomic.Int64  // Unix nanoseconds of the last heartbeat
	lastFetch                          atomic.Pointer[fetch]
	fetchLog, ackLog                   rate.Sometimes
	counts                             struct{ renewals, redeliveries, ackFailures, locksLost, cancelled atomic.Int64 }

	// Set by Run.
	work      Work
	cl        *kgo.Client
	fetchWait time.Duration
	ready     chan struct{}   // closed once cl is set
	values    context.Context // Run's, without its end
	life      context.Context

	unbufferedMu sync.Mutex // guards unbuffered
	unbuffered   []*kgo.Record

	mu        sync.Mutex // guards the fields below, each intake and each Delivery
	intakes   map[string]*intake
	held      map[place]*Delivery
	unpolled  map[*kgo.Record]context.Context // with their own contexts
	suspects  []*Delivery
	limit     int // of deliveries
	renewedAt time.Time
	rescuing  int
	full      bool
	pinned    int64
	worked    bool // a record has arrived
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
	var brokers int
	start := func(ctx context.Context) (err error) {
		brokers, err = m.prepare(ctx)
		return err
	}
	return m.run.Run(ctx, m.opts.DrainTimeout, start, func() { m.serve(work, brokers) })
}

func (m *Member) serve(work Work, brokers int) {
	m.work = work
	var endLife context.CancelFunc
	m.values = context.WithoutCancel(m.run.Stopping)
	m.life, endLife = context.WithCancel(m.values)
	defer endLife()
	var err error
	clientCtx, endClient := context.WithCancel(context.Background())
	defer endClient()
	if m.cl, err = client.New(m.opts.Cluster, []kgo.Opt{kgo.FetchMaxWait(fetchWait)}, m.clientOptions(clientCtx, brokers)...); err != nil {
		m.run.Fail(err)
		return
	}
	m.reflow()
	close(m.ready)
	m.log.Info("joining the share group", "topics", m.opts.Topics)
	var loops sync.WaitGroup
	for _, loop := range []func(){m.pollWhenAsked, m.flushWhenAsked, m.trySuspects, m.watch} {
		loops.Go(loop)
	}
	loops.Go(func() { client.Every(m.life, renewTick, func() { m.renew(); m.reflow() }) })

	<-m.run.Stopping.Done()
	// In any other order, a held record is charged two deliveries or none is released.
	m.reflow()
	fetchesEnded := time.After(m.fetchWait + 150*time.Millisecond)
	if n := work.Drain(m.run.DrainEnd); n > 0 {
		m.counts.cancelled.Add(int64(n))
		m.log.Warn("calls were cancelled, and their records will be delivered again; a longer DrainTimeout avoids this", "calls", n)
	}
	<-fetchesEnded
	_ = m.cl.FlushAcks(m.run.StoreEnd) // the last flush reports
	m.awaitRescues()
	m.releaseAll()
	if err := m.cl.FlushAcks(m.run.StoreEnd); err != nil {
		m.run.Fail(fmt.Errorf("the last acknowledgements were not confirmed, so finished records may be delivered again: %w", context.Cause(m.run.StoreEnd)))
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
		// Records that the client cannot read go back unseen, and use up their deliveries.
		kgo.MaxDecompressBatchBytes(1 << 30),
		kgo.BrokerMaxReadBytes(1 << 30),
		kgo.ShareAckCallback(m.onAcks),
		kgo.WithHooks(clientHooks{m}),
	}
}

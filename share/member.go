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

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/internal/client"
	"github.com/keyweir/keyweir/internal/lifecycle"
)

// fetchWait is short because franz-go sends a broker's acknowledgements only
// between fetches, and the partition's window cannot move until they arrive.
const fetchWait, maxFetchWait = 25 * time.Millisecond, time.Second

// Member is one member of a share group.
type Member struct {
	opts                                Options
	log                                 *slog.Logger
	run                                 lifecycle.Lifecycle
	dispatchNow, copyNow, settled       chan struct{} // signals
	fetchLog, ackLog, copyLog, setUpLog rate.Sometimes
	lastTrouble                         atomic.Int64 // Unix nanoseconds of the last sign that locks were voided
	intakes                             map[string]*intake
	intakeList                          []*intake
	own                                 ownTopic
	counts                              counts

	// Set while starting.
	work             Work
	fetchWait        time.Duration
	clientLog        kgo.Logger
	rack             string // the user's
	brokers          int
	partitions       int
	startCapacity    int
	startsAtEarliest bool
	values           context.Context // Run's, without its end
	life             context.Context // ends after the stop

	mu             sync.Mutex // guards the fields below, and each intake, reader and held record
	source, copies *reader    // copies is nil while there are none
	held           map[place]*held
	inState        [states]int
	limits         limits
	lags           map[string]int64
	renewedAt      time.Time

	// For the dispatcher:
	started    bool      // it has lent a record; until then, all go through it
	unreviewed int       // records that have been parked since it last looked
	eager      bool      // a parked record waits only for others to finish
	urgent     int       // records that are being copied ahead of any call
	holdUntil  time.Time // no call starts before this, unless those records are safe

	// For trials:
	restart         lifecycle.Restart
	trials          []*held // begun and not ended
	trialBegan      time.Time
	promoting       *held     // its trial copy is being written
	awaitTrialUntil time.Time // once it has been
	awaitsAlone     bool      // that trial is to run alone
	quieting        bool      // no other call may start

	// For copies:
	toCopy    []pendingCopy
	writing   bool
	salvaging bool
}

// NewMember checks the options. It does not connect.
func NewMember(opts Options) (*Member, error) {
	opts.Topics = slices.Clone(opts.Topics)
	opts.DrainTimeout = cmp.Or(opts.DrainTimeout, 10*time.Second)
	opts.BufferBytes = cmp.Or(opts.BufferBytes, 64<<20)
	opts.GroupTopic = cmp.Or(opts.GroupTopic, client.OwnTopic(opts.Group))
	opts.Config.MaxHold = cmp.Or(opts.Config.MaxHold, 15*time.Minute)
	if err := client.ValidateMember(opts.Cluster, opts.Group, opts.Topics, opts.DrainTimeout); err != nil {
		return nil, err
	}
	if err := keyweir.RawTopic(opts.GroupTopic).Validate(); err != nil {
		return nil, fmt.Errorf("GroupTopic: %w", err)
	}
	switch c := opts.Config; {
	case slices.Contains(opts.Topics, opts.GroupTopic):
		return nil, fmt.Errorf("GroupTopic %q is also consumed: give the group a topic of its own", opts.GroupTopic)
	case opts.BufferBytes < 1<<10:
		return nil, fmt.Errorf("Options.BufferBytes is %d: want at least 1024, or 0 for the default", opts.BufferBytes)
	case c.MaxHold < renewTick:
		return nil, fmt.Errorf("Share.MaxHold is %v: want at least %v, or 0 for the default", c.MaxHold, renewTick)
	case c.DeliveryLimit < 0 || c.DeliveryLimit == 1:
		return nil, fmt.Errorf("Share.DeliveryLimit is %d: want at least 2, or 0 to ask the brokers", c.DeliveryLimit)
	}
	m := &Member{
		opts: opts, log: client.Logger(opts.Cluster).With("group", opts.Group),
		dispatchNow: make(chan struct{}, 1), copyNow: make(chan struct{}, 1), settled: make(chan struct{}, 1),
		intakes: map[string]*intake{}, held: map[place]*held{}, lags: map[string]int64{},
	}
	m.own.lookNow, m.restart.At = make(chan struct{}, 1), time.Now()
	m.fetchLog.Interval, m.ackLog.Interval = 15*time.Second, 5*time.Second
	m.copyLog.Interval, m.setUpLog.Interval = 15*time.Second, time.Hour
	for _, topic := range opts.Topics {
		if m.intakes[topic] == nil {
			m.intakes[topic] = &intake{topic: topic, highest: map[int32]int64{}}
			m.intakeList = append(m.intakeList, m.intakes[topic])
		}
	}
	return m, nil
}

// Run joins the group and feeds work until ctx ends. Then it drains,
// acknowledges, gives back the rest and leaves, within the drain limit plus 10 s.
// It fails within seconds if it cannot start, and after that rides out broker
// outages. A member runs once.
func (m *Member) Run(ctx context.Context, work Work) error {
	if work == nil {
		return errors.New("the Work given to Run is nil")
	}
	return m.run.Run(ctx, m.opts.DrainTimeout, m.start, func() { m.serve(work) })
}

func (m *Member) start(ctx context.Context) error {
	if err := cmp.Or(m.prepare(ctx), ctx.Err()); err != nil {
		return err
	}
	if err := m.connectOwn(); err != nil {
		return err
	}
	m.setUpOwn(ctx)
	return nil
}

func (m *Member) serve(work Work) {
	defer func() { m.own.cl.Load().Close() }() // followCopies may replace it up to the last moment
	m.work, m.values = work, context.WithoutCancel(m.run.Stopping)
	var endLife context.CancelFunc
	m.life, endLife = context.WithCancel(m.values)
	defer endLife()
	m.startCapacity = 1 << 20
	for _, topic := range m.opts.Topics {
		records, _ := work.Capacity(topic)
		m.startCapacity = min(m.startCapacity, cmp.Or(records, 32)) // a topic may start paused
	}
	var err error
	m.mu.Lock()
	m.source, err = m.openReader(false)
	m.mu.Unlock()
	if err != nil {
		m.run.Fail(err)
		return
	}
	m.reflow()
	m.log.Info("joining the share group", "topics", m.opts.Topics)
	var loops sync.WaitGroup
	defer loops.Wait()
	for _, loop := range []func(){m.dispatch, m.writeCopies, m.followCopies, m.followLag, m.watch} {
		loops.Go(loop)
	}
	loops.Go(func() { client.Every(m.life, renewTick, func() { m.renew(); m.reflow() }) })

	<-m.run.Stopping.Done()
	m.stop()
	endLife()
	for _, rd := range m.readers() {
		loops.Go(rd.close)
	}
	m.own.cl.Load().Close() // which ends a write that no broker answers
}

package share

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/keyweir/keyweir/internal/client"
	"github.com/keyweir/keyweir/internal/lifecycle"
)

// The member takes records from franz-go's hook as they are buffered, and polls
// only to let the next fetch go, for two reasons.
//
// A poll accepts every record of the last one that is still undecided, and no
// option turns that off, so a member that polls while calls run would lose their
// records in a crash. The poll finds a record's lock through its Context, which
// is therefore hidden during the poll. That effect is not documented, so it is
// checked on every record.
//
// And a fetch that is not polled holds the next one back without pausing. A
// pause takes the partitions out of the broker's share session. If the group's
// last member then crashes, Kafka forgets that its records were delivered, and
// one that crashes its process would do so for ever.

// fetch is a response, which its records keep in memory.
type fetch struct {
	bytes int64
	held  int
}

// arrival is a record that franz-go has buffered.
type arrival struct {
	record  *kgo.Record
	context context.Context // the record's own
	fetch   *fetch
}

// reader is one membership of the group: for the member's topics, or for its copies.
type reader struct {
	m              *Member
	ofCopies       bool
	perFetch       int64 // records that it asks of a broker at a time
	cl             *kgo.Client
	flush, pollNow chan struct{} // signals
	endLoops       context.CancelFunc
	endClient      context.CancelFunc
	loops          sync.WaitGroup
	answered       atomic.Int64 // Unix nanoseconds of the last heartbeat
	lastFetch      atomic.Pointer[fetch]
	sessions       sessions

	arrivalsMu sync.Mutex // guards the next two, and is taken after Member.mu
	unpolled   []arrival
	taken      int // how many of them the member has taken charge of

	unbufferedMu sync.Mutex // guards unbuffered
	unbuffered   []*kgo.Record

	// Guarded by Member.mu.
	held   int
	pinned int64
	full   bool
	paused bool
	closed bool
}

// openReader joins the group. It runs under the member's lock.
func (m *Member) openReader(ofCopies bool) (*reader, error) {
	rd := &reader{m: m, ofCopies: ofCopies, flush: make(chan struct{}, 1), pollNow: make(chan struct{}, 1)}
	topics, partitions := m.opts.Topics, m.partitions
	if ofCopies {
		topics, partitions = []string{m.opts.GroupTopic}, 1
	}
	records, bytes := fetchSize(m.startCapacity, m.brokers, partitions, m.opts.BufferBytes)
	rd.perFetch = int64(records)
	clientCtx, endClient := context.WithCancel(context.Background())
	cl, err := client.New(m.opts.Cluster, []kgo.Opt{kgo.FetchMaxWait(fetchWait)},
		kgo.WithContext(clientCtx),
		kgo.ShareGroup(m.opts.Group),
		kgo.ConsumeTopics(topics...),
		kgo.Rack(m.rack+rackSuffix),
		kgo.ShareMaxRecords(records),
		kgo.ShareMaxRecordsStrict(),
		kgo.MaxConcurrentFetches(1<<10), // or one broker's empty long poll holds up the others
		kgo.FetchMaxBytes(bytes),
		kgo.ConnIdleTimeout(5*time.Minute), // a closed connection voids every held record
		// Records that the client cannot read go back unseen, and use up their deliveries.
		kgo.MaxDecompressBatchBytes(1<<30),
		kgo.BrokerMaxReadBytes(1<<30),
		kgo.ShareAckCallback(m.onAcks),
		kgo.WithHooks(rd),
		kgo.WithLogger(sessionLog{m.clientLog, rd}),
	)
	if err != nil {
		endClient()
		return nil, err
	}
	ctx, endLoops := context.WithCancel(context.Background())
	rd.cl, rd.endClient, rd.endLoops = cl, endClient, endLoops
	rd.loops.Go(func() { rd.pollWhenAsked(ctx) })
	rd.loops.Go(func() { rd.flushWhenAsked(ctx) })
	return rd, nil
}

// close leaves the group, within two seconds.
func (rd *reader) close() {
	rd.endLoops()
	rd.loops.Wait()
	ctx, cancel := context.WithTimeout(context.Background(), 1500*time.Millisecond)
	defer cancel()
	if err := rd.cl.LeaveGroupContext(ctx); err != nil {
		rd.m.log.Warn("could not leave the group, which will wait for the session timeout", "error", err)
	}
	rd.endClient()
	rd.cl.Close()
}

func (rd *reader) OnBrokerE2E(broker kgo.BrokerMetadata, key int16, e2e kgo.BrokerE2E) {
	switch key := kmsg.Key(key); {
	case key == kmsg.ShareFetch && e2e.Err() != nil:
		rd.m.lastTrouble.Store(time.Now().UnixNano())
	case e2e.Err() != nil:
	case key == kmsg.ShareGroupHeartbeat:
		rd.answered.Store(time.Now().UnixNano())
	case key == kmsg.ShareFetch:
		rd.lastFetch.Store(&fetch{bytes: int64(e2e.BytesRead)})
		rd.sessions.answered(broker.NodeID)
	}
}

// OnFetchRecordBuffered does little, since the next fetch waits for it.
func (rd *reader) OnFetchRecordBuffered(r *kgo.Record) {
	rd.arrivalsMu.Lock()
	rd.unpolled = append(rd.unpolled, arrival{r, r.Context, rd.lastFetch.Load()})
	first := len(rd.unpolled) == rd.taken+1
	rd.arrivalsMu.Unlock()
	if first {
		lifecycle.Signal(rd.pollNow)
	}
}

// OnFetchRecordUnbuffered runs inside a poll, and so under the member's lock.
func (rd *reader) OnFetchRecordUnbuffered(r *kgo.Record, _ bool) {
	rd.unbufferedMu.Lock()
	defer rd.unbufferedMu.Unlock()
	rd.unbuffered = append(rd.unbuffered, r)
}

func (rd *reader) pollWhenAsked(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-rd.pollNow:
		}
		// franz-go does not say when a fetch's last record has passed the hook,
		// and the fetch can be polled only a moment after that.
		briefly(rd.isArriving)
		briefly(rd.receive)
	}
}

// briefly calls again until it returns false, for up to 10 ms. It only yields at first,
// since even the shortest sleep takes about a millisecond.
func briefly(again func() bool) {
	for began := time.Now(); again() && time.Since(began) < 10*time.Millisecond; {
		if time.Since(began) < time.Millisecond {
			runtime.Gosched()
		} else {
			time.Sleep(time.Millisecond)
		}
	}
}

// isArriving reports whether a fetch is in the middle of its hooks.
func (rd *reader) isArriving() bool {
	rd.arrivalsMu.Lock()
	defer rd.arrivalsMu.Unlock()
	return int64(len(rd.unpolled)) > rd.cl.BufferedFetchRecords()
}

// receive takes charge of what has arrived, lets the next fetches go if there is room,
// and then feeds the Work. It reports whether a fetch is still to be let go.
func (rd *reader) receive() (again bool) {
	m := rd.m
	m.mu.Lock()
	rd.arrivalsMu.Lock()
	loans := m.holdAll(rd, rd.unpolled[rd.taken:])
	var failures []kgo.FetchError
	var err error
	if !rd.closed && !m.stopping() && (!rd.full || len(rd.unpolled) == 0) {
		failures, err = rd.poll()
		again = err == nil && len(rd.unpolled) > 0
	}
	rd.taken = len(rd.unpolled)
	rd.arrivalsMu.Unlock()
	m.mu.Unlock()

	if err != nil {
		m.run.Fail(err)
	}
	for _, failure := range failures {
		rd.fetchFailed(failure)
	}
	runtime.Gosched() // so that the next fetch leaves before calls take up the processors
	for _, d := range loans {
		m.work.Add(d)
	}
	return again
}

// poll runs under both locks, so that no record is acknowledged while its context
// is hidden, and none arrives whose context is not.
func (rd *reader) poll() ([]kgo.FetchError, error) {
	hidden := true
	for _, a := range rd.unpolled {
		a.record.Context = context.Background()
		hidden = hidden && a.record.DeliveryCount() == 0
	}
	var fetches kgo.Fetches
	if hidden {
		fetches = rd.cl.PollFetches(nil) //nolint:staticcheck // A nil context is how franz-go polls without waiting.
	}
	for _, a := range rd.unpolled {
		a.record.Context = a.context
	}
	if !hidden {
		return nil, errors.New("this version of franz-go would accept share records before they are handled: " +
			"use the one in keyweir's go.mod, or upgrade keyweir")
	}
	rd.forgetPolled()
	return fetches.Errors(), nil
}

func (rd *reader) forgetPolled() {
	rd.unbufferedMu.Lock()
	defer rd.unbufferedMu.Unlock()
	if len(rd.unbuffered) == len(rd.unpolled) {
		rd.unpolled = slices.Delete(rd.unpolled, 0, len(rd.unpolled))
	} else { // another broker's fetch is on its way
		polled := make(map[*kgo.Record]bool, len(rd.unbuffered))
		for _, r := range rd.unbuffered {
			polled[r] = true
		}
		rd.unpolled = slices.DeleteFunc(rd.unpolled, func(a arrival) bool { return polled[a.record] })
	}
	rd.unbuffered = slices.Delete(rd.unbuffered, 0, len(rd.unbuffered))
}

func (rd *reader) flushWhenAsked(life context.Context) {
	for {
		select {
		case <-life.Done():
			return
		case <-rd.flush:
			// Only the nudge matters: waiting for one broker would hold up the others.
			ctx, cancel := context.WithTimeout(life, time.Millisecond)
			_ = rd.cl.FlushAcks(ctx)
			cancel()
		}
	}
}

package share

import (
	"context"
	"errors"
	"runtime"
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

// reader is one membership of the group: for the member's topics, or for its copies.
type reader struct {
	m              *Member
	ofCopies       bool
	cl             *kgo.Client
	ready          chan struct{} // closed once cl is set
	flush, pollNow chan struct{} // signals
	endLoops       context.CancelFunc
	endClient      context.CancelFunc
	loops          sync.WaitGroup
	answered       atomic.Int64 // Unix nanoseconds of the last heartbeat
	lastFetch      atomic.Pointer[fetch]
	sessions       sessions

	unbufferedMu sync.Mutex // guards unbuffered
	unbuffered   []*kgo.Record

	// Guarded by Member.mu.
	unpolled map[*kgo.Record]context.Context // with their own contexts
	held     int
	pinned   int64
	full     bool
	paused   bool
	closed   bool
}

// openReader joins the group. It runs under the member's lock.
func (m *Member) openReader(ofCopies bool) (*reader, error) {
	rd := &reader{
		m: m, ofCopies: ofCopies, unpolled: map[*kgo.Record]context.Context{},
		ready: make(chan struct{}), flush: make(chan struct{}, 1), pollNow: make(chan struct{}, 1),
	}
	topics, partitions := m.opts.Topics, m.partitions
	if ofCopies {
		topics, partitions = []string{m.opts.GroupTopic}, 1
	}
	records, bytes := fetchSize(m.startCapacity, m.brokers, partitions, m.opts.BufferBytes)
	clientCtx, endClient := context.WithCancel(context.Background())
	cl, err := client.New(m.opts.Cluster, []kgo.Opt{kgo.FetchMaxWait(fetchWait)},
		kgo.WithContext(clientCtx),
		kgo.ShareGroup(m.opts.Group),
		kgo.ConsumeTopics(topics...),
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
	close(rd.ready)
	rd.loops.Go(func() { rd.pollWhenAsked(ctx) })
	rd.loops.Go(func() { rd.flushWhenAsked(ctx) })
	return rd, nil
}

// fetchSize returns how much to ask of each broker at a time.
func fetchSize(capacity, brokers, partitions int, buffer int64) (records, bytes int32) {
	// franz-go's defaults let two members of twelve take every record. Each
	// broker's fetch can overshoot the capacity, so each asks for a part of it.
	n := max(1, capacity/min(2*brokers, 4))
	// A fetch costs the broker time for each partition, so many need larger fetches.
	// That keeps nothing from other members, since Kafka then gives each its own.
	perBroker := partitions / brokers
	if partitions > groupSize {
		n = max(n, min(perBroker/2, 4*capacity))
	}
	// The broker divides the bytes evenly, and skips a partition whose next batch is over its part.
	size := max(min(buffer/8, 32<<20), min(int64(perBroker)<<15, buffer, 64<<20))
	return int32(min(n, mostPerFetch)), int32(size)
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

func (rd *reader) OnFetchRecordBuffered(r *kgo.Record) {
	<-rd.ready
	if d := rd.m.hold(rd, r); d != nil {
		rd.m.work.Add(d)
	}
	lifecycle.Signal(rd.pollNow)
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
		// A fetch can be polled only a moment after its last record's hook.
		for tries := 0; rd.poll() && tries < 20; tries++ {
			if runtime.Gosched(); tries >= 10 {
				time.Sleep(time.Millisecond)
			}
		}
	}
}

// poll lets the next fetches go if there is room, and reports whether one is
// still to be let go.
func (rd *reader) poll() (again bool) {
	m := rd.m
	m.mu.Lock()
	if rd.full && len(rd.unpolled) > 0 || rd.closed || m.stopping() {
		m.mu.Unlock()
		return false
	}
	hidden := true
	for r := range rd.unpolled {
		r.Context = context.Background()
		hidden = hidden && r.DeliveryCount() == 0
	}
	var fetches kgo.Fetches
	if hidden {
		fetches = rd.cl.PollFetches(nil) //nolint:staticcheck // A nil context is how franz-go polls without waiting.
	}
	for r, original := range rd.unpolled {
		r.Context = original
	}
	rd.unbufferedMu.Lock()
	for _, r := range rd.unbuffered {
		delete(rd.unpolled, r)
	}
	rd.unbuffered = nil
	rd.unbufferedMu.Unlock()
	again = len(rd.unpolled) > 0
	m.mu.Unlock()

	if !hidden {
		m.run.Fail(errors.New("this version of franz-go would accept share records before they are handled: " +
			"use the one in keyweir's go.mod, or upgrade keyweir"))
		return false
	}
	for _, e := range fetches.Errors() {
		rd.fetchFailed(e)
	}
	return again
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

package sched_test

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keyweir/keyweir/internal/checkpoint"
	"github.com/keyweir/keyweir/internal/sched"
)

var seeds = flag.Uint64("seeds", 40, "how many seeds each scenario of the model runs")

// scenario says which events the model mixes in.
type scenario struct {
	ordering sched.Ordering
	stuck    bool // some keys fail until the end, in a small buffer
	crowd    bool // and there are dozens of them
	tenants  bool
	deletes  bool // compaction and retention
	overflow bool // commits have little room
	apart    bool // and point to a whole checkpoint, which can go missing
	truncate bool
	reorders bool     // halfway, a deploy changes the ordering to ByKey
	reaches  []string // what must happen under some seed
}

func TestSchedulerAgreesWithTheModel(t *testing.T) {
	for name, sc := range map[string]scenario{
		"by key":       {reaches: []string{"clean handover", "crash", "cancelled call", "key entry", "batch", "output"}},
		"by partition": {ordering: sched.ByPartition, deletes: true, reaches: []string{"clean handover", "crash"}},
		"unordered":    {ordering: sched.Unordered, overflow: true, deletes: true, truncate: true, reaches: []string{"overflow", "truncation"}},
		"overflow":     {overflow: true, stuck: true, reaches: []string{"overflow", "refill"}},
		"parking":      {stuck: true, reaches: []string{"refill", "parked at a handover", "opened parked", "full"}},
		"crowd":        {stuck: true, crowd: true, deletes: true, reaches: []string{"refill", "parked at a handover", "opened parked"}},
		"stored apart": {
			stuck: true, crowd: true, overflow: true, apart: true, deletes: true,
			reaches: []string{"whole read", "whole missing", "handover in a sweep"},
		},
		"no order":     {ordering: sched.Unordered, stuck: true, crowd: true, reaches: []string{"refill", "parked at a handover"}},
		"tenants":      {tenants: true, stuck: true, crowd: true, deletes: true, reaches: []string{"refill", "batch", "opened parked"}},
		"tenant flood": {tenants: true, crowd: true, reaches: []string{"refill", "parked at a handover"}},
		"order added":  {ordering: sched.Unordered, reorders: true, stuck: true, deletes: true, reaches: []string{"refill", "key entry"}},
		"deletion":     {stuck: true, deletes: true, reaches: []string{"refill", "refill below the log"}},
		"truncation":   {stuck: true, truncate: true, reaches: []string{"truncation", "rewind", "replaced below the horizon"}},
	} {
		t.Run(name, func(t *testing.T) {
			seen := map[string]int{}
			for seed := range *seeds {
				t.Run(fmt.Sprint(seed), func(t *testing.T) {
					synctest.Test(t, func(t *testing.T) { newModel(t, sc, seed, seen).run() })
				})
				if t.Failed() {
					return
				}
			}
			t.Log(seen)
			for _, event := range sc.reaches {
				if len(seen) > 0 && seen[event] == 0 {
					t.Errorf("no seed reached %q", event)
				}
			}
		})
	}
}

// model plays the broker, the group and the handler, one step at a time.
type model struct {
	*rig
	scenario
	rng      *rand.Rand
	seen     map[string]int
	rt       *sched.Route
	cfg      sched.RouteConfig
	budget   int64
	workers  int
	keys     []string
	size     int
	blocked  map[uint64]bool // hashes of the keys that are stuck
	lanes    []*lane
	started  map[*heldCall][]*entry
	delivery func() // of the catch-up fetch under way
}

func newModel(t *testing.T, sc scenario, seed uint64, seen map[string]int) *model {
	rng := rand.New(rand.NewPCG(seed, 1))
	m := &model{
		scenario: sc, rng: rng, seen: seen, budget: 64 << 10 << rng.IntN(4), workers: 1 + rng.IntN(8), size: 1 << rng.IntN(11),
		cfg:  sched.RouteConfig{Ordering: sc.ordering, MaxRecords: 1, Exact: !sc.overflow && seed%2 == 0},
		keys: append(distinct(1<<rng.IntN(7)), "", twinA, twinB), blocked: map[uint64]bool{}, started: map[*heldCall][]*entry{},
	}
	if rng.IntN(2) == 0 {
		m.cfg.MaxRecords, m.cfg.MaxBytes, m.cfg.MaxWait = 2+rng.IntN(20), 100+rng.IntN(4000), time.Duration(rng.IntN(5))*time.Millisecond
	}
	if sc.stuck {
		m.budget, m.workers = 64<<10, m.workers+1
		for range 1 + rng.IntN(3) {
			key := m.keys[rng.IntN(len(m.keys))]
			m.blocked[checkpoint.Hash([]byte(key))] = true
			m.keys = append(m.keys, repeated(1+len(m.keys)/2, key)...)
		}
	}
	if sc.crowd {
		for i := range 20 + rng.IntN(40) {
			key := fmt.Sprint("stuck-", i)
			m.blocked[checkpoint.Hash([]byte(key))], m.keys = true, append(m.keys, key)
		}
		m.size = max(m.size, 512)
		if sc.ordering == sched.Unordered { // each of their records waits by itself, and only so many can
			m.budget, m.size = 512<<10, 4096
		}
	}
	if sc.tenants {
		if !sc.stuck {
			m.budget, m.blocked = 64<<10, nil
		}
		m.cfg.TenantLimits = sched.TenantLimits{Concurrency: rng.IntN(3), Interval: time.Duration(rng.IntN(2)) * time.Millisecond}
		m.cfg.Tenants = func(records []sched.Input, tenants []sched.Tenant) {
			for i, r := range records {
				tenants[i] = sched.Tenant{Name: fmt.Sprint(len(r.Value) % 16 / 14), OK: len(r.Value)%7 > 0}
			}
		}
	}
	m.rig = newRig(t, m.workers, m.budget)
	m.rt = m.route(m.cfg)
	for i := range 1 + rng.Int32N(3) {
		l := &lane{index: i, offset: -1}
		m.lanes = append(m.lanes, l)
		m.assign(l)
	}
	return m
}

func (m *model) run() {
	for i := range 400 {
		if m.reorders && i == 200 {
			m.deployByKey()
		}
		m.step(m.lanes[m.rng.IntN(len(m.lanes))])
		m.inspect()
	}
	for _, l := range m.lanes {
		m.write(l, 1)
	}
	if m.stuck {
		m.finishAll()
		clear(m.blocked)
	}
	m.finishAll()
	for _, l := range m.lanes {
		if m.commit(l); l.offset != l.end {
			m.t.Errorf("partition %d is all done, and committed at %d of %d", l.index, l.offset, l.end)
		}
		if status := l.owner.Status(); status.Bytes != 0 || status.Parked != 0 || l.owner.Full() {
			m.t.Errorf("partition %d is all done, with status %+v (full: %v)", l.index, status, l.owner.Full())
		}
	}
}

// deployByKey moves every partition to a route with exactly-once and key order.
func (m *model) deployByKey() {
	old := m.rt
	m.cfg.Ordering, m.cfg.Exact = sched.ByKey, true
	m.rt = m.route(m.cfg)
	for _, l := range m.lanes {
		m.handOver(l)
	}
	old.Remove()
	for _, c := range m.inspect() {
		if c.Context.Err() != nil {
			m.answer(c, false)
		}
	}
	m.ordering = sched.ByKey
}

func (m *model) step(l *lane) {
	switch n := m.rng.IntN(100); {
	case n < 8:
		m.write(l, 1+m.rng.IntN(60))
	case n < 28:
		m.feed(l)
	case n < 72:
		if calls := m.inspect(); len(calls) > 0 {
			m.answer(calls[m.rng.IntN(len(calls))], m.rng.IntN(4) == 0)
		}
	case n < 80:
		m.catchUp()
	case n < 88:
		time.Sleep(time.Duration(m.rng.IntN(1<<m.rng.IntN(8))) * time.Millisecond)
	case n < 94:
		m.commit(l)
	case n < 96:
		m.handOver(l)
	case n < 97:
		m.seen["crash"]++
		m.reassign(l)
	case n < 98:
		l.elect(l.end)
	case m.deletes && n < 99:
		l.compact(m.rng.Int64N(l.end + 1))
	case m.deletes:
		l.trim(m.rng.Int64N(l.end/2 + 1))
	}
}

// write appends records, among them markers, with gaps between their offsets.
func (m *model) write(l *lane, n int) {
	for range n {
		if m.rng.IntN(10) == 0 {
			l.end += []int64{1, 2, 3, 7, 30, 3000}[m.rng.IntN(6)]
		}
		e := &entry{Input: sched.Input{Offset: l.end, Epoch: int32(len(l.epochs)), Key: []byte(m.keys[m.rng.IntN(len(m.keys))])}}
		e.Value = bytes.Repeat([]byte{byte(m.rng.Uint32())}, m.rng.IntN(m.size))
		if len(e.Key) == 0 && m.rng.IntN(2) == 0 {
			e.Key = nil
		}
		if m.rng.IntN(20) == 0 {
			e.Marker = true
		}
		for _, before := range slices.Backward(l.entries) {
			if m.ordering == sched.ByPartition || m.ordering == sched.ByKey && bytes.Equal(before.Key, e.Key) {
				e.previous = before
				break
			}
		}
		l.entries, l.end = append(l.entries, e), l.end+1
	}
}

// inspect checks the calls that have started since it last ran.
func (m *model) inspect() []*heldCall {
	calls := m.calls()
	if status := m.Status(0); status.Bytes < 0 || status.Bytes > m.budget || len(calls) > m.workers || status.Running != len(calls) {
		m.t.Fatalf("%d calls run on %d workers, with a budget of %d and status %+v", len(calls), m.workers, m.budget, status)
	}
	type turn struct {
		partition int32
		key       string
		offset    int64
	}
	busy := map[turn]*heldCall{}
	for _, c := range calls {
		if m.started[c] == nil {
			m.started[c] = m.admit(c)
		}
		for _, r := range c.Records {
			at := turn{partition: r.Partition().Index}
			switch m.ordering {
			case sched.ByKey:
				at.key = string(r.Key())
			case sched.Unordered:
				at.offset = r.Offset
			default:
			}
			if other := busy[at]; other != nil && other != c {
				m.t.Fatalf("%+v is in calls %v and %v at once", at, other, c)
			}
			busy[at] = c
		}
	}
	return calls
}

func (m *model) admit(c *heldCall) (entries []*entry) {
	size := 0
	for _, r := range c.Records {
		l := m.lanes[r.Partition().Index]
		e := l.entries[l.search(r.Offset)]
		switch {
		case e.Offset != r.Offset || e.Marker || !bytes.Equal(e.Key, r.Key()) || !bytes.Equal(e.Value, r.Value()):
			m.t.Fatalf("call %v has a record at %d that is not the log's", c, r.Offset)
		case l.draining:
			m.t.Fatalf("call %v started during a drain", c)
		case e.done || slices.Contains(entries, e):
			m.t.Fatalf("call %v repeats offset %d", c, e.Offset)
		}
		before := e.previous
		for before != nil && !before.owed() {
			before = before.previous
		}
		if before != nil && !before.done && !slices.Contains(entries, before) {
			m.t.Fatalf("call %v has offset %d before %d is done", c, e.Offset, before.Offset)
		}
		entries, size = append(entries, e), size+len(e.Key)+len(e.Value)
	}
	if n := len(entries); n > 1 {
		if m.seen["batch"]++; n > m.cfg.MaxRecords || size > m.cfg.MaxBytes {
			m.t.Fatalf("call %v has %d records of %d bytes", c, n, size)
		}
	}
	return entries
}

// answer ends a call. Stuck keys always fail, and with trouble others may.
func (m *model) answer(c *heldCall, trouble bool) {
	cancelled := c.Context.Err() != nil
	if cancelled {
		m.seen["cancelled call"]++
	}
	wait, kind := time.Duration(m.rng.IntN(4))*time.Millisecond, m.rng.IntN(8)
	whole := trouble && kind < 3
	c.outcome = sched.Outcome{Results: make([]sched.Result, len(c.Records))}
	stopped, behindOutput := map[sched.ChainID]bool{}, map[sched.ChainID]bool{}
	for i, r := range c.Records {
		e, result := m.started[c][i], sched.Result{Action: sched.Done}
		switch {
		case m.blocked[checkpoint.Hash(r.Key())] && (!m.reorders || m.ordering == sched.ByKey || r.Offset%3 == 0):
			result = sched.Result{Action: sched.Retry, Wait: 50 * time.Millisecond}
		case whole:
			result = sched.Result{Action: sched.Retry, Wait: wait, Tries: sched.Tries{MaxBatch: int32(len(c.Records)+1) / int32(1+kind%2)}}
		case trouble && m.rng.IntN(3) == 0:
			result = sched.Result{Action: []sched.Action{sched.Retry, sched.Defer, sched.Again}[m.rng.IntN(3)], Wait: wait}
		case behindOutput[r.Chain()] || trouble && m.rng.IntN(3) == 0:
			m.seen["output"]++
			result, behindOutput[r.Chain()] = sched.Result{Action: sched.Write, Output: &output{e: e, failures: m.rng.IntN(2)}}, true
		}
		c.outcome.Results[i] = result
		// Success counts only ahead of its chain's first failure.
		stopped[r.Chain()] = stopped[r.Chain()] || result.Action != sched.Done
		if !stopped[r.Chain()] && !cancelled {
			e.handled, e.done = true, true
			c.outcome.Evidence = sched.Succeeded
		}
	}
	if whole {
		c.outcome.Evidence = []sched.Evidence{sched.Unavailable, sched.Failed, sched.Failed}[kind]
	}
	delete(m.started, c)
	m.end(c)
}

// output finishes an entry, perhaps after failing first.
type output struct {
	e        *entry
	failures int
}

func (o *output) Write(context.Context, *sched.Record) sched.Result {
	if o.failures > 0 {
		o.failures--
		return sched.Result{Action: sched.Retry, Wait: time.Millisecond}
	}
	o.e.handled, o.e.done = true, true
	return sched.Result{Action: sched.Done}
}

// finishAll goes on without trouble until only stuck keys have records left.
func (m *model) finishAll() {
	for idle := 0; ; idle++ {
		var left *entry
		busy := false
		for i := 0; i < 20 && m.catchUp(); i++ { // stuck keys can keep a sweep going for ever
		}
		for _, l := range m.lanes {
			busy = m.feed(l) || busy
			if i := slices.IndexFunc(l.entries, func(e *entry) bool { return e.owed() && !e.done && !m.blocked[checkpoint.Hash(e.Key)] }); i >= 0 {
				left = l.entries[i]
			}
		}
		for range 50 {
			calls := m.inspect()
			if len(calls) == 0 {
				break
			}
			c := calls[m.rng.IntN(len(calls))]
			busy = busy || slices.ContainsFunc(m.started[c], func(e *entry) bool { return !m.blocked[checkpoint.Hash(e.Key)] })
			m.answer(c, false)
		}
		switch {
		case busy:
			idle = 0
		case left == nil && idle > 2:
			return
		case idle > 1000: // in a tenant's queue, a key can be behind many that are stuck
			m.t.Fatalf("offset %d of key %q never runs, with %d keys stuck and status %+v", left.Offset, left.Key, len(m.blocked), m.Status(0))
		default:
			time.Sleep(100 * time.Millisecond)
		}
	}
}

func (*output) Size() int64 { return 100 }

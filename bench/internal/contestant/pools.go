package contestant

import (
	"cmp"
	"context"
	"hash/maphash"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir/bench/internal/trial"
)

const (
	laneDepth = 128
	waveSize  = 500
)

// consumeLanes sends each record to the goroutine that its key hashes to. Like
// the usual hand-made pool, it commits what it has polled, handled or not.
func consumeLanes(ctx context.Context, job *trial.Job, h *trial.Handler) error {
	client, err := joinGroup(job)
	if err != nil {
		return err
	}
	defer client.Close()
	var workers sync.WaitGroup
	defer workers.Wait()
	lanes := make([]chan *kgo.Record, job.Concurrency)
	for i := range lanes {
		lanes[i] = make(chan *kgo.Record, cmp.Or(job.LaneDepth, laneDepth))
		defer close(lanes[i])
		workers.Go(func() {
			for r := range lanes[i] {
				if ctx.Err() == nil {
					h.Insist(r.Value)
				}
			}
		})
	}
	seed := maphash.MakeSeed()
	return pollLoop(ctx, client, 0, func(fetches kgo.Fetches) {
		fetches.EachRecord(func(r *kgo.Record) { lanes[maphash.Bytes(seed, r.Key)%uint64(len(lanes))] <- r })
	})
}

// consumeWaves polls, runs the poll's keys in parallel, waits, and marks the
// records for commit. Rebalances wait for the wave, so a handover is clean.
func consumeWaves(ctx context.Context, job *trial.Job, h *trial.Handler) error {
	client, err := joinGroup(job, kgo.BlockRebalanceOnPoll(), kgo.AutoCommitMarks())
	if err != nil {
		return err
	}
	defer client.CloseAllowingRebalance()
	pool := newPool(job.Concurrency, func(r *kgo.Record) { h.Insist(r.Value) })
	defer pool.close()
	return pollLoop(ctx, client, max(waveSize, job.Concurrency), func(fetches kgo.Fetches) {
		records := fetches.Records()
		pool.wave(records)
		client.MarkCommitRecords(records...)
		client.AllowRebalance()
	})
}

// pool handles lists of records, each in order, on a fixed set of goroutines.
type pool struct {
	chains  chan []*kgo.Record
	pending sync.WaitGroup
	byKey   map[string][]*kgo.Record
}

func newPool(workers int, handle func(*kgo.Record)) *pool {
	p := &pool{chains: make(chan []*kgo.Record, waveSize), byKey: map[string][]*kgo.Record{}}
	for range workers {
		go func() {
			for chain := range p.chains {
				for _, r := range chain {
					handle(r)
				}
				p.pending.Done()
			}
		}()
	}
	return p
}

// wave runs the records' keys in parallel, and waits for them.
func (p *pool) wave(records []*kgo.Record) {
	clear(p.byKey)
	for _, r := range records {
		p.byKey[string(r.Key)] = append(p.byKey[string(r.Key)], r)
	}
	for _, chain := range p.byKey {
		p.run(chain)
	}
	p.wait()
}

func (p *pool) run(chain []*kgo.Record) {
	p.pending.Add(1)
	p.chains <- chain
}

func (p *pool) wait()  { p.pending.Wait() }
func (p *pool) close() { close(p.chains) }

// Package fetch reads partitions within a memory budget. It knows nothing of
// groups: a [Reader] follows whichever partitions its client consumes, and a
// [Sweeper] reads back single stretches on demand.
package fetch

import (
	"context"
	"errors"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir/internal/client"
	"github.com/keyweir/keyweir/internal/replay"
)

// Partition names one partition of a topic.
type Partition struct {
	Topic string
	Index int32
}

// Owner is what a [Reader] reads for.
type Owner interface {
	// BeforePoll may hold the next poll back until ctx ends.
	BeforePoll(ctx context.Context) error
	// Take is given a partition's next records, and reports whether it is now full.
	Take(p Partition, topicID [16]byte, fetched kgo.FetchPartition) (full bool)
	// Refuses reports whether records that have been fetched must be dropped and
	// fetched again later. It may be true only of a partition that is to be paused.
	Refuses(p Partition) bool
	// Failed is given a partition's fetch errors.
	Failed(p Partition, err error)
	// ToPause returns the partitions that should not be fetched.
	ToPause() map[Partition]bool
}

// Reader moves records from a client to their owner. It never waits for a
// partition that is full, so one that is blocked stops no other.
type Reader struct {
	owner Owner
	group string
	size  Size
	cl    *kgo.Client
	flow  chan struct{}

	pauseMu sync.Mutex // guards paused
	paused  map[Partition]bool

	mu        sync.Mutex // guards the fields below
	rewinds   map[Partition]*rewind
	interrupt func()
}

// rewind is where a partition must go on after records were dropped.
type rewind struct {
	to        kgo.EpochOffset
	cameFirst int64 // the offset that came in its place the last time
}

// NewReader makes a reader whose rounds of fetches decode to about budget bytes.
// Replays for groups other than group reach the owner as transaction markers.
func NewReader(owner Owner, group string, budget int64) *Reader {
	return &Reader{
		owner: owner, group: group, size: Size{Budget: budget}, flow: make(chan struct{}, 1),
		rewinds: map[Partition]*rewind{}, interrupt: func() {},
	}
}

// Options returns the options that the reader's client must have. like is any
// client that has the user's options.
func (r *Reader) Options(like *kgo.Client) []kgo.Opt {
	return []kgo.Opt{
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.KeepControlRecords(), // or a topic that ends in a marker would show lag for ever
		kgo.ConsumeStartOffset(kgo.NewOffset().AtStart()),
		kgo.ConsumeResetOffset(kgo.NewOffset().AtStart()),
		kgo.FetchMaxBytes(r.size.Next(1)),
		kgo.FetchMaxPartitionBytes(client.MaxPartitionFetch),
		kgo.MaxConcurrentFetches(-1),
		kgo.WithPools(new(recordPool)),
		kgo.WithDecompressor(r.size.wrap(like)),
		kgo.WithHooks(&r.size),
	}
}

// Run reads until ctx ends.
func (r *Reader) Run(ctx context.Context, cl *kgo.Client) {
	r.cl = cl
	var following sync.WaitGroup
	defer following.Wait()
	following.Go(func() { r.followFlow(ctx) })

	brokers := 1
	for ctx.Err() == nil {
		polling, cancel := context.WithCancel(ctx)
		handedOver := make(chan struct{})
		r.mu.Lock()
		r.interrupt = func() { cancel(); <-handedOver }
		r.mu.Unlock()
		if r.owner.BeforePoll(polling) == nil {
			fetches := cl.PollFetches(polling)
			brokers = max(brokers, min(len(fetches), len(cl.DiscoveredBrokers())))
			cl.UpdateFetchMaxBytes(r.size.Next(brokers), client.MaxPartitionFetch)
			r.handOver(fetches)
		}
		cancel()
		close(handedOver)
	}
}

// Interrupt ends the poll under way, and waits until its records are handed over.
// Then it forgets what it knows of the given partitions, which are to start anew.
func (r *Reader) Interrupt(restarting ...Partition) {
	r.mu.Lock()
	interrupt := r.interrupt
	r.mu.Unlock()
	interrupt()
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, p := range restarting {
		delete(r.rewinds, p)
	}
}

func (r *Reader) handOver(fetches kgo.Fetches) {
	filled, dropped := false, map[string]map[int32]kgo.EpochOffset{}
	for _, fetch := range fetches {
		for _, t := range fetch.Topics {
			for _, fetched := range t.Partitions {
				p := Partition{t.Topic, fetched.Partition}
				if _, gap := dropped[p.Topic][p.Index]; !gap && len(fetched.Records) > 0 {
					full, again := r.offer(p, t.TopicID, fetched)
					filled = filled || full
					if again != nil && dropped[p.Topic] == nil {
						dropped[p.Topic] = map[int32]kgo.EpochOffset{}
					}
					if again != nil {
						dropped[p.Topic][p.Index] = again.to
					}
				}
				if fetched.Err != nil && !errors.Is(fetched.Err, errOverBudget) {
					r.owner.Failed(p, fetched.Err)
				}
			}
		}
	}
	if filled || len(dropped) > 0 { // followFlow would get to it too, but perhaps many fetches later
		r.applyPauses()
	}
	r.cl.SetOffsets(dropped)
}

// offer gives the owner records in steps, for as long as it takes them. If it
// does not take them all, offer says where to fetch from again.
func (r *Reader) offer(p Partition, topicID [16]byte, fetched kgo.FetchPartition) (full bool, again *rewind) {
	rest := fetched.Records
	if again := r.checkRewind(p, rest[0].Offset); again != nil {
		return false, again
	}
	for len(rest) > 0 {
		if r.owner.Refuses(p) {
			again = &rewind{to: kgo.EpochOffset{Offset: rest[0].Offset, Epoch: rest[0].LeaderEpoch}}
			r.mu.Lock()
			defer r.mu.Unlock()
			r.rewinds[p] = again
			return true, again
		}
		n := 0
		for room := r.size.Budget / 16; n < len(rest) && room >= 0; n++ {
			room -= decodedRecord + int64(len(rest[n].Key)+len(rest[n].Value))
			markOthersReplay(rest[n], r.group)
		}
		fetched.Records, rest = rest[:n], rest[n:]
		full = r.owner.Take(p, topicID, fetched)
	}
	return full, nil
}

// checkRewind guards against a gap. franz-go ignores a rewind in some moments of
// a rebalance, so a later offset is believed only if it comes first twice, as it
// does when the records before it have been deleted.
func (r *Reader) checkRewind(p Partition, first int64) (again *rewind) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if w := r.rewinds[p]; w != nil && first > w.to.Offset && first != w.cameFirst {
		w.cameFirst = first
		return w
	}
	delete(r.rewinds, p)
	return nil
}

// markOthersReplay makes another group's replay look like a transaction marker,
// which takes up an offset and is not handled.
func markOthersReplay(r *kgo.Record, group string) {
	if len(r.Headers) > 0 && replay.PassOver(r, group) {
		r.Attrs = kgo.NewRecordAttrs(kgo.RecordAttrsOpts{Control: true})
	}
}

// Reflow makes the reader ask its owner again what to pause. It does not block.
func (r *Reader) Reflow() {
	select {
	case r.flow <- struct{}{}:
	default:
	}
}

func (r *Reader) followFlow(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-r.flow:
			r.applyPauses()
		}
	}
}

// applyPauses also resumes partitions that the owner no longer has, because in
// franz-go a pause outlives its assignment.
func (r *Reader) applyPauses() {
	r.pauseMu.Lock()
	defer r.pauseMu.Unlock()
	want := r.owner.ToPause()
	if pause := missingFrom(r.paused, want); len(pause) > 0 {
		r.cl.PauseFetchPartitions(pause)
	}
	if resume := missingFrom(want, r.paused); len(resume) > 0 {
		r.cl.ResumeFetchPartitions(resume)
	}
	r.paused = want
}

// missingFrom returns the partitions of all that set lacks.
func missingFrom(set, all map[Partition]bool) map[string][]int32 {
	missing := map[string][]int32{}
	for p, in := range all {
		if in && !set[p] {
			missing[p.Topic] = append(missing[p.Topic], p.Index)
		}
	}
	return missing
}

package rebalance

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir/internal/client"
	"github.com/keyweir/keyweir/internal/lifecycle"
	"github.com/keyweir/keyweir/internal/replay"
)

// poll moves records from the client to the claims. It does not use
// BlockRebalanceOnPoll, which would starve the partitions that stay for as long
// as a drain takes.
func (s *session) poll() {
	brokers := 1
	s.cl.UpdateFetchMaxBytes(s.size.Next(brokers), client.MaxPartitionFetch) // NewClient lowers the second to the first
	for s.life.Err() == nil {
		ctx, cancel := context.WithCancel(s.life)
		dispatched := make(chan struct{})
		s.mu.Lock()
		s.interrupt = func() { cancel(); <-dispatched }
		s.mu.Unlock()
		filled := false
		if s.work.WaitForRoom(ctx) == nil {
			fetches := s.cl.PollFetches(ctx)
			brokers = max(brokers, min(len(fetches), len(s.cl.DiscoveredBrokers())))
			s.cl.UpdateFetchMaxBytes(s.size.Next(brokers), client.MaxPartitionFetch)
			for _, fetch := range fetches {
				for _, t := range fetch.Topics {
					for _, p := range t.Partitions {
						filled = s.dispatch(t.Topic, t.TopicID, p) || filled
					}
				}
			}
		}
		s.skipEmptied()
		cancel()
		close(dispatched)
		if filled { // followFlow would get to it too, but perhaps many fetches later
			s.applyPauses()
		}
	}
}

// dispatch reports whether the partition's claim is now full.
func (s *session) dispatch(topic string, topicID [16]byte, fetched kgo.FetchPartition) (full bool) {
	p := Partition{topic, fetched.Partition}
	s.mu.Lock()
	h := s.owned[p]
	s.mu.Unlock()
	if h != nil && len(fetched.Records) > 0 {
		if topicID != h.topicID && topicID != [16]byte{} && h.topicID != [16]byte{} {
			s.recreated(topic, topicID)
		} else if s.accept(h, fetched) {
			for _, r := range fetched.Records {
				if replay.PassOver(r, s.opts.Group) {
					r.Attrs = kgo.NewRecordAttrs(kgo.RecordAttrsOpts{Control: true})
				}
			}
			h.claim.Add(fetched.Records)
			full = h.claim.Full()
		}
	}
	if fetched.Err != nil {
		s.fetchFailed(p, h, fetched.Err)
	}
	return full
}

// accept reports whether the records continue what the holding has read.
func (s *session) accept(h *holding, fetched kgo.FetchPartition) bool {
	first := fetched.Records[0].Offset
	s.mu.Lock()
	next, unproven, inherited := h.next, h.unproven, h.committed.offset
	ok := h.rewindTo < 0 && h.tenure.Err() == nil && first >= next && unproven <= fetched.HighWatermark
	if ok {
		h.next, h.unproven = fetched.Records[len(fetched.Records)-1].Offset+1, 0
		h.end = max(h.next, fetched.LastStableOffset)
		h.noteEpochs(fetched.Records)
	}
	s.mu.Unlock()
	switch {
	case first < next:
		s.truncated(h, first)
	case unproven > fetched.HighWatermark:
		s.truncated(h, inherited)
	case ok && next >= 0 && fetched.LogStartOffset > next && first > next:
		s.trimmed(h, next, min(first, fetched.LogStartOffset))
	}
	return ok
}

func (s *session) fetchFailed(p Partition, h *holding, err error) {
	var (
		loss  *kgo.ErrDataLoss
		group *kgo.ErrGroupSession
	)
	switch {
	case errors.Is(err, context.Canceled), errors.Is(err, kgo.ErrClientClosed), errors.As(err, &group), s.ending.Err() != nil:
	case errors.As(err, &loss):
		if h != nil {
			s.truncated(h, max(0, loss.ResetTo))
		}
	default:
		if errors.Is(err, kerr.UnknownTopicID) {
			lifecycle.Signal(s.recheck)
		}
		s.fetchLog.Do(func() { s.log.Error("cannot fetch", "partition", p, "error", client.TopicError(p.Topic, err)) })
	}
}

func (s *session) followFlow() {
	for {
		select {
		case <-s.life.Done():
			return
		case <-s.reflow:
			s.applyPauses()
		}
	}
}

// applyPauses pauses exactly the partitions that are full or leaving. A pause
// outlives its assignment in franz-go, so those that have left are resumed.
func (s *session) applyPauses() {
	s.flowMu.Lock()
	defer s.flowMu.Unlock()
	want := map[Partition]bool{}
	for _, h := range s.holdings(func(h *holding) bool {
		want[h.Partition] = h.leaving
		return !h.leaving
	}) {
		want[h.Partition] = h.claim.Full()
	}
	pause, resume := map[string][]int32{}, map[string][]int32{}
	for p, paused := range want {
		if paused && !s.paused[p] {
			pause[p.Topic] = append(pause[p.Topic], p.Index)
		}
	}
	for p, paused := range s.paused {
		if paused && !want[p] {
			resume[p.Topic] = append(resume[p.Topic], p.Index)
		}
	}
	s.paused = want
	if len(pause) > 0 {
		s.cl.PauseFetchPartitions(pause)
	}
	if len(resume) > 0 {
		s.cl.ResumeFetchPartitions(resume)
	}
}

package rebalance

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir/internal/client"
	"github.com/keyweir/keyweir/internal/fetch"
	"github.com/keyweir/keyweir/internal/lifecycle"
)

// claims is the [fetch.Owner] that hands a session's records to its claims. The
// client does not use BlockRebalanceOnPoll, which would starve the partitions that
// stay for as long as a drain takes.
type claims struct{ *session }

func (s *session) holding(p fetch.Partition) *holding {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.owned[Partition(p)]
}

func (s claims) BeforePoll(ctx context.Context) error {
	s.skipEmptied()
	return s.work.WaitForRoom(ctx)
}

func (s claims) Take(p fetch.Partition, topicID [16]byte, fetched kgo.FetchPartition) (full bool) {
	h := s.holding(p)
	switch {
	case h == nil:
	case h.unreadable != nil:
		return true
	case topicID != h.topicID && topicID != [16]byte{} && h.topicID != [16]byte{} && s.isMatched(p.Topic):
		h.lose(ErrLost)
		lifecycle.Signal(s.recheck)
	case topicID != h.topicID && topicID != [16]byte{} && h.topicID != [16]byte{}:
		s.recreated(p.Topic, topicID)
	case s.accept(h, fetched):
		h.claim.Add(fetched.Records)
		return h.claim.Full()
	}
	return false
}

func (s claims) Refuses(p fetch.Partition) bool {
	h := s.holding(p)
	if h == nil {
		return false
	}
	limited, ok := h.claim.(limitedClaim)
	return ok && limited.Overdrawn()
}

func (s claims) ToPause() map[fetch.Partition]bool {
	pause := map[fetch.Partition]bool{}
	staying := s.holdings(func(h *holding) bool {
		pause[fetch.Partition(h.Partition)] = h.leaving
		return !h.leaving
	})
	for _, h := range staying {
		pause[fetch.Partition(h.Partition)] = h.claim.Full() || h.unreadable != nil
	}
	return pause
}

func (s claims) Failed(p fetch.Partition, err error) {
	var (
		loss  *kgo.ErrDataLoss
		group *kgo.ErrGroupSession
	)
	switch {
	case errors.Is(err, context.Canceled), errors.Is(err, kgo.ErrClientClosed), errors.As(err, &group), s.ending.Err() != nil:
	case errors.As(err, &loss):
		if h := s.holding(p); h != nil {
			s.truncated(h, max(0, loss.ResetTo))
		}
	default:
		if errors.Is(err, kerr.UnknownTopicID) {
			lifecycle.Signal(s.recheck)
		}
		s.fetchLog.Do(func() {
			s.log.Error("cannot fetch", "partition", Partition(p), "error", client.TopicError(p.Topic, err))
		})
	}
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

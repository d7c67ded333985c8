package rebalance

import "github.com/twmb/franz-go/pkg/kgo"

func (s *session) trimmed(h *holding, from, to int64) {
	s.counts.dataLosses.Add(1)
	s.log.Error("data loss: records were deleted before they were handled: raise the topic's retention, or consume faster",
		"partition", h.Partition, "from", from, "to", to)
}

// skipEmptied moves claims to the end of logs that hold no record at all, where
// no fetch would tell them of it. It runs on the polling goroutine.
func (s *session) skipEmptied() {
	s.mu.Lock()
	emptied := s.emptied
	s.emptied = nil
	s.mu.Unlock()
	for h, end := range emptied {
		s.mu.Lock()
		next := h.next
		s.mu.Unlock()
		marker := []*kgo.Record{{Offset: end - 1, LeaderEpoch: -1, Attrs: kgo.NewRecordAttrs(kgo.RecordAttrsOpts{Control: true})}}
		if next < end && s.accept(h, kgo.FetchPartition{Records: marker, HighWatermark: end}) {
			if h.claim.Add(marker); next >= 0 {
				s.trimmed(h, next, end)
			}
		}
	}
}

// truncated starts a new session, which reads the partition again from the
// lower of offset and its first unfinished record.
func (s *session) truncated(h *holding, offset int64) {
	s.mu.Lock()
	known := h.rewindTo >= 0
	if !known || offset < h.rewindTo {
		h.rewindTo = offset
	}
	s.mu.Unlock()
	if !known {
		s.counts.dataLosses.Add(1)
		s.log.Error("data loss: the log no longer has records that were read or committed, as after an unclean leader election; reading it again",
			"partition", h.Partition, "from", offset)
		s.restart()
	}
}

package rebalance

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/keyweir/keyweir/internal/checkpoint"
	"github.com/keyweir/keyweir/internal/fetch"
	"github.com/keyweir/keyweir/internal/lifecycle"
)

// franz-go calls onAssigned, onOffsetsFetched and takeOn in that order, and
// starts fetching when takeOn returns. A partition can be revoked after the
// first without reaching the others, so only takeOn makes it ours.

func (s *session) onAssigned(_ context.Context, _ *kgo.Client, added map[string][]int32) {
	<-s.ready
	s.joined.Store(true)
	s.counts.rebalances.Add(1)
	topics := s.topicNames()
	s.mu.Lock()
	s.inGroup = true
	for topic, indexes := range added {
		for _, index := range indexes {
			if slices.Contains(topics, topic) {
				s.pending[Partition{topic, index}] = true
			}
		}
	}
	settled, closing := len(s.pending) == 0, s.closing
	s.mu.Unlock()
	switch {
	case closing:
	case settled:
		s.endRound()
	default:
		s.beginRound()
	}
}

func (s *session) onOffsetsFetched(_ context.Context, _ *kgo.Client, resp *kmsg.OffsetFetchResponse) error {
	commits := map[Partition]position{}
	for _, group := range resp.Groups {
		for _, t := range group.Topics {
			topic := cmp.Or(t.Topic, s.topicNamed(t.TopicID))
			if topic == "" {
				lifecycle.Signal(s.recheck)
				return fmt.Errorf("offsets came for an unknown topic ID %x", t.TopicID)
			}
			for _, p := range t.Partitions {
				if p.ErrorCode == 0 && p.Offset >= 0 {
					commits[Partition{topic, p.Partition}] = position{p.Offset, p.LeaderEpoch, *cmp.Or(p.Metadata, new(string))}
				}
			}
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fetchedAt = commits
	return nil
}

// topicNamed is needed because newer responses carry only a topic's ID.
func (m *Member) topicNamed(id [16]byte) string {
	m.mu.Lock()
	defer m.mu.Unlock()
	for name, topic := range m.topics {
		if topic.ID == id {
			return name
		}
	}
	return ""
}

func (s *session) takeOn(ctx context.Context, offsets map[string]map[int32]kgo.Offset) (map[string]map[int32]kgo.Offset, error) {
	s.assigning.Lock()
	defer s.assigning.Unlock()
	if s.ending.Err() != nil {
		return nil, nil
	}
	maps.DeleteFunc(offsets, func(topic string, _ map[int32]kgo.Offset) bool { return !s.consumes(topic) }) // it was just deleted
	added, commits, err := s.arrivals(offsets)
	if err != nil || len(added) == 0 {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.ending, cancel)()
	if err := s.seed(ctx, added, commits); err != nil {
		return nil, err
	}
	starts := s.plan(ctx, added, commits)
	// A stop or the next rebalance may have cut short the read of a whole checkpoint.
	// After an error, franz-go comes back with the partitions that are still ours.
	if s.ending.Err() != nil {
		return nil, nil
	} else if ctx.Err() != nil {
		return nil, ctx.Err()
	}

	event := Event{Partitions: added, Offsets: map[Partition]int64{}, Elapsed: s.beginRound()}
	for p, start := range starts {
		if start.offset >= 0 {
			event.Offsets[p] = start.offset
		}
	}
	if !s.runHook("OnAssigned", s.cfg.OnAssigned, event) {
		return nil, nil
	}

	// A poll under way may hold records from an earlier assignment of the same
	// partition, further on in the log. Taken as new, they would hide a gap.
	restarting := make([]fetch.Partition, len(added))
	for i, p := range added {
		restarting[i] = fetch.Partition(p)
	}
	s.reader.Interrupt(restarting...)

	for p, start := range starts {
		offsets[p.Topic][p.Index] = s.hold(p, start)
	}
	s.log.Info("partitions assigned", "partitions", list(added))
	if s.ending.Err() != nil {
		return nil, nil // they are handed over at once, so that the hooks pair up
	}
	s.Reflow()
	lifecycle.Signal(s.recheck) // so that the lag of a partition with no new record is soon known
	s.endRound()
	return offsets, nil
}

// arrivals lists the partitions in offsets, with their commits.
func (s *session) arrivals(offsets map[string]map[int32]kgo.Offset) ([]Partition, map[Partition]position, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var added []Partition
	for topic, indexes := range offsets {
		for index := range indexes {
			p := Partition{topic, index}
			if s.owned[p] != nil {
				return nil, nil, fmt.Errorf("partition %v was assigned twice", p)
			}
			added = append(added, p)
		}
	}
	for p := range s.pending {
		// franz-go would report this once and never fetch the partition.
		if _, ok := offsets[p.Topic][p.Index]; !ok {
			return nil, nil, fmt.Errorf("the committed offset of partition %v could not be read", p)
		}
	}
	slices.SortFunc(added, Partition.compare)
	return added, maps.Clone(s.fetchedAt), nil
}

// start is where a newly assigned partition begins.
type start struct {
	position
	done       *checkpoint.Checkpoint
	unreadable *checkpoint.Checkpoint
	end        int64
	logStart   int64 // looked up only if there is no commit

	rewindNumber int64
}

// plan reads the checkpoints, and sets aside those that cannot be true.
func (s *session) plan(ctx context.Context, added []Partition, commits map[Partition]position) map[Partition]*start {
	starts := map[Partition]*start{}
	claimsMore := map[string]bool{}
	reading, stopReading := context.WithTimeout(ctx, wholeReadTimeout)
	defer stopReading()
	for _, p := range added {
		st := &start{position: position{offset: -1, epoch: -1}, end: -1, logStart: -1}
		starts[p] = st
		commit, ok := commits[p]
		if !ok {
			continue
		}
		done, log := checkpoint.Decode(commit.metadata, commit.offset)
		otherCluster, otherTopic := compareLog(log, s.topic(p.Topic))
		if done != nil && otherTopic && !otherCluster {
			s.log.Warn("the committed offset is from an earlier topic of this name: starting at the earliest record", "partition", p)
			continue
		}
		st.position = commit
		if done != nil && !otherCluster {
			if st.done = done; done.Notes != nil {
				st.rewindNumber = done.Notes.Rewind
			}
			switch whole, err := s.readWhole(reading, done); {
			case err == nil:
				st.done = whole
			case ctx.Err() != nil:
				return nil
			case s.transactions != nil:
				st.done, st.unreadable = nil, done
				s.log.Error("cannot consume; trying again", "error", unreadableError(p, err))
				continue
			default:
				s.log.Warn("cannot read the whole checkpoint, so some finished records will be repeated", "partition", p, "error", err)
			}
			if st.done.Horizon > commit.offset {
				claimsMore[p.Topic] = true
			}
		}
	}
	s.findLogStarts(ctx, starts)
	if len(claimsMore) == 0 {
		return starts
	}
	// A partition whose leader is away gets the same check at its first fetch.
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	ends, _ := kadm.NewClient(s.admin).ListCommittedOffsets(ctx, slices.Collect(maps.Keys(claimsMore))...)
	for p, st := range starts {
		if end, ok := ends.Lookup(p.Topic, p.Index); ok && end.Err == nil && end.Offset >= 0 {
			if st.end = end.Offset; st.done != nil && st.done.Horizon > max(st.end, st.offset) {
				s.log.Warn("ignoring a checkpoint that reaches past the end of the log", "partition", p)
				st.done = nil
			}
		}
	}
	return starts
}

// findLogStarts finds what to commit for the partitions that have no commit.
// For one whose leader is away, watchTopics does so later.
func (s *session) findLogStarts(ctx context.Context, starts map[Partition]*start) {
	topics := map[string]bool{}
	for p, st := range starts {
		if st.offset < 0 {
			topics[p.Topic] = true
		}
	}
	if len(topics) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	listed, _ := kadm.NewClient(s.admin).ListStartOffsets(ctx, slices.Collect(maps.Keys(topics))...)
	for p, st := range starts {
		if first, ok := listed.Lookup(p.Topic, p.Index); ok && first.Err == nil {
			st.logStart = first.Offset
		}
	}
}

// hold makes the partition ours, and returns where to fetch from.
func (s *session) hold(p Partition, st *start) kgo.Offset {
	topic := s.topic(p.Topic)
	h := &holding{
		Partition: p, topicID: topic.ID, topic: topic, gone: make(chan struct{}), rewindNumber: st.rewindNumber,
		end: st.end, logStart: st.logStart, rewindTo: -1, committed: st.position, unreadable: st.unreadable,
	}
	h.tenure, h.lose = context.WithCancelCause(context.Background())
	epoch := st.epoch
	if epoch >= 0 {
		h.epochs = []epochRun{{epoch, st.offset - 1, st.offset - 1}}
	}
	if st.done != nil && st.done.Notes != nil {
		h.whole.at = st.done.Notes.Whole
	}
	if st.done != nil {
		// With this epoch the client checks that the log still reaches the
		// offset to read from, however far above the commit that is.
		epoch = max(epoch, st.done.Epoch)
		if st.end < 0 && st.done.Horizon > st.offset {
			h.unproven = st.done.Horizon
		}
	}
	h.claim, h.next = s.work.Claim(p, st.offset, outer(st.done))
	if tracked, ok := h.claim.(trackedClaim); ok {
		tracked.Assigned(topic, st.offset, st.rewindNumber)
	}
	s.mu.Lock()
	s.owned[p] = h
	delete(s.pending, p)
	s.mu.Unlock()
	if h.next < 0 {
		return kgo.NewOffset().AtStart()
	}
	return kgo.NewOffset().At(h.next).WithEpoch(epoch)
}

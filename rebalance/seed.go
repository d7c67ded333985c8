package rebalance

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
)

// findStart turns Options.Latest or Options.From into offsets, at start-up.
func (m *Member) findStart(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	topics := m.topicNames()
	switch admin := kadm.NewClient(m.admin); {
	case len(topics) == 0:
	case m.opts.Latest:
		m.startAt, err = admin.ListCommittedOffsets(ctx, topics...)
	case !m.opts.From.IsZero():
		m.startAt, err = admin.ListOffsetsAfterMilli(ctx, max(0, m.opts.From.UnixMilli()), topics...)
	}
	if err := cmp.Or(err, m.startAt.Error()); err != nil {
		return fmt.Errorf("finding the offsets to start at: %w", err)
	}
	return nil
}

// seed applies those offsets, which hold only for a topic that the group has
// never consumed. The first member to find such a topic commits them for all its
// partitions, so that a restart skips nothing. From then on a partition with no
// commit is one that was added, and starts at its first record.
func (s *session) seed(ctx context.Context, added []Partition, commits map[Partition]position) error {
	var topics []string
	for _, p := range added {
		if _, ok := commits[p]; !ok && (s.opts.Latest || !s.opts.From.IsZero()) {
			topics = append(topics, p.Topic)
		}
	}
	if len(topics) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	known, err := kadm.NewClient(s.admin).FetchOffsets(ctx, s.opts.Group)
	if err := cmp.Or(err, known.Error()); err != nil {
		return fmt.Errorf("reading the group's offsets: %w", err)
	}
	if len(known) == 0 && s.opts.Matcher != nil {
		topics = s.topicNames() // all at once, since from then on the others would count as new
	}
	var seeds []*commit
	for _, topic := range slices.Compact(topics) {
		consumed := false
		for index, o := range known[topic] {
			if o.At >= 0 {
				commits[Partition{topic, index}], consumed = position{o.At, o.LeaderEpoch, o.Metadata}, true
			}
		}
		s.Member.mu.Lock()
		for index, end := range s.startAt[topic] {
			// A matched topic that is new to a group with offsets was created later.
			if !consumed && (!s.isMatched(topic) || len(known) == 0) {
				seeds = append(seeds, &commit{Partition: Partition{topic, index}, topicID: s.topics[topic].ID, position: position{end.Offset, -1, ""}})
			}
		}
		s.Member.mu.Unlock()
	}
	memberID, generation := s.cl.GroupMetadata()
	s.send(ctx, memberID, generation, seeds)
	for _, seed := range seeds {
		if seed.err != nil {
			return fmt.Errorf("committing where to start: %w", seed.err)
		}
		commits[seed.Partition] = seed.position
	}
	return nil
}

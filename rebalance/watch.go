package rebalance

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/keyweir/keyweir/internal/client"
)

const watchInterval = 3 * time.Second

// watchTopics looks for what franz-go keeps quiet about: brokers that are away,
// and topics that were deleted, recreated or given more partitions. It also
// keeps the end offsets current for partitions that are paused.
func (s *session) watchTopics() {
	for {
		select {
		case <-s.life.Done():
			return
		case <-s.recheck:
		case <-time.After(watchInterval):
		}
		if err := s.lookAtTopics(); err != nil && s.life.Err() == nil {
			s.watchLog.Do(func() { s.log.Error("cannot consume; trying again", "error", err) })
		}
	}
}

func (s *session) lookAtTopics() error {
	ctx, cancel := context.WithTimeout(s.life, 2*requestTimeout)
	defer cancel()
	subscribed := s.topicNames()
	found, err := client.Look(ctx, s.admin, subscribed...)
	err = s.noteMissing(ctx, subscribed, found, err)
	for name, now := range found {
		known := s.topic(name)
		if now.Replaces(known) && s.isMatched(name) {
			s.dropTopic(name) // and the new one matches in its place
			continue
		}
		if now.Replaces(known) {
			s.recreated(name, now.ID)
			continue
		}
		s.learn(name, now)
		if now.Partitions > known.Partitions {
			s.cl.ForceMetadataRefresh()
		}
	}

	err = errors.Join(err, s.followMatches(ctx))

	var topics []string
	for _, p := range names(s.holdings(nil)) {
		topics = append(topics, p.Topic)
	}
	if found == nil || len(topics) == 0 {
		return err
	}
	ctx, cancel = context.WithTimeout(ctx, watchInterval)
	defer cancel()
	admin, topics := kadm.NewClient(s.admin), slices.Compact(topics)
	starts, _ := admin.ListStartOffsets(ctx, topics...) // each partition has its own error
	ends, _ := admin.ListCommittedOffsets(ctx, topics...)
	s.noteBounds(starts, ends)
	return errors.Join(err, s.retryUnreadable(ctx))
}

func (s *session) noteBounds(starts, ends kadm.ListedOffsets) {
	emptied := map[*holding]int64{}
	s.mu.Lock()
	for p, h := range s.owned {
		if start, ok := starts.Lookup(p.Topic, p.Index); ok && start.Err == nil && h.logStart < 0 {
			h.logStart = start.Offset
		}
		end, ok := ends.Lookup(p.Topic, p.Index)
		if !ok || end.Err != nil {
			continue
		}
		if h.end = max(h.end, end.Offset); end.Offset >= h.unproven {
			h.unproven = 0
		}
		if start, ok := starts.Lookup(p.Topic, p.Index); ok && start.Err == nil && h.unreadable == nil &&
			start.Offset == end.Offset && end.Offset > max(0, h.next) {
			emptied[h] = end.Offset
		}
	}
	s.emptied = emptied
	s.mu.Unlock()
	if len(emptied) > 0 {
		s.reader.Interrupt()
	}
}

// recreated drops the old topic's partitions and starts a new session, because
// franz-go would go on asking for the old ID for ever.
func (s *session) recreated(name string, id [16]byte) {
	s.Member.mu.Lock()
	topic := s.topics[name]
	known := topic.ID == id
	topic.ID, topic.Partitions = id, 0
	s.topics[name] = topic
	delete(s.startAt, name)
	s.Member.mu.Unlock()
	for _, h := range s.holdings(func(h *holding) bool { return h.Topic == name }) {
		h.lose(ErrLost)
	}
	if !known {
		s.counts.dataLosses.Add(1)
		s.log.Error("the topic was deleted and created again: reading the new one from its first record", "topic", name)
	}
	s.restart()
}

package rebalance

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/keyweir/keyweir/internal/client"
)

// The member finds a pattern's topics by itself, and subscribes to them by name.
// That works under every protocol, and lets a Matcher leave topics out.

// Matcher chooses topics to consume beside [Options.Topics], as they come and go.
type Matcher interface {
	// Match is asked every few seconds about each topic that is not being consumed.
	// An error fails Run at start-up, and is logged afterwards.
	Match(topic string) (bool, error)

	// Deleted says that a topic that had matched is gone, and its claims are closed.
	Deleted(topic string)
}

func (m *Member) topicNames() []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Sorted(maps.Keys(m.topics))
}

func (m *Member) isMatched(topic string) bool { return !slices.Contains(m.opts.Topics, topic) }

// findMatches adds the new topics that match, and returns their names.
func (m *Member) findMatches(ctx context.Context) (added []string, err error) {
	if m.opts.Matcher == nil {
		return nil, nil
	}
	all, err := client.LookAtAll(ctx, m.admin)
	for name, topic := range all {
		if m.consumes(name) {
			continue
		}
		wanted, refusal := m.opts.Matcher.Match(name)
		if err = errors.Join(err, refusal); wanted {
			m.mu.Lock()
			m.topics[name], added = topic, append(added, name)
			m.mu.Unlock()
		}
	}
	return added, err
}

func (m *Member) consumes(topic string) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	_, ok := m.topics[topic]
	return ok
}

// followMatches subscribes to new topics, and drops those that are gone.
func (s *session) followMatches(ctx context.Context) error {
	added, err := s.findMatches(ctx)
	if len(added) > 0 {
		s.log.Info("found topics that match", "topics", added)
		s.cl.AddConsumeTopics(added...)
	}
	return err
}

// noteMissing drops a matched topic that the brokers have not known twice in a row,
// since one of them may only be behind. It returns the others' error.
func (s *session) noteMissing(ctx context.Context, names []string, found map[string]client.Topic, lookErr error) error {
	before, missing := s.missing, map[string]bool{}
	s.missing = missing
	if s.opts.Matcher == nil || !errors.As(lookErr, new(*kerr.Error)) {
		return lookErr
	}
	var others error
	for _, name := range names {
		if _, ok := found[name]; ok {
			continue
		}
		switch _, err := client.Look(ctx, s.admin, name); {
		case !s.isMatched(name) || !topicGone(err):
			others = errors.Join(others, err)
		case before[name]:
			s.dropTopic(name)
		default:
			missing[name] = true
		}
	}
	return others
}

// dropTopic lets go of a matched topic without disturbing the others.
func (s *session) dropTopic(name string) {
	s.assigning.Lock()
	s.Member.mu.Lock()
	delete(s.topics, name)
	delete(s.startAt, name)
	s.Member.mu.Unlock()
	s.mu.Lock()
	maps.DeleteFunc(s.pending, func(p Partition, _ bool) bool { return p.Topic == name })
	s.mu.Unlock()
	s.assigning.Unlock()

	gone := s.holdings(func(h *holding) bool { return h.Topic == name })
	for _, h := range gone {
		h.lose(ErrLost)
	}
	s.handOver(gone)
	s.cl.PurgeTopicsFromClient(name)
	s.opts.Matcher.Deleted(name)
	s.log.Info("a topic that matched was deleted", "topic", name)
	s.endRound()
}

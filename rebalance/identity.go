package rebalance

import (
	"github.com/keyweir/keyweir/internal/checkpoint"
	"github.com/keyweir/keyweir/internal/client"
)

// unknownLog is what a checkpoint holds if the brokers gave no IDs.
var unknownLog = checkpoint.LogOf("", [16]byte{})

// compareLog reports where a checkpoint's log is known to differ from the topic.
// Brokers can begin or cease to give IDs, so a missing one differs from nothing.
func compareLog(stored checkpoint.Log, topic client.Topic) (otherCluster, otherTopic bool) {
	ours := checkpoint.LogOf(topic.ClusterID, topic.ID)
	return differ(stored.Cluster, ours.Cluster, unknownLog.Cluster), differ(stored.Topic, ours.Topic, unknownLog.Topic)
}

func differ[ID comparable](a, b, unknown ID) bool { return a != b && a != unknown && b != unknown }

// learn records what the brokers now say of a topic that was not recreated.
// Commits need an ID that has just appeared, since newer requests carry no name.
func (s *session) learn(name string, now client.Topic) {
	s.Member.mu.Lock()
	if known := s.topics[name]; !now.Replaces(known) { // a fetch may have found a newer topic meanwhile
		s.topics[name] = now.Or(known)
	}
	s.Member.mu.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	for p, h := range s.owned {
		if p.Topic == name {
			h.topic = h.topic.Or(now)
		}
	}
}

package rebalance

import (
	"context"
	"slices"
	"time"

	"github.com/keyweir/keyweir/internal/client"
)

// Brokers delete a commit that is older than offsets.retention.minutes, which
// can be as little as one. The next owner of a quiet partition would then replay
// it or skip to its end. So a commit that has not changed is sent again.

const (
	renewAfter = 10 * time.Second
	// renewTimeout is short because a handover should not wait long for a commit
	// that the broker already has.
	renewTimeout = 2 * time.Second
)

// renewCommits has its own pace, because CommitInterval may exceed the retention.
func (s *session) renewCommits() {
	client.Every(s.life, time.Second, func() {
		ctx, cancel := context.WithTimeout(s.life, requestTimeout)
		defer cancel()
		if _, err := s.commit(ctx, s.dueForRenewal); err != nil && s.life.Err() == nil && !midRebalance(err) {
			s.commitLog.Do(func() { s.log.Warn("a commit failed; trying again", "error", err) })
		}
	})
}

func (s *session) dueForRenewal() []*commit {
	s.mu.Lock()
	defer s.mu.Unlock()
	var commits []*commit
	for _, h := range s.owned {
		// A partition that is leaving is included: its drain can take minutes.
		if h.tenure.Err() == nil && h.rewindTo < 0 && h.committed.offset >= 0 && time.Since(h.committedAt) >= renewAfter {
			commits = append(commits, h.lastCommit())
		}
	}
	return commits
}

// onlyRenewalsFailed reports whether the broker has all the progress in commits.
func onlyRenewalsFailed(commits []*commit) bool {
	return len(commits) > 0 && !slices.ContainsFunc(commits, func(c *commit) bool { return c.err != nil && !c.stored })
}

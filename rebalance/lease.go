package rebalance

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/keyweir/keyweir/internal/client"
	"github.com/keyweir/keyweir/internal/lifecycle"
)

// A member that is cut off from the brokers, or was frozen, gets no word that
// the group has given its partitions away. So it keeps a lease: a heartbeat that
// is answered proves membership for most of a session from when it was sent.

// Live reports whether the group cannot yet have given the member's partitions
// away. Ask before each call: a process that was frozen wakes up with work
// queued, before any timer has told it so.
func (m *Member) Live() bool { return time.Since(m.born) < time.Duration(m.lease.Load()) }

func (m *Member) leaseLength() time.Duration { return m.sessionTimeout / 5 * 4 }

func (m *Member) findSessionTimeout(ctx context.Context) time.Duration {
	if m.cfg.Protocol == Classic {
		return m.cfg.SessionTimeout
	}
	settings, err := client.Settings(ctx, m.admin, kmsg.ConfigResourceTypeGroupConfig, m.opts.Group)
	if millis, _ := strconv.Atoi(settings["consumer.session.timeout.ms"].Value); millis > 0 {
		return time.Duration(millis) * time.Millisecond
	}
	m.log.Info("cannot read the group's session timeout, so assuming Rebalance.SessionTimeout", "assumed", m.cfg.SessionTimeout, "error", err)
	return m.cfg.SessionTimeout
}

func (h clientHooks) OnBrokerE2E(_ kgo.BrokerMetadata, key int16, e2e kgo.BrokerE2E) {
	if k := kmsg.Key(key); k != kmsg.Heartbeat && k != kmsg.ConsumerGroupHeartbeat && k != kmsg.SyncGroup || e2e.Err() != nil {
		return
	}
	s := h.s
	s.mu.Lock()
	defer s.mu.Unlock()
	s.answered = time.Since(s.born)
	lifecycle.Signal(s.contact)
	s.offered = int64(s.answered - e2e.DurationE2E() + s.leaseLength())
	if len(s.owned) == 0 {
		s.renewLease()
	}
}

// noteRequest judges the last answer by what franz-go does next, because the
// hooks cannot see its error code: after a refusal it looks for the coordinator
// again, and otherwise goes on with the group.
func (s *session) noteRequest(key kmsg.Key) {
	if key != kmsg.FindCoordinator && key != kmsg.Heartbeat && key != kmsg.ConsumerGroupHeartbeat && key != kmsg.JoinGroup {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if key == kmsg.FindCoordinator {
		s.offered = 0
	}
	s.renewLease()
}

// renewLease runs under the session's lock. A lease that ran out while
// partitions were held stays so.
func (s *session) renewLease() {
	if !s.fenced && (s.Live() || len(s.owned) == 0) {
		s.lease.Store(max(s.lease.Load(), s.offered))
	}
}

func (s *session) watchLease() {
	for {
		wait := s.cfg.HeartbeatInterval
		if left := time.Duration(s.lease.Load()) - time.Since(s.born); left > 0 {
			wait = min(wait, left)
		} else if len(s.holdings(nil)) > 0 {
			s.fence("the group's coordinator has not answered for most of a session")
		}
		select {
		case <-s.life.Done():
			return
		case <-time.After(wait):
		}
	}
}

// fence gives up every partition, and then the session.
func (s *session) fence(why string) {
	s.mu.Lock()
	known := s.fenced
	s.fenced = true
	s.lease.Store(min(s.lease.Load(), int64(time.Since(s.born))))
	s.mu.Unlock()
	s.loseAll()
	s.restart()
	if !known {
		s.log.Error("stopping all calls, because " + why + ": check the brokers, the network and this process for long pauses")
	}
}

// awaitContact keeps a fenced session until it can leave. Otherwise the group
// would wait a whole session for it once the brokers are back.
func (s *session) awaitContact() {
	for {
		s.mu.Lock()
		cutOff := s.fenced && s.answered < time.Duration(s.lease.Load())
		s.mu.Unlock()
		if !cutOff {
			return
		}
		select {
		case <-s.contact:
		case <-s.run.Stopping.Done():
			return
		}
	}
}

// beatWhileJoining keeps the lease during a long classic join, when franz-go
// sends no heartbeats and the partitions that stay are still being handled.
func (s *session) beatWhileJoining() {
	if s.cfg.Protocol != Classic {
		return
	}
	client.Every(s.life, s.cfg.HeartbeatInterval, func() {
		s.mu.Lock()
		due := time.Since(s.born)-s.answered > s.cfg.HeartbeatInterval*5/4
		s.mu.Unlock()
		req := kmsg.HeartbeatRequest{Group: s.opts.Group}
		if req.MemberID, req.Generation = s.cl.GroupMetadata(); !due || req.MemberID == "" || req.Generation < 0 {
			return
		}
		if s.cfg.InstanceID != "" {
			req.InstanceID = &s.cfg.InstanceID
		}
		held := s.holdings(nil)
		ctx, cancel := context.WithTimeout(s.life, requestTimeout)
		defer cancel()
		resp, err := req.RequestWith(ctx, s.cl)
		if err != nil {
			return
		}
		switch err := kerr.ErrorForCode(resp.ErrorCode); {
		case err == nil || midRebalance(err):
			s.noteRequest(kmsg.Heartbeat)
		case errors.Is(err, kerr.UnknownMemberID) && len(held) > 0 && held[0].tenure.Err() == nil:
			s.fence("the group has dropped this member")
		}
	})
}

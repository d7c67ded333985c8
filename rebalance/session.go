package rebalance

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/time/rate"

	"github.com/keyweir/keyweir/internal/client"
	"github.com/keyweir/keyweir/internal/fetch"
)

const (
	requestTimeout = 5 * time.Second
	leaveTimeout   = time.Second
	// fetchWait is also how long a resumed or newly assigned partition can wait
	// for the long poll under way.
	fetchWait = 200 * time.Millisecond
)

// session is one franz-go client's time in the group. When the client's view
// can no longer be trusted (the member fenced itself, a log was truncated, a
// topic was recreated), the member ends the session and starts a new one.
type session struct {
	*Member
	cl        *kgo.Client
	ready     chan struct{} // closed once cl is set
	life      context.Context
	ending    context.Context
	restart   context.CancelFunc
	contact   chan struct{} // signals an answer from the coordinator
	recheck   chan struct{} // signals doubt about a topic
	committer chan struct{} // held while committing
	assigning sync.Mutex    // held while partitions are taken on
	reader    *fetch.Reader
	missing   map[string]bool // matched topics that the last look did not find; belongs to watchTopics

	slowCommits atomic.Bool // see slowCommitTimeout

	// Guarded by committer.
	undecided     []*commit // of a transaction whose end got no answer
	wholeErr      error     // the last failure to write a whole checkpoint
	wholeFailedAt time.Time

	fetchLog, groupLog, commitLog, overflowLog, watchLog rate.Sometimes

	mu        sync.Mutex // guards the fields below, and those of each holding
	owned     map[Partition]*holding
	pending   map[Partition]bool // assigned, and waiting for their offsets
	fetchedAt map[Partition]position
	round     *round
	inGroup   bool
	closing   bool
	fenced    bool
	answered  time.Duration      // since born
	offered   int64              // the lease that this answer gives, if it was no refusal
	emptied   map[*holding]int64 // partitions whose log now starts and ends at this offset
}

func (m *Member) runSession() error {
	s := &session{
		Member: m, ready: make(chan struct{}),
		contact: make(chan struct{}, 1), recheck: make(chan struct{}, 1), committer: make(chan struct{}, 1),
		owned: map[Partition]*holding{}, pending: map[Partition]bool{},
	}
	s.reader = fetch.NewReader(claims{s}, m.opts.Group, m.opts.FetchBytes)
	for _, log := range []*rate.Sometimes{&s.fetchLog, &s.groupLog, &s.commitLog, &s.overflowLog, &s.watchLog} {
		log.Interval = 15 * time.Second
	}
	var endLife context.CancelFunc
	s.life, endLife = context.WithCancel(context.WithoutCancel(m.run.Stopping))
	defer endLife()
	s.ending, s.restart = context.WithCancel(m.run.Stopping)
	defer s.restart()
	clientCtx, endClient := context.WithCancel(context.Background())
	defer endClient()

	s.beginRound()
	cl, err := client.New(m.opts.Cluster, []kgo.Opt{kgo.FetchMaxWait(fetchWait)}, s.clientOptions(clientCtx)...)
	if err != nil {
		s.round.warn.Stop()
		return err
	}
	s.cl = cl
	close(s.ready)
	m.current.Store(s)
	var loops sync.WaitGroup
	loops.Go(func() { s.reader.Run(s.life, cl) })
	for _, loop := range []func(){s.commitPeriodically, s.renewCommits, s.watchLease, s.beatWhileJoining, s.watchTopics} {
		loops.Go(loop)
	}

	if len(s.topicNames()) == 0 { // franz-go joins only once there is a topic
		s.endRound()
	}

	<-s.ending.Done()
	// franz-go sends no heartbeats during the revoke inside Close, so everything
	// is handed over first.
	s.handOverAll()
	s.awaitContact()
	endLife()
	s.leave()
	s.endRound()
	endClient()
	cl.Close()
	loops.Wait()
	s.committer <- struct{}{} // for good, so that no late commit shares the next session's transactions
	return nil
}

func (s *session) clientOptions(ctx context.Context) []kgo.Opt {
	return append(append(s.cfg.clientOptions(), s.reader.Options(s.admin)...),
		kgo.WithContext(ctx),
		kgo.ConsumerGroup(s.opts.Group),
		kgo.ConsumeTopics(s.topicNames()...),
		kgo.DisableAutoCommit(),
		kgo.WithHooks(clientHooks{s}),
		kgo.OnPartitionsAssigned(s.onAssigned),
		kgo.OnOffsetsFetched(s.onOffsetsFetched),
		kgo.AdjustFetchOffsetsFn(s.takeOn),
		kgo.OnPartitionsRevoked(s.onRevoked),
		kgo.OnPartitionsLost(s.onLost),
	)
}

func (s *session) leave() {
	ctx, cancel := context.WithTimeout(s.run.LeaveEnd, leaveTimeout)
	defer cancel()
	err := s.cl.LeaveGroupContext(ctx)
	if memberID, _ := s.cl.GroupMetadata(); ctx.Err() != nil && s.cfg.Protocol == Classic && s.cfg.InstanceID == "" && memberID != "" {
		// franz-go first waits out a join under way, which a slow member can
		// drag on for minutes.
		ctx, cancel := context.WithTimeout(s.run.LeaveEnd, leaveTimeout)
		defer cancel()
		req := kmsg.LeaveGroupRequest{Group: s.opts.Group, MemberID: memberID, Members: []kmsg.LeaveGroupRequestMember{{MemberID: memberID}}}
		_, err = req.RequestWith(ctx, s.admin)
	}
	if err != nil && !errors.Is(err, kerr.UnknownMemberID) {
		s.log.Warn("could not leave the group, which will wait for the session timeout", "error", err)
	}
}

// clientHooks receives franz-go's hooks for a session.
type clientHooks struct{ s *session }

func (h clientHooks) OnBrokerWrite(_ kgo.BrokerMetadata, key int16, _ int, _, _ time.Duration, _ error) {
	h.s.noteRequest(kmsg.Key(key))
	if kmsg.Key(key) != kmsg.JoinGroup {
		return
	}
	h.s.beginRound()
	if h.s.cfg.Protocol == KIP848 && h.s.run.Stopping.Err() == nil { // franz-go falls back in silence
		h.s.run.Fail(errors.New("the brokers do not offer KIP-848 groups: upgrade them to Kafka 4.0 or later with group.version=1, or use rebalance.Classic"))
	}
}

func (h clientHooks) OnGroupManageError(err error) {
	s := h.s
	remedy, fatal := s.groupRemedy(err)
	switch {
	case s.ending.Err() != nil:
	case fatal:
		s.run.Fail(fmt.Errorf("group %q %s: %w", s.opts.Group, remedy, err))
	default:
		s.groupLog.Do(func() { s.log.Warn("the group "+remedy+"; trying again", "error", err) })
	}
}

// groupRemedy explains an error from the group. Most refusals are fatal only at
// start-up: a member that has worked waits for an operator to mend them.
func (s *session) groupRemedy(err error) (remedy string, fatal bool) {
	starting := !s.joined.Load()
	switch {
	case errors.Is(err, kerr.FencedInstanceID):
		return "has another member with this Rebalance.InstanceID: give each running member its own", true
	case errors.Is(err, kerr.InconsistentGroupProtocol):
		return fmt.Sprintf("has members that offer none of the strategies %v, or is not a consumer group: "+
			"add theirs to Rebalance.Strategies (sarama's default is rebalance.Range), or use another Group", s.cfg.Strategies), starting
	case errors.Is(err, kerr.GroupIDNotFound):
		return "is not a consumer group, or cannot change its protocol while it has members: use another Group, or the protocol that they use", starting
	case errors.Is(err, kerr.GroupAuthorizationFailed), errors.Is(err, kerr.TopicAuthorizationFailed):
		return "is forbidden: grant this login Read on the group and its topics", starting
	case errors.Is(err, kerr.InvalidSessionTimeout):
		return "refuses Rebalance.SessionTimeout: keep it within the brokers' group.min.session.timeout.ms and group.max.session.timeout.ms", starting
	case errors.Is(err, kerr.UnreleasedInstanceID):
		return "still has a member with this Rebalance.InstanceID: wait for its session to end, or give each running member its own", false
	case errors.Is(err, kerr.UnsupportedAssignor), errors.Is(err, kerr.GroupMaxSizeReached),
		errors.Is(err, kerr.InvalidGroupID), errors.Is(err, kerr.InvalidRequest), errors.Is(err, kerr.UnsupportedVersion):
		return "refuses this member: check Group, Rebalance and the brokers' group settings", starting
	}
	return "cannot be reached, or has dropped this member", false
}

package rebalance

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// sendOnce sends a commit that has no outputs, in a member that also commits in transactions.
//
// A commit that got no answer may still arrive, after a transaction, and undo that one's offsets.
// The group refuses it only once this member has joined anew. So the commit goes straight to the
// coordinator, without the retries by which franz-go would hide such a loss.
func (s *session) sendOnce(ctx context.Context, req *kmsg.OffsetCommitRequest) (*kmsg.OffsetCommitResponse, error) {
	// Asking for no offsets finds the coordinator. It also meets a closed connection or a
	// stalled broker first, with a request that is safe to lose.
	probe := &kmsg.OffsetFetchRequest{Group: req.Group, Topics: []kmsg.OffsetFetchRequestTopic{}}
	coordinator := s.admin.RequestSharded(ctx, probe)[0]
	if coordinator.Err != nil {
		return nil, coordinator.Err
	}
	// Giving up costs a rejoin, so the commit gets its full time however little ctx has left.
	ctx, cancel := context.WithTimeout(s.run.StoreEnd, requestTimeout)
	defer cancel()
	resp, err := req.RequestWith(ctx, s.admin.Broker(int(coordinator.Meta.NodeID)))
	if err != nil && s.life.Err() == nil {
		s.fence("a commit got no answer")
	}
	return resp, err
}

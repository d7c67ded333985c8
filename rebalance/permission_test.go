package rebalance_test

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/keyweir/keyweir/internal/dev/testkafka"
	"github.com/keyweir/keyweir/rebalance"
	"github.com/keyweir/keyweir/share"
)

// refusals are what a broker answers to a login that lacks a permission.
var refusals = map[string]kfake.Fault{
	"topic": {Err: kerr.TopicAuthorizationFailed, Count: -1, Keys: []kmsg.Key{kmsg.Fetch, kmsg.ShareFetch, kmsg.OffsetCommit}},
	"group": {Err: kerr.GroupAuthorizationFailed, Count: -1, TopLevel: true, Keys: []kmsg.Key{
		kmsg.JoinGroup, kmsg.Heartbeat, kmsg.ConsumerGroupHeartbeat, kmsg.ShareGroupHeartbeat, kmsg.ShareFetch,
	}},
}

func TestMemberOutlastsAPermissionThatIsGoneForAMoment(t *testing.T) {
	t.Parallel()
	for name, refusal := range refusals {
		t.Run(name, func(t *testing.T) {
			overProtocols(t, func(_ *testing.T, g *group) {
				member := g.start()
				member.awaitPartition()
				fault := g.Fake.Fault(refusal)
				member.await("refusals", func() bool { return fault.Hits() > 1 && g.Log.Count("forbidden") > 0 })
				fault.Remove()
				g.send("a")
				member.wantValues("a")
				g.awaitCommit(1)
				member.stop()
			})
		})
	}
}

func TestPermissionThatIsMissingAtStartUpFailsRun(t *testing.T) {
	t.Parallel()
	for name, refusal := range refusals {
		t.Run(name, func(t *testing.T) {
			want := func(t *testing.T, err error) {
				if !errors.Is(err, refusal.Err) || !strings.Contains(err.Error(), "forbidden") {
					t.Errorf("Run returned %v", err)
				}
			}
			t.Run("share", func(t *testing.T) {
				g := newGroup(t, testkafka.Fake(t), rebalance.Classic)
				g.Fake.Fault(refusal)
				member, _ := g.startSharing()
				want(t, member.result())
			})
			overProtocols(t, func(t *testing.T, g *group) {
				g.Fake.Fault(refusal)
				want(t, g.start().result())
			})
		})
	}
}

// accepter is a share.Work that counts its records.
type accepter struct{ accepted atomic.Int64 }

func (*accepter) Capacity(string) (int, bool)                   { return 8, false }
func (*accepter) Rescue(context.Context, *share.Delivery) error { return nil }
func (*accepter) Drain(context.Context) int                     { return 0 }
func (a *accepter) Add(d *share.Delivery) {
	d.Accept()
	a.accepted.Add(1)
}

// startSharing runs a member of a share group.
func (g *group) startSharing() (*running, *accepter) {
	member, err := share.NewMember(share.Options{Cluster: g.opts.Cluster, Group: g.name, Topics: g.opts.Topics})
	if err != nil {
		g.t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	r, work := &running{t: g.t, cancel: cancel, ended: make(chan struct{})}, new(accepter)
	go func() {
		defer close(r.ended)
		r.err = member.Run(ctx, work)
	}()
	g.t.Cleanup(func() { cancel(); <-r.ended })
	return r, work
}

func (g *group) awaitShareFetches(member *running) {
	fetches := g.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.ShareFetch}, Observe: true, Count: -1})
	member.await("fetches", func() bool { return fetches.Hits() > 20 })
}

// refuseSharing answers in kfake's place, whose faults do not reach a quiet partition of a share session.
func (g *group) refuseSharing(refusing *atomic.Bool, refusal *kerr.Error) {
	id := g.identity().ID
	g.Fake.Control(func(req kmsg.Request) (kmsg.Response, error, bool) {
		g.Fake.KeepControl()
		switch resp := req.ResponseKind().(type) {
		case *kmsg.ShareFetchResponse:
			partition := kmsg.NewShareFetchResponseTopicPartition()
			partition.ErrorCode = refusal.Code
			resp.Topics = []kmsg.ShareFetchResponseTopic{{TopicID: id, Partitions: []kmsg.ShareFetchResponseTopicPartition{partition}}}
			return resp, nil, refusing.Load() && errors.Is(refusal, kerr.TopicAuthorizationFailed)
		case *kmsg.ShareGroupHeartbeatResponse:
			resp.ErrorCode = refusal.Code
			return resp, nil, refusing.Load() && errors.Is(refusal, kerr.GroupAuthorizationFailed)
		}
		return nil, nil, false
	})
}

func TestShareMemberOutlastsAPermissionThatIsGoneForAMoment(t *testing.T) {
	t.Parallel()
	for name, refusal := range refusals {
		t.Run(name, func(t *testing.T) {
			g := newGroup(t, testkafka.Fake(t), rebalance.Classic)
			member, work := g.startSharing()
			g.awaitShareFetches(member)
			var refusing atomic.Bool
			refusing.Store(true)
			g.refuseSharing(&refusing, refusal.Err)
			member.await("a refusal", func() bool { return g.Log.Count("cannot fetch", refusal.Err.Message) > 0 })
			refusing.Store(false)
			g.send("a")
			member.await("the record", func() bool { return work.accepted.Load() > 0 })
			member.stop()
		})
	}
}

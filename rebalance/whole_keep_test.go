package rebalance_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/keyweir/keyweir/internal/dev/testkafka"
	"github.com/keyweir/keyweir/rebalance"
)

const crowdKeys = 2000

// crowdWork has more waiting keys than a commit holds, and is done up to its horizon otherwise.
type crowdWork struct {
	horizon   int64
	inherited chan *rebalance.Checkpoint
}

func (w *crowdWork) Claim(_ rebalance.Partition, from int64, done *rebalance.Checkpoint) (rebalance.Claim, int64) {
	w.inherited <- done
	return w, from
}

func (w *crowdWork) Progress() *rebalance.Checkpoint {
	progress := &rebalance.Checkpoint{Horizon: w.horizon, Epoch: -1, Keys: map[uint64]int64{}}
	for i := range int64(crowdKeys) {
		progress.Keys[uint64(i+1)*0x1234567] = i
	}
	return progress
}

func (*crowdWork) WaitForRoom(context.Context) error { return nil }
func (*crowdWork) Add([]*kgo.Record)                 {}
func (*crowdWork) Full() bool                        { return false }
func (*crowdWork) Drain(context.Context) int         { return 0 }
func (*crowdWork) Close()                            {}

// ownCrowd runs a member until it has the partition and until holds, and returns what it inherited.
func (g *group) ownCrowd(horizon int64, until func() bool) *rebalance.Checkpoint {
	member, err := rebalance.NewMember(g.opts)
	if err != nil {
		g.t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(testkafka.Context(g.t))
	defer cancel()
	work, ended := &crowdWork{horizon, make(chan *rebalance.Checkpoint, 1)}, make(chan error, 1)
	go func() { ended <- member.Run(ctx, work) }()
	testkafka.Eventually(g.t, "the member's work", func() bool { return len(member.Status().Ends) > 0 && until() })
	cancel()
	if err := <-ended; err != nil {
		g.t.Fatal(err)
	}
	return <-work.inherited
}

// newCrowdGroup returns a group whose first owner has left a whole checkpoint in its own topic.
func newCrowdGroup(t *testing.T, protocol rebalance.Protocol) *group {
	g := newGroup(t, testkafka.Fake(t), protocol)
	records := make([]*kgo.Record, 2*crowdKeys)
	for i := range records {
		records[i] = &kgo.Record{Topic: g.topic}
	}
	g.Produce(records...)
	g.ownCrowd(crowdKeys+100, always)
	return g
}

func always() bool { return true }

func TestFailedWriteKeepsTheWholeCheckpointOfAnEarlierOwner(t *testing.T) {
	t.Parallel()
	g := newCrowdGroup(t, rebalance.KIP848)
	var refusals atomic.Int64
	g.Fake.ControlKey(kmsg.Produce.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		g.Fake.KeepControl()
		refusals.Add(1)
		topic, resp := req.(*kmsg.ProduceRequest).Topics[0], req.ResponseKind().(*kmsg.ProduceResponse)
		resp.Topics = []kmsg.ProduceResponseTopic{{Topic: topic.Topic, TopicID: topic.TopicID,
			Partitions: []kmsg.ProduceResponseTopicPartition{{ErrorCode: kerr.TopicAuthorizationFailed.Code}}}}
		return resp, nil, true
	})
	g.ownCrowd(crowdKeys+200, func() bool { return refusals.Load() > 0 })

	if got := g.ownCrowd(crowdKeys+200, always); got.Horizon != crowdKeys+100 || len(got.Keys) != crowdKeys {
		t.Errorf("the third owner inherited %d keys below offset %d, want the first one's checkpoint", len(got.Keys), got.Horizon)
	}
}

func TestRebalanceDuringTheReadOfAWholeCheckpointDoesNotShortenIt(t *testing.T) {
	t.Parallel()
	g := newCrowdGroup(t, rebalance.Classic)
	g.opts.Config.HeartbeatInterval = 50 * time.Millisecond
	reading, release := make(chan struct{}), make(chan struct{})
	var held atomic.Bool
	consumed := g.identity().ID
	g.Fake.ControlKey(kmsg.Fetch.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		topics := req.(*kmsg.FetchRequest).Topics
		if len(topics) == 0 || topics[0].TopicID == consumed || held.Swap(true) { // a poll, or a later read
			return nil, nil, false
		}
		close(reading)
		g.Fake.SleepControl(func() { <-release })
		return nil, nil, false
	})
	defer close(release)

	ctx, cancel := context.WithCancel(testkafka.Context(t))
	var members sync.WaitGroup
	defer members.Wait()
	defer cancel()
	work := &crowdWork{crowdKeys + 100, make(chan *rebalance.Checkpoint, 10)}
	join := func() {
		member, err := rebalance.NewMember(g.opts)
		if err != nil {
			t.Fatal(err)
		}
		members.Go(func() { _ = member.Run(ctx, work) })
	}
	join()
	<-reading
	join()
	select {
	case got := <-work.inherited:
		if len(got.Keys) != crowdKeys {
			t.Errorf("the next owner inherited %d keys below offset %d", len(got.Keys), got.Horizon)
		}
	case <-ctx.Done():
		t.Fatal("nobody took the partition on")
	}
}

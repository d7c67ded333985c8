package rebalance_test

import (
	"context"
	"sync/atomic"
	"testing"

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

func TestFailedWriteKeepsTheWholeCheckpointOfAnEarlierOwner(t *testing.T) {
	t.Parallel()
	g := newGroup(t, testkafka.Fake(t), rebalance.KIP848)
	records := make([]*kgo.Record, 2*crowdKeys)
	for i := range records {
		records[i] = &kgo.Record{Topic: g.topic}
	}
	g.Produce(records...)
	now := func() bool { return true }
	g.ownCrowd(crowdKeys+100, now)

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

	if got := g.ownCrowd(crowdKeys+200, now); got.Horizon != crowdKeys+100 || len(got.Keys) != crowdKeys {
		t.Errorf("the third owner inherited %d keys below offset %d, want the first one's checkpoint", len(got.Keys), got.Horizon)
	}
}

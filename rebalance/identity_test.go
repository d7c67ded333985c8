package rebalance_test

import (
	"slices"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/keyweir/keyweir/internal/checkpoint"
	"github.com/keyweir/keyweir/internal/client"
	"github.com/keyweir/keyweir/internal/dev/testkafka"
	"github.com/keyweir/keyweir/rebalance"
)

type hiddenIDs struct {
	atomic.Bool
	answers atomic.Int64 // that lacked the IDs
}

// hideIDs leaves the topic's and the cluster's IDs out of metadata while hidden is set.
func (g *group) hideIDs() *hiddenIDs {
	req := kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &g.topic}}}
	whole, err := req.RequestWith(testkafka.Context(g.t), g.Client)
	if err != nil {
		g.t.Fatal(err)
	}
	hidden := new(hiddenIDs)
	g.Fake.ControlKey(kmsg.Metadata.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		g.Fake.KeepControl()
		if !hidden.Load() {
			return nil, nil, false
		}
		hidden.answers.Add(1)
		resp := *whole
		resp.Version, resp.ClusterID, resp.Topics = req.GetVersion(), nil, slices.Clone(whole.Topics)
		resp.Topics[0].TopicID = [16]byte{}
		return &resp, nil, true
	})
	return hidden
}

// awaitLook waits until the member has looked at its topic and acted on the answer.
func (g *group) awaitLook(member *running) {
	lists := g.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.ListOffsets}, Observe: true, Count: -1})
	member.await("a look at the topic", func() bool { return lists.Hits() > 2 }) // each look ends with two
}

// withoutIDs keeps requests to the versions that name their topics.
func withoutIDs() []kgo.Opt {
	versions := kversion.Stable()
	for key, version := range map[kmsg.Key]int16{kmsg.Fetch: 12, kmsg.OffsetCommit: 9, kmsg.OffsetFetch: 9} {
		versions.SetMaxKeyVersion(key.Int16(), version)
	}
	return []kgo.Opt{kgo.MaxVersions(versions)}
}

func TestCheckpointHoldsWhenEitherSideLacksAnID(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		store  func(*client.Topic)
		hidden bool
	}{
		"stored without a topic ID":   {store: func(t *client.Topic) { t.ID = [16]byte{} }},
		"stored without a cluster ID": {store: func(t *client.Topic) { t.ClusterID = "" }},
		"read without either":         {store: func(*client.Topic) {}, hidden: true},
	} {
		t.Run(name, func(t *testing.T) {
			g := newGroup(t, testkafka.Fake(t), rebalance.Classic)
			g.send("a", "b", "c")
			topic := g.identity()
			c.store(&topic)
			g.inherit(&rebalance.Checkpoint{Horizon: 3, Runs: []checkpoint.Run{{From: 1, To: 2}}}, topic)
			g.hideIDs().Store(c.hidden)
			g.opts.Cluster.Options = withoutIDs()
			member := g.start()
			member.wantValues("b", "c") // this Work ignores checkpoints
			member.stop()
			if member.inherited == nil || member.inherited.Horizon != 3 {
				t.Errorf("the claim got the checkpoint %+v", member.inherited)
			}
		})
	}
}

func TestRestartsBetweenOldAndNewBrokersReplayNothing(t *testing.T) {
	t.Parallel()
	g := newGroup(t, testkafka.New(t), rebalance.Classic)
	for _, versions := range []*kversion.Versions{kversion.Stable(), kversion.V2_7_0(), kversion.Stable()} {
		value := testkafka.Name("value")
		g.send(value)
		g.opts.Cluster.Options = []kgo.Opt{kgo.MaxVersions(versions)}
		member := g.start()
		member.wantValues(value)
		member.stop()
	}
}

func TestRunningMemberCarriesOnWhenIDsComeOrGo(t *testing.T) {
	t.Parallel()
	for name, hiddenAtFirst := range map[string]bool{"come": true, "go": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			g := newGroup(t, testkafka.Fake(t), rebalance.Classic)
			g.send("a")
			topic, hidden, commits := g.identity(), g.hideIDs(), g.watchCommits()
			hidden.Store(hiddenAtFirst)
			g.opts.Cluster.Options = withoutIDs()
			member := g.start()
			member.wantValues("a")
			hidden.Store(!hiddenAtFirst)
			g.awaitLook(member)
			g.send("b")
			member.wantValues("a", "b")
			member.stop()
			last := commits()[len(commits())-1]
			if _, log := checkpoint.Decode(*last.Metadata, 2); log != checkpoint.LogOf(topic.ClusterID, topic.ID) {
				t.Error("the last checkpoint does not have the IDs that the member has seen")
			}
			if n := member.Status().DataLosses; n > 0 {
				t.Errorf("%d data losses were counted", n)
			}
		})
	}
}

func TestShareMemberTakesAMissingTopicIDAsUnknown(t *testing.T) {
	t.Parallel()
	g := newGroup(t, testkafka.Fake(t), rebalance.Classic)
	hidden := g.hideIDs()
	member, work := g.startSharing()
	g.awaitShareFetches(member)
	hidden.Store(true)
	member.await("two looks at the topic", func() bool { return hidden.answers.Load() > 1 })
	hidden.Store(false)
	g.send("a")
	member.await("the record", func() bool { return work.accepted.Load() > 0 })
	if g.Log.Count("created again") > 0 {
		t.Error("the topic was taken to be a new one")
	}
}

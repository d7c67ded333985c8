package interop

import (
	"strings"
	"testing"

	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/internal/dev/testkafka"
	"github.com/keyweir/keyweir/rebalance"
	"github.com/keyweir/keyweir/share"
)

// The steps of docs/migrating.md.
var (
	besideRange = rebalance.Config{Strategies: []rebalance.Strategy{rebalance.CooperativeSticky, rebalance.Range}}
	cooperative = rebalance.Config{}
	kip848      = rebalance.Config{Protocol: rebalance.KIP848}
)

func TestLiveGroupMovesFromSaramaToCooperativeToKIP848(t *testing.T) {
	t.Parallel()
	g := liveGroup(t, testkafka.New(t))
	g.joinSarama()
	g.joinSarama()
	g.wantStrategy("range")
	g.rollTo(besideRange)
	g.rollTo(cooperative)
	g.wantStrategy("cooperative-sticky")
	if testkafka.Real() && !oldBrokers() { // The embedded broker cannot change a live group's protocol.
		g.rollTo(kip848)
		g.wantKIP848()
	}
	g.wantNoLoss()
}

func TestLiveGroupMovesFromKafkaGo(t *testing.T) {
	g := liveGroup(t, realCluster(t))
	g.joinKafkaGo()
	g.joinKafkaGo()
	g.wantStrategy("range")
	g.rollTo(besideRange)
	g.wantStrategy("cooperative-sticky")
	g.wantNoLoss()
}

// Java offers range and then cooperative-sticky, so keyweir's default can join it.
func TestLiveGroupMovesFromJavaWithDefaultsOnBothSides(t *testing.T) {
	g := liveGroup(t, realCluster(t))
	jvm := g.startJVM()
	jvm.join("classic")
	jvm.join("classic")
	g.wantStrategy("range")
	g.rollTo(cooperative)
	g.wantStrategy("cooperative-sticky")
	g.wantNoLoss()
}

// Java cannot read a checkpoint, so it must find the unfinished records from the offset alone.
func TestJavaSharesAGroupAndTakesOverUnfinishedRecords(t *testing.T) {
	t.Parallel()
	for kind, config := range map[string]rebalance.Config{"classic": cooperative, "consumer": kip848} {
		t.Run(kind, func(t *testing.T) {
			g := liveGroup(t, clusterFor(t, config.Protocol))
			jvm := g.startJVM()
			stuck := g.joinKeyweir(consumer.Config{Rebalance: config}, func(m message) bool { return m.Key == "2" })
			first := jvm.join(kind)
			g.awaitWork()
			if config.Protocol == rebalance.KIP848 {
				g.wantKIP848()
			} else {
				g.wantStrategy("cooperative-sticky")
			}
			g.leave(stuck)
			g.joinKeyweir(consumer.Config{Rebalance: config}, nil)
			g.awaitWork()
			g.leave(first)
			g.wantNoLoss()
		})
	}
}

func (g *group) shareConfig() consumer.Config {
	return consumer.Config{Share: &share.Config{}, DeadLetter: consumer.DeadLetter{Topic: g.Topic(1)}}
}

func TestJavaSharesAShareGroup(t *testing.T) {
	g := newGroup(t, shareCluster(t))
	g.startTraffic()
	jvm, config := g.startJVM(), g.shareConfig()
	first := g.joinKeyweir(config, nil)
	peer := jvm.join("share")
	g.awaitWork()
	g.leave(first)
	g.joinKeyweir(config, nil)
	g.awaitWork()
	g.leave(peer)
	g.wantNoLoss()
}

// wantRefusal runs a member that cannot join, and checks that the group goes on without it.
func (g *group) wantRefusal(config consumer.Config, remedy ...string) {
	g.t.Helper()
	err := g.newKeyweir("misfit", config, nil).Run(testkafka.Context(g.t))
	g.t.Log(err)
	for _, want := range remedy {
		if err == nil || !strings.Contains(err.Error(), want) {
			g.t.Errorf("Run returned %v, want an error with %q", err, want)
		}
	}
	g.awaitWork()
}

func TestMismatchWithSaramaNamesTheRemedy(t *testing.T) {
	t.Parallel()
	g := liveGroup(t, testkafka.New(t))
	g.joinSarama()
	g.wantRefusal(consumer.Config{}, g.name, "Rebalance.Strategies", "rebalance.Range")
	g.wantNoLoss()
}

func TestShareMemberInAConsumerGroupNamesTheRemedy(t *testing.T) {
	g := liveGroup(t, shareCluster(t))
	g.joinSarama()
	g.wantRefusal(g.shareConfig(), g.name, "another Group")
	g.wantNoLoss()
}

func TestConsumerInAShareGroupNamesTheRemedy(t *testing.T) {
	g := newGroup(t, shareCluster(t))
	g.startTraffic()
	g.joinKeyweir(g.shareConfig(), nil)
	g.wantRefusal(consumer.Config{Rebalance: cooperative}, g.name, "another Group")
	g.wantRefusal(consumer.Config{Rebalance: kip848}, g.name, "another Group")
	g.wantNoLoss()
}

func TestOldBrokersRefuseNewKindsOfGroupAndNameTheRemedy(t *testing.T) {
	if !oldBrokers() {
		t.Skip("needs Kafka 3")
	}
	g := liveGroup(t, realCluster(t))
	g.joinSarama()
	g.wantRefusal(consumer.Config{Rebalance: kip848}, "upgrade", "rebalance.Classic")
	g.wantRefusal(g.shareConfig(), "upgrade", "leave Share unset")
	g.wantNoLoss()
}

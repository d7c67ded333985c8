package consumer_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/internal/client"
	"github.com/keyweir/keyweir/internal/dev/testkafka"
	"github.com/keyweir/keyweir/rebalance"
)

func (w *world) configOffering(strategies ...rebalance.Strategy) consumer.Config {
	cfg := w.config()
	cfg.Rebalance.Strategies = strategies
	return cfg
}

func (w *world) awaitClassicStrategy(want rebalance.Strategy) {
	w.t.Helper()
	testkafka.Eventually(w.t, "the group to settle on "+want.String(), func() bool {
		groups, _ := w.Admin.DescribeGroups(w.t.Context(), w.group)
		return groups[w.group].State == "Stable" && groups[w.group].Protocol == want.String()
	})
}

func TestEveryStrategyHandsOverWithoutRepeats(t *testing.T) {
	t.Parallel()
	eachAtOnce(t, []rebalance.Strategy{rebalance.CooperativeSticky, rebalance.Sticky, rebalance.Range, rebalance.RoundRobin}, func(t *testing.T, s rebalance.Strategy) {
		w := newWorld(t, cooperative, testkafka.New(t))
		topic, j := w.Topic(4), w.journal()
		w.sendAroundHeld(topic, 4)
		a := w.start(w.configOffering(s), j.handle(topic, refuseHeld))
		j.await(4 * besideHeld)
		w.start(w.configOffering(s), j.handle(topic, nil)).owns(2)
		w.awaitClassicStrategy(s)
		j.await(2*besideHeld + 2*aroundHeld)
		a.stop()
		j.exactlyOnce(4 * aroundHeld)
	})
}

func TestKIP848StrategyPicksTheBrokersAssignor(t *testing.T) {
	t.Parallel()
	for strategy, want := range map[rebalance.Strategy]string{rebalance.Range: "range", rebalance.CooperativeSticky: "uniform"} {
		w := newWorld(t, kip848, testkafka.New(t))
		w.start(w.configOffering(strategy), raw(w.Topic(1), refuseHeld)).owns(1)
		groups, err := w.Admin.DescribeConsumerGroups(testkafka.Context(t), w.group)
		if got := groups[w.group].AssignorName; err != nil || got != want {
			t.Errorf("%v: got assignor %q, %v, want %q", strategy, got, err, want)
		}
	}
}

// redeploy takes two members through the configs, replacing one at a time, with
// records finished out of order at every step.
func (w *world) redeploy(configs ...consumer.Config) {
	const partitions = 4
	topic, j := w.Topic(partitions), w.journal()
	var members []*member
	rounds := 0
	for _, cfg := range configs {
		for range 2 {
			if len(members) == 2 {
				members[0].stop()
				members = members[1:]
			}
			members = append(members, w.start(cfg, j.handle(topic, refuseHeld)))
			for _, m := range members {
				m.owns(partitions / len(members))
			}
			rounds++
			w.sendAroundHeld(topic, partitions)
			j.await(rounds * partitions * besideHeld)
		}
	}
	last := w.start(configs[len(configs)-1], j.handle(topic, nil))
	for _, m := range members {
		m.stop()
	}
	last.owns(partitions)
	j.exactlyOnce(rounds * partitions * aroundHeld)
}

func TestLiveGroupMovesFromEagerToCooperative(t *testing.T) {
	t.Parallel()
	w := newWorld(t, cooperative, testkafka.New(t))
	w.redeploy(w.configOffering(rebalance.Range), w.configOffering(rebalance.CooperativeSticky, rebalance.Range), w.configOffering(rebalance.CooperativeSticky))
	w.awaitClassicStrategy(rebalance.CooperativeSticky)
}

func TestLiveGroupMovesFromCooperativeBackToEager(t *testing.T) {
	t.Parallel()
	w := newWorld(t, cooperative, testkafka.New(t))
	w.redeploy(w.configOffering(rebalance.CooperativeSticky, rebalance.Range), w.configOffering(rebalance.Range))
	w.awaitClassicStrategy(rebalance.Range)
}

func TestLiveGroupMovesFromClassicToKIP848AndBack(t *testing.T) {
	if !testkafka.Real() {
		t.Skip("the embedded broker has no groups of mixed protocols")
	}
	overAtOnce(t, []mode{eager, cooperative}, func(_ *testing.T, w *world) {
		next := w.configOffering()
		next.Rebalance.Protocol = rebalance.KIP848
		w.redeploy(w.config(), next, w.config())
	})
}

func TestGroupIsTakenOverFromAnotherClient(t *testing.T) {
	t.Parallel()
	w := newWorld(t, cooperative, testkafka.New(t))
	topic, j := w.Topic(2), w.journal()
	w.load(topic, 2, 2, 10)
	other, err := client.New(w.Cluster.Cluster, nil, kgo.ConsumerGroup(w.group), kgo.ConsumeTopics(topic),
		kgo.Balancers(kgo.RangeBalancer()), kgo.HeartbeatInterval(w.config().Rebalance.HeartbeatInterval), kgo.DisableAutoCommit())
	if err != nil {
		t.Fatal(err)
	}
	defer other.Close()
	ctx := testkafka.Context(t)
	for read := 0; read < 10 && ctx.Err() == nil; {
		read += other.PollFetches(ctx).NumRecords()
	}
	if err := other.CommitUncommittedOffsets(ctx); err != nil {
		t.Fatal(err)
	}
	m := w.start(w.configOffering(rebalance.CooperativeSticky, rebalance.Range), j.handle(topic, nil))
	m.owns(1)
	other.Close()
	w.load(topic, 2, 2, 4)
	w.awaitCommit(topic, 0, 7)
	w.awaitCommit(topic, 1, 7)
	j.exactlyOnce(4)
}

func TestStrategyMismatchNamesTheRemedy(t *testing.T) {
	t.Parallel()
	w := newWorld(t, eager, testkafka.New(t))
	topic := w.Topic(1)
	w.start(w.config(), raw(topic, refuseHeld)).owns(1)
	err := w.start(w.configOffering(), raw(topic, refuseHeld)).result()
	wantErrorNaming(t, err, w.group, "cooperative-sticky", "Rebalance.Strategies")
	if !errors.Is(err, kerr.InconsistentGroupProtocol) {
		t.Errorf("%v does not wrap the broker's error", err)
	}
}

func TestKIP848OnOldBrokersIsRefused(t *testing.T) {
	t.Parallel()
	w := newWorld(t, kip848, testkafka.Fake(t, kfake.MaxVersions(kversion.V3_6_0())))
	wantErrorNaming(t, w.start(w.config(), raw(w.Topic(1), refuseHeld)).result(), "KIP-848", "rebalance.Classic")
}

func TestCheckpointWorksOnOldBrokers(t *testing.T) {
	t.Parallel()
	for _, versions := range []*kversion.Versions{kversion.V2_4_0(), kversion.V2_8_0(), kversion.V3_6_0()} {
		w := newWorld(t, cooperative, testkafka.Fake(t, kfake.MaxVersions(versions)))
		topic, j := w.Topic(1), w.journal()
		w.sendAroundHeld(topic, 1)
		a := w.start(w.config(), j.handle(topic, refuseHeld))
		j.await(besideHeld)
		a.stop()
		w.start(w.config(), j.handle(topic, nil))
		w.awaitCommit(topic, 0, aroundHeld)
		j.exactlyOnce(aroundHeld)
	}
}

func (w *world) staticConfig(instance string) consumer.Config {
	cfg := w.config()
	cfg.Rebalance.InstanceID = instance
	return cfg
}

func TestStaticMemberRestartsWithoutDisturbingItsPeer(t *testing.T) {
	overAtOnce(t, groupModes, func(t *testing.T, w *world) {
		topic, j := w.Topic(2), w.journal()
		cfg := w.staticConfig("peer")
		var revoked <-chan rebalance.Event
		cfg.Rebalance.OnRevoked, revoked = hookEvents()
		peer := w.start(cfg, j.handle(topic, nil))
		peer.owns(2)
		old := w.start(w.staticConfig("pod"), j.handle(topic, refuseHeld))
		old.owns(1)
		peer.owns(1)
		w.sendAroundHeld(topic, 2)
		j.await(aroundHeld + besideHeld)
		before, had := len(revoked), old.Status().Topics[0].Partitions[0].Index

		old.stop()
		next := w.start(w.staticConfig("pod"), j.handle(topic, nil))
		next.owns(1)
		w.awaitCommit(topic, int(had), aroundHeld)
		j.exactlyOnce(2 * aroundHeld)
		if got := next.Status().Topics[0].Partitions[0].Index; got != had || len(revoked) != before {
			t.Errorf("it got partition %d in place of %d, and its peer had %d revokes", got, had, len(revoked)-before)
		}
	})
}

func TestTwoMembersWithOneInstanceIDAreReported(t *testing.T) {
	overAtOnce(t, groupModes, func(t *testing.T, w *world) {
		topic := w.Topic(1)
		first := w.start(w.staticConfig("pod"), raw(topic, refuseHeld))
		first.owns(1)
		second := w.start(w.staticConfig("pod"), raw(topic, refuseHeld))
		if w.mode != kip848 {
			wantErrorNaming(t, first.result(), "Rebalance.InstanceID")
			second.owns(1)
			return
		}
		w.Log.Wait("Rebalance.InstanceID")
		if slices.ContainsFunc(second.Status().Topics, func(s consumer.TopicStatus) bool { return len(s.Partitions) > 0 }) {
			t.Error("both members own the partition")
		}
	})
}

//go:build unix

package faults

import (
	"context"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v7"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// killBroker kills and restarts the coordinator of one of the groups or, with
// ExactlyOnce, that of a transaction as it ends. It is a fault for all the groups,
// so none has another under way.
func (b *bed) killBroker(ctx context.Context, groups []*group, chosen *group) error {
	coordinators := map[*group]int{}
	for _, g := range groups {
		found := b.admin.FindGroupCoordinators(ctx, g.scenario.String())[g.scenario.String()]
		if found.Err != nil {
			return fmt.Errorf("finding the coordinator of %v: %w", g.scenario, found.Err)
		}
		coordinators[g] = int(found.NodeID)
	}
	each(groups, func(g *group) error {
		f, err := g.begin(ctx, BrokerKill)
		if err == nil {
			f.Victims = g.names()
		}
		return err
	})
	node := coordinators[chosen]
	if chosen.scenario.Mode.once() {
		chosen.attempt(func() error {
			t, coordinator, err := chosen.catch(ctx, chosen.live[0], kmsg.EndTxn)
			if err == nil {
				node = coordinator
				t.release(deliver)
			}
			return err
		})
	}
	each(groups, func(g *group) error {
		f := &g.faults[len(g.faults)-1]
		f.Start = time.Now()
		if b.network.coordinates(node, f.Victims) {
			f.Kind = TxnCoordinatorKill
		} else if coordinators[g] == node {
			f.Kind = CoordinatorKill
		}
		return nil
	})
	if err := b.cluster.Kill(node); err != nil {
		return err
	}
	// Long enough for its partitions to move, and for the groups to follow them.
	if err := sleep(ctx, brokerSession+time.Second); err != nil {
		return err
	}
	if err := b.cluster.Restart(ctx, node); err != nil {
		return err
	}
	if err := b.restoreLeaders(ctx); err != nil {
		return fmt.Errorf("after restarting broker %d: %w", node, err)
	}
	// The members have yet to find their coordinators again.
	if err := sleep(ctx, session); err != nil {
		return err
	}
	each(groups, func(g *group) error { return g.end(ctx, &g.faults[len(g.faults)-1], true) })
	return nil
}

// awaitTopic waits until every broker knows a new topic, since a member that asks
// one that does not refuses to start.
func (b *bed) awaitTopic(ctx context.Context, topic string) error {
	return retry(ctx, func() error {
		for node := range nodes {
			req := kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &topic}}}
			resp, err := req.RequestWith(ctx, b.producer.Broker(node))
			if err != nil {
				return err
			}
			if len(resp.Topics) != 1 || resp.Topics[0].ErrorCode != 0 {
				return fmt.Errorf("broker %d does not know topic %s", node, topic)
			}
		}
		return nil
	})
}

func retry(ctx context.Context, try func() error) error {
	const wait = 250 * time.Millisecond
	_, err := backoff.Retry(ctx, func() (any, error) { return nil, try() },
		backoff.WithBackOff(backoff.NewConstantBackOff(wait)), backoff.WithMaxTries(uint(patience/wait)))
	return err
}

// restoreLeaders gives a restarted broker its partitions back, which moves
// leaders and coordinators a second time.
func (b *bed) restoreLeaders(ctx context.Context) error {
	return retry(ctx, func() error {
		if _, err := b.admin.ElectLeaders(ctx, kadm.ElectPreferredReplica, nil); err != nil {
			return err
		}
		metadata, err := b.admin.Metadata(ctx)
		metadata.Topics.EachPartition(func(p kadm.PartitionDetail) {
			if len(p.Replicas) > 0 && (p.Leader != p.Replicas[0] || len(p.ISR) < len(p.Replicas)) {
				err = fmt.Errorf("%s/%d has leader %d and in-sync replicas %v of %v", p.Topic, p.Partition, p.Leader, p.ISR, p.Replicas)
			}
		})
		return err
	})
}

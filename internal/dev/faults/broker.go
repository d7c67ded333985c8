//go:build unix

package faults

import (
	"context"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/twmb/franz-go/pkg/kadm"
)

// killBroker kills and restarts the coordinator of one of the groups. It is a
// fault for all of them, so none has another under way.
func (b *bed) killBroker(ctx context.Context, groups []*group, chosen *group) error {
	coordinators := map[*group]int32{}
	for _, g := range groups {
		found := b.admin.FindGroupCoordinators(ctx, g.scenario.String())[g.scenario.String()]
		if found.Err != nil {
			return fmt.Errorf("finding the coordinator of %v: %w", g.scenario, found.Err)
		}
		coordinators[g] = found.NodeID
	}
	node := coordinators[chosen]
	each(groups, func(g *group) error {
		kind := BrokerKill
		if coordinators[g] == node {
			kind = CoordinatorKill
		}
		f, err := g.begin(ctx, kind)
		if err == nil {
			f.Victims = g.names()
		}
		return err
	})
	if err := b.cluster.Kill(int(node)); err != nil {
		return err
	}
	// Long enough for its partitions to move, and for the groups to follow them.
	if err := sleep(ctx, brokerSession+time.Second); err != nil {
		return err
	}
	if err := b.cluster.Restart(ctx, int(node)); err != nil {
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

// restoreLeaders gives a restarted broker its partitions back, which moves
// leaders and coordinators a second time.
func (b *bed) restoreLeaders(ctx context.Context) error {
	waits := backoff.WithMaxRetries(backoff.NewConstantBackOff(500*time.Millisecond), uint64(2*patience.Seconds()))
	return backoff.Retry(func() error {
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
	}, backoff.WithContext(waits, ctx))
}

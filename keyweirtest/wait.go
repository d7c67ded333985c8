package keyweirtest

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/keyweir/keyweir/internal/broker"
	"github.com/keyweir/keyweir/internal/client"
)

// WaitCaughtUp waits until a consumer group has committed, or a share group has
// acknowledged, every record in the topics, including those that its handlers add
// meanwhile. Their effects and dead letters are then there to be checked.
//
// With no topics, it takes those of the group's members from [Cluster.Run]. Name
// them for a consumer that the code under test starts by itself.
func (c *Cluster) WaitCaughtUp(group string, topics ...string) {
	c.t.Helper()
	if len(topics) == 0 {
		topics = c.topics[group]
	}
	if len(topics) == 0 {
		c.t.Fatalf("keyweirtest: Run has started no member of group %q: check its name, or give WaitCaughtUp its topics", group)
	}
	for _, topic := range topics {
		c.partitions(topic)
	}
	ctx, cancel := c.wait()
	defer cancel()
	var behind error
	err := broker.Await(ctx, func() bool {
		now := c.behind(ctx, group, topics)
		if ctx.Err() == nil || behind == nil {
			behind = now
		}
		return now == nil
	})
	if err != nil {
		c.t.Fatalf("keyweirtest: waiting for group %q to catch up: %v (%v)", group, err, behind)
	}
}

// behind says where the group has not caught up, or returns nil.
func (c *Cluster) behind(ctx context.Context, group string, topics []string) error {
	// Positions come before ends, so that whatever finished calls have sent is counted.
	positions, err := c.positions(ctx, group)
	if err != nil {
		return err
	}
	if own := client.OwnTopic(group); len(positions[own]) > 0 { // where a share group's records wait
		topics = append(slices.Clip(topics), own)
	}
	for _, topic := range topics {
		for partition, end := range c.ends(topic) {
			if at, _ := positions.Lookup(topic, partition); at.At < end {
				return fmt.Errorf("topic %q partition %d is at offset %d of %d", topic, partition, max(at.At, 0), end)
			}
		}
	}
	return nil
}

// positions returns the group's lowest unfinished offsets.
func (c *Cluster) positions(ctx context.Context, group string) (kadm.Offsets, error) {
	groups, err := c.admin.ListGroups(ctx)
	if _, exists := groups[group]; err != nil || !exists {
		return nil, err
	}
	if !strings.EqualFold(groups[group].GroupType, "share") {
		commits, err := c.admin.FetchOffsets(ctx, group)
		return commits.Offsets(), cmp.Or(err, commits.Error())
	}
	described, err := c.admin.DescribeShareGroupOffsets(ctx, group)
	var starts kadm.Offsets
	described[group].Offsets.Each(func(o kadm.ShareOffset) { starts.AddOffset(o.Topic, o.Partition, o.StartOffset, -1) })
	return starts, cmp.Or(err, described[group].Err)
}

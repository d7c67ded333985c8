package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Owner is a group member that a partition is assigned to.
type Owner struct {
	Member   string `json:"member"`
	Instance string `json:"instance,omitempty"`
	Client   string `json:"client"`
	Host     string `json:"host"`
}

// groupState is what the coordinator knows, in one shape for all kinds of group.
type groupState struct {
	name, kind, state string
	clientIDs         []string // one for each member
	subscribed        map[string]bool
	topics            map[string]map[int32]*position
}

type position struct {
	owners   []Owner
	offset   int64 // -1 without a commit
	metadata string
	lag      int64 // the broker's own count, or -1
	err      error // why the offset is not known
}

func (g *groupState) at(topic string, partition int32) *position {
	if g.topics[topic] == nil {
		g.topics[topic] = map[int32]*position{}
	}
	if g.topics[topic][partition] == nil {
		g.topics[topic][partition] = &position{offset: -1, lag: -1}
	}
	return g.topics[topic][partition]
}

func (g *groupState) addMember(owner Owner, instance *string, subscribed []string, assigned kadm.TopicsSet) {
	g.clientIDs = append(g.clientIDs, owner.Client)
	for _, topic := range subscribed {
		g.subscribed[topic] = true
	}
	if instance != nil {
		owner.Instance = *instance
	}
	assigned.Each(func(topic string, partition int32) {
		at := g.at(topic, partition)
		at.owners = append(at.owners, owner)
	})
}

func (c *Conn) describeGroup(ctx context.Context, name string) (*groupState, error) {
	listed, err := c.findGroup(ctx, name)
	if err != nil {
		return nil, err
	}
	g, err := c.describeListed(ctx, listed)
	if err != nil {
		return nil, err
	}
	for topic, partitions := range g.topics {
		for p, at := range partitions {
			if at.err != nil {
				return nil, fmt.Errorf("group %q, topic %q, partition %d: %w", g.name, topic, p, at.err)
			}
		}
	}
	return g, nil
}

func (c *Conn) describeListed(ctx context.Context, listed kadm.ListedGroup) (*groupState, error) {
	var err error
	g := &groupState{
		name: listed.Group, kind: cmp.Or(strings.ToLower(listed.GroupType), "classic"), state: listed.State,
		topics: map[string]map[int32]*position{}, subscribed: map[string]bool{},
	}
	switch {
	case g.kind == "share":
		err = errors.Join(c.shareMembers(ctx, g), c.shareOffsets(ctx, g))
	case g.kind == "consumer" && g.state != "Empty":
		err = errors.Join(c.consumerMembers(ctx, g), c.commits(ctx, g))
	case g.kind == "classic" && g.state != "Empty":
		err = errors.Join(c.classicMembers(ctx, g), c.commits(ctx, g))
	default:
		err = c.commits(ctx, g)
	}
	if err != nil {
		return nil, fmt.Errorf("group %q: %w", g.name, err)
	}
	return g, nil
}

// findGroup takes the name as it is before it trims it, because a group's name
// may hold spaces.
func (c *Conn) findGroup(ctx context.Context, name string) (kadm.ListedGroup, error) {
	groups, err := c.admin.ListGroups(ctx)
	trimmed := strings.TrimSpace(name)
	for _, candidate := range []string{name, trimmed} {
		if g, ok := groups[candidate]; ok {
			return g, nil // A broker that failed to answer is not this group's.
		}
	}
	if err != nil {
		return kadm.ListedGroup{}, fmt.Errorf("looking for group %q: %w", name, err)
	}
	for _, other := range groups.Groups() {
		if strings.EqualFold(other, trimmed) {
			return kadm.ListedGroup{}, fmt.Errorf("group %q does not exist, but %q does: letter case matters", trimmed, other)
		}
	}
	return kadm.ListedGroup{}, fmt.Errorf("group %q does not exist, or this login may not describe it", trimmed)
}

func (c *Conn) classicMembers(ctx context.Context, g *groupState) error {
	described, err := c.admin.DescribeGroups(ctx, g.name)
	for _, m := range described[g.name].Members {
		assigned := kadm.TopicsSet{}
		if assignment, ok := m.Assigned.AsConsumer(); ok {
			for _, t := range assignment.Topics {
				assigned.Add(t.Topic, t.Partitions...)
			}
		}
		var subscribed []string
		if join, ok := m.Join.AsConsumer(); ok {
			subscribed = join.Topics
		}
		g.addMember(Owner{Member: m.MemberID, Client: m.ClientID, Host: m.ClientHost}, m.InstanceID, subscribed, assigned)
	}
	return errors.Join(err, described[g.name].Err)
}

// consumerMembers goes by topic IDs, because not every broker fills in the names.
func (c *Conn) consumerMembers(ctx context.Context, g *groupState) error {
	described, err := (&kmsg.ConsumerGroupDescribeRequest{Groups: []string{g.name}}).RequestWith(ctx, c.client)
	if err != nil {
		return err
	}
	topics, err := c.admin.ListTopicsWithInternal(ctx)
	if err != nil {
		return err
	}
	names := map[[16]byte]string{}
	for _, t := range topics {
		names[t.ID] = t.Topic
	}
	for _, group := range described.Groups {
		if err := kerr.ErrorForCode(group.ErrorCode); err != nil {
			return err
		}
		for _, m := range group.Members {
			assigned := kadm.TopicsSet{}
			for _, t := range m.Assignment.TopicPartitions {
				if topic, ok := names[t.TopicID]; ok {
					assigned.Add(topic, t.Partitions...)
				}
			}
			g.addMember(Owner{Member: m.MemberID, Client: m.ClientID, Host: m.ClientHost}, m.InstanceID, m.SubscribedTopics, assigned)
		}
	}
	return nil
}

func (c *Conn) shareMembers(ctx context.Context, g *groupState) error {
	described, err := c.admin.DescribeShareGroups(ctx, g.name)
	for _, m := range described[g.name].Members {
		g.addMember(Owner{Member: m.MemberID, Client: m.ClientID, Host: m.ClientHost}, nil, m.SubscribedTopicNames, m.Assignment)
	}
	return errors.Join(err, described[g.name].Err)
}

func (c *Conn) commits(ctx context.Context, g *groupState) error {
	commits, err := c.admin.FetchOffsets(ctx, g.name)
	commits.Each(func(o kadm.OffsetResponse) {
		at := g.at(o.Topic, o.Partition)
		at.offset, at.metadata, at.err = o.At, o.Metadata, o.Err
	})
	return err
}

func (c *Conn) shareOffsets(ctx context.Context, g *groupState) error {
	described, err := c.admin.DescribeShareGroupOffsets(ctx, g.name)
	offsets := described[g.name].Offsets
	offsets.Each(func(o kadm.ShareOffset) {
		at := g.at(o.Topic, o.Partition)
		at.offset, at.lag, at.err = o.StartOffset, o.Lag, o.Err
	})
	return errors.Join(err, described[g.name].Err)
}

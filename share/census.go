package share

import (
	"context"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
)

// rackSuffix ends the rack that a member gives when it joins, so that others can tell
// that it reads copies. Share groups fetch from leaders, and Kafka's assignor ignores racks.
// Nothing else in a group's description would do: the client ID is the user's and selects
// quotas, and a further topic in the subscription changes the assignment (see follow.go).
const rackSuffix = "+keyweir"

// census counts the group's members by kind.
type census struct {
	ours    int // keyweir's, this one included; no readers of copies
	readers int // of copies
	others  int // such as Java's
}

// takeCensus counts no one if the brokers do not answer.
func (m *Member) takeCensus(ctx context.Context) (c census) {
	described, _ := kadm.NewClient(m.own.cl.Load()).DescribeShareGroups(ctx, m.opts.Group)
	for _, member := range described[m.opts.Group].Members {
		switch {
		case slices.Contains(member.SubscribedTopicNames, m.opts.GroupTopic):
			c.readers++
		case member.RackID != nil && strings.HasSuffix(*member.RackID, rackSuffix):
			c.ours++
		default:
			c.others++
		}
	}
	return c
}

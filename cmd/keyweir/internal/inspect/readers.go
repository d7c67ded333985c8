package inspect

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/keyweir/keyweir/internal/checkpoint"
	"github.com/keyweir/keyweir/internal/client"
)

const (
	parallelDescribes = 16
	keyweirClientID   = "keyweir"
)

// otherClientIDs matches the IDs that other Kafka clients give themselves by default.
var otherClientIDs = regexp.MustCompile(`^(kgo|sarama|rdkafka|kafkajs|console-consumer|ruby-kafka|karafka)$` +
	`|^(consumer-.+-\d+|connector-consumer-|kafka-python-|aiokafka-)|-StreamThread-|segmentio/kafka-go`)

// allGroups describes every group of the cluster. With an error it returns those that it could.
func (c *Conn) allGroups(ctx context.Context) ([]*groupState, error) {
	listed, listErr := c.admin.ListGroups(ctx)
	groups, failures := make([]*groupState, len(listed)), make([]error, len(listed))
	var describes errgroup.Group
	describes.SetLimit(parallelDescribes)
	for i, g := range listed.Sorted() {
		describes.Go(func() error {
			if groups[i], failures[i] = c.describeListed(ctx, g); errors.Is(failures[i], kerr.GroupIDNotFound) {
				return nil // It was deleted after the listing.
			}
			return failures[i]
		})
	}
	err := errors.Join(listErr, describes.Wait(), c.checkSeesAllGroups(ctx))
	return slices.DeleteFunc(groups, func(g *groupState) bool { return g == nil }), err
}

// checkSeesAllGroups is needed because Kafka gives no error to a login that may
// not describe the cluster: it lists only the groups that the login may describe.
func (c *Conn) checkSeesAllGroups(ctx context.Context) error {
	req := kmsg.NewPtrDescribeClusterRequest()
	req.IncludeClusterAuthorizedOperations = true
	resp, err := req.RequestWith(ctx, c.client)
	if err == nil {
		err = kerr.ErrorForCode(resp.ErrorCode)
	}
	if err != nil {
		return fmt.Errorf("asking whether this login may list every group: %w", err)
	}
	if !slices.Contains(kadm.DecodeACLOperations(resp.ClusterAuthorizedOperations), kadm.OpDescribe) {
		return errors.New("this login may not list every group, which needs Describe on the cluster")
	}
	return nil
}

// reads reports whether the group has a commit in topic, or a member that wants it.
func (g *groupState) reads(topic string) bool {
	for _, at := range g.topics[topic] {
		if _, isBookmark := decodeBookmark(at.metadata); len(at.owners) > 0 || at.err != nil || (at.offset >= 0 && !isBookmark) {
			return true
		}
	}
	return g.subscribed[topic] || (g.kind == "share" && len(g.topics[topic]) > 0)
}

// whyNotPassOver says why the group may handle a record in these partitions that
// was replayed for another group. It returns "" if the group will pass over it.
func (g *groupState) whyNotPassOver(topic string, partitions []int32) string {
	if g.kind == "share" {
		if !g.reads(client.OwnTopic(g.name)) {
			return "it is a share group of another client, or of a keyweir that does not pass over replays"
		}
	} else if why := g.whyNotByCommits(topic, partitions); why != "" {
		return why
	}
	// Commits lag behind: a member of another client may have joined since.
	for _, id := range g.clientIDs {
		if otherClientIDs.MatchString(id) || (id != keyweirClientID && slices.Contains(g.clientIDs, keyweirClientID)) {
			return fmt.Sprintf("its member with the client ID %.64q seems to be of another client", id)
		}
	}
	return ""
}

func (g *groupState) whyNotByCommits(topic string, partitions []int32) string {
	commits := g.topics[topic]
	for _, p := range slices.Sorted(maps.Keys(commits)) {
		if at := commits[p]; at.offset >= 0 && !checkpoint.PassesOverReplays(at.metadata, at.offset) {
			return fmt.Sprintf("its commit for partition %d is from another client or an older keyweir", p)
		}
	}
	for _, p := range partitions {
		if commits[p] == nil || commits[p].offset < 0 {
			return fmt.Sprintf("it has no commit for partition %d to show which client it is", p)
		}
	}
	return ""
}

package rebalance

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// answer is the coordinator's for one partition. Newer ones name a topic only by its ID.
type answer struct {
	topic     string
	topicID   [16]byte
	partition int32
	err       error
}

// send sets each commit's err.
func (s *session) send(ctx context.Context, memberID string, generation int32, commits []*commit) {
	if len(commits) == 0 {
		return
	}
	if !slices.ContainsFunc(commits, func(c *commit) bool { return !c.stored }) {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, renewTimeout)
		defer cancel()
	}
	req := kmsg.NewPtrOffsetCommitRequest()
	req.Group, req.MemberID, req.Generation = s.opts.Group, memberID, generation
	if s.cfg.InstanceID != "" {
		req.InstanceID = &s.cfg.InstanceID
	}
	topicAt, named := map[string]int{}, map[[16]byte]string{}
	sent := map[Partition]*commit{}
	for _, c := range commits {
		if _, ok := topicAt[c.Topic]; !ok {
			topicAt[c.Topic], named[c.topicID] = len(req.Topics), c.Topic
			req.Topics = append(req.Topics, kmsg.OffsetCommitRequestTopic{Topic: c.Topic, TopicID: c.topicID})
		}
		t := &req.Topics[topicAt[c.Topic]]
		t.Partitions = append(t.Partitions, kmsg.OffsetCommitRequestTopicPartition{
			Partition: c.Index, Offset: c.offset, Timestamp: -1, LeaderEpoch: c.epoch, Metadata: &c.metadata,
		})
		sent[c.Partition] = c
	}
	var answers []answer
	var err error
	if slices.ContainsFunc(commits, hasOutputs) {
		answers, err = s.sendTransaction(ctx, req, commits)
	} else {
		answers, err = s.sendPlain(ctx, req)
	}
	for _, c := range commits {
		c.err = cmp.Or(err, errors.New("the broker left the partition out of its answer"))
	}
	for _, a := range answers {
		if c := sent[Partition{cmp.Or(a.topic, named[a.topicID]), a.partition}]; c != nil {
			c.err = a.err
		}
	}
}

func (s *session) sendPlain(ctx context.Context, req *kmsg.OffsetCommitRequest) (answers []answer, err error) {
	var resp *kmsg.OffsetCommitResponse
	if s.transactions == nil {
		resp, err = req.RequestWith(ctx, s.admin)
	} else {
		resp, err = s.sendOnce(ctx, req)
	}
	if err != nil {
		return nil, err
	}
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			answers = append(answers, answer{t.Topic, t.TopicID, p.Partition, kerr.ErrorForCode(p.ErrorCode)})
		}
	}
	return answers, nil
}

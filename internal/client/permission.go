package client

import (
	"cmp"
	"context"
	"math"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// CheckRead returns an error if a broker says that the login may not read one of
// the topics. A member asks at start-up, because on a quiet topic it could not
// tell later whether a permission was never there or has gone for a moment.
//
// It fetches from past the end of the log, which returns no records. Any broker
// can answer, since brokers check the permission before the leadership.
func CheckRead(ctx context.Context, cl *kgo.Client, topics map[string]Topic) error {
	req := kmsg.NewFetchRequest()
	named := map[[16]byte]string{}
	for name, topic := range topics {
		partition := kmsg.NewFetchRequestTopicPartition()
		partition.FetchOffset = math.MaxInt64
		req.Topics = append(req.Topics, kmsg.FetchRequestTopic{
			Topic: name, TopicID: topic.ID, Partitions: []kmsg.FetchRequestTopicPartition{partition},
		})
		named[topic.ID] = name
	}
	resp := firstFetchAnswer(ctx, cl, req)
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			if p.ErrorCode == kerr.TopicAuthorizationFailed.Code {
				return TopicError(cmp.Or(t.Topic, named[t.TopicID]), kerr.TopicAuthorizationFailed)
			}
		}
	}
	return nil
}

// firstFetchAnswer asks every seed at once. It returns an empty response if none answers.
func firstFetchAnswer(ctx context.Context, cl *kgo.Client, req kmsg.FetchRequest) *kmsg.FetchResponse {
	ctx, cancel := context.WithTimeout(ctx, reachTimeout)
	defer cancel()
	first := new(kmsg.FetchResponse)
	var once sync.Once
	var asking sync.WaitGroup
	for _, seed := range cl.SeedBrokers() {
		own := req // sending sets the request's version
		asking.Go(func() {
			if resp, err := own.RequestWith(ctx, seed); err == nil {
				once.Do(func() { first = resp })
				cancel()
			}
		})
	}
	asking.Wait()
	return first
}

package client

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// reachTimeout bounds the wait for a broker that neither answers nor refuses.
	reachTimeout = 6 * time.Second
	// topicPatience covers a topic that was just created: brokers learn of it
	// a moment after the controller has answered.
	topicPatience = 2 * time.Second
)

// Topic is what the brokers say about a topic.
type Topic struct {
	ClusterID  string
	ID         [16]byte // zero on brokers older than Kafka 2.8
	Partitions int
}

// Check reaches a broker, logs in and looks up the topics. franz-go retries
// each of these for ever in silence, so this is where they become errors, which
// name the cause and the remedy and wrap the broker's [kerr.Error].
func Check(ctx context.Context, cl *kgo.Client, topics ...string) (map[string]Topic, error) {
	patience := time.Now().Add(topicPatience)
	for {
		resp, err := askSeeds(ctx, cl, metadataRequest(topics))
		if err != nil {
			return nil, err
		}
		found, err := readTopics(resp)
		if !kerr.IsRetriable(err) || time.Now().After(patience) {
			return found, err
		}
		select {
		case <-time.After(100 * time.Millisecond):
		case <-ctx.Done():
			return nil, errors.Join(err, context.Cause(ctx))
		}
	}
}

// Look asks any one broker about the topics. With an error about a topic, it
// still returns the others.
func Look(ctx context.Context, cl *kgo.Client, topics ...string) (map[string]Topic, error) {
	req := metadataRequest(topics)
	resp, err := req.RequestWith(ctx, cl)
	if err != nil {
		return nil, explain(cl.OptValue(kgo.SeedBrokers), err)
	}
	return readTopics(resp)
}

// LookAtAll returns the topics that the login may see, without those that have an error.
func LookAtAll(ctx context.Context, cl *kgo.Client) (map[string]Topic, error) {
	resp, err := kmsg.NewPtrMetadataRequest().RequestWith(ctx, cl)
	if err != nil {
		return nil, explain(cl.OptValue(kgo.SeedBrokers), err)
	}
	found, _ := readTopics(resp)
	return found, nil
}

func metadataRequest(topics []string) kmsg.MetadataRequest {
	req := kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{}}
	for _, topic := range topics {
		req.Topics = append(req.Topics, kmsg.MetadataRequestTopic{Topic: &topic})
	}
	return req
}

func readTopics(resp *kmsg.MetadataResponse) (_ map[string]Topic, err error) {
	found := make(map[string]Topic, len(resp.Topics))
	var clusterID string
	if resp.ClusterID != nil {
		clusterID = *resp.ClusterID
	}
	for _, t := range resp.Topics {
		if t.Topic == nil {
			continue
		}
		if refusal := kerr.ErrorForCode(t.ErrorCode); refusal != nil {
			err = cmp.Or(err, TopicError(*t.Topic, refusal))
			continue
		}
		found[*t.Topic] = Topic{ClusterID: clusterID, ID: t.TopicID, Partitions: len(t.Partitions)}
	}
	return found, err
}

// TopicError adds the cause and the remedy to a broker's error about a topic.
func TopicError(topic string, err error) error {
	switch {
	case errors.Is(err, kerr.UnknownTopicOrPartition), errors.Is(err, kerr.UnknownTopicID):
		return fmt.Errorf("topic %q does not exist: create it, or check its name and Cluster.Brokers: %w", topic, err)
	case errors.Is(err, kerr.TopicAuthorizationFailed):
		return fmt.Errorf("topic %q is forbidden: grant this login access to it: %w", topic, err)
	}
	return fmt.Errorf("topic %q: %w", topic, err)
}

// askSeeds asks every seed at once, so that a dead one costs no time.
func askSeeds(parent context.Context, cl *kgo.Client, req kmsg.MetadataRequest) (*kmsg.MetadataResponse, error) {
	type answer struct {
		resp kmsg.Response
		err  error
	}
	seeds := cl.SeedBrokers()
	answers := make(chan answer, len(seeds))
	var asking sync.WaitGroup
	defer asking.Wait()
	ctx, cancel := context.WithTimeout(parent, reachTimeout)
	defer cancel()
	for _, seed := range seeds {
		own := req // sending sets the request's version
		asking.Go(func() {
			resp, err := seed.Request(ctx, &own)
			answers <- answer{resp, err}
		})
	}
	var failures []error
	for range seeds {
		a := <-answers
		if resp, ok := a.resp.(*kmsg.MetadataResponse); ok && a.err == nil {
			return resp, nil
		}
		failures = append(failures, a.err)
	}
	if parent.Err() != nil {
		return nil, fmt.Errorf("no answer yet from the brokers at %v: %w", cl.OptValue(kgo.SeedBrokers), context.Cause(parent))
	}
	return nil, explain(cl.OptValue(kgo.SeedBrokers), errors.Join(failures...))
}

func explain(seeds any, err error) error {
	var (
		certificate *tls.CertificateVerificationError
		notTLS      tls.RecordHeaderError
		hungUp      *kgo.ErrFirstReadEOF
	)
	switch {
	case errors.Is(err, kerr.SaslAuthenticationFailed), errors.Is(err, kerr.UnsupportedSaslMechanism), errors.Is(err, kerr.IllegalSaslState):
		return fmt.Errorf("the brokers at %v refused the login: check the mechanism, user and password in Cluster.SASL: %w", seeds, err)
	case errors.As(err, &certificate):
		return fmt.Errorf("the certificate of the brokers at %v is not trusted: check RootCAs and ServerName in Cluster.TLS: %w", seeds, err)
	case errors.As(err, &notTLS), errors.As(err, &hungUp), errors.Is(err, io.EOF):
		return fmt.Errorf("the brokers at %v hung up or refused the login: check that Cluster.TLS and Cluster.SASL match the listener: %w", seeds, err)
	}
	return fmt.Errorf("cannot reach a broker at %v: check Cluster.Brokers, Cluster.TLS and the network: %w", seeds, err)
}

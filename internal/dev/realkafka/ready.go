package realkafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	readyTimeout = 3 * time.Minute
	probeTimeout = 5 * time.Second
	probePause   = 100 * time.Millisecond
)

// coordinators lists Kafka's three kinds. Looking one up creates its topic.
var coordinators = []struct {
	kind       int8
	key, topic string
}{
	{0, "ready", "__consumer_offsets"},
	{1, "ready", "__transaction_state"},
	{2, "ready:AAAAAAAAAAAAAAAAAAAAAg:0", "__share_group_state"}, // group:topic ID:partition
}

// awaitReady waits until every node that should be running passes its probe.
func (c *Cluster) awaitReady(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, readyTimeout)
	defer cancel()
	for {
		var running []*node
		for _, n := range c.nodes {
			launched, crashed := n.state()
			if crashed {
				return fmt.Errorf("node %d exited\n%s", n.id, n.logTail())
			}
			if launched {
				running = append(running, n)
			}
		}
		if c.life.Err() != nil {
			return errors.New("the cluster is closed")
		}
		if len(running) < c.majority() {
			return nil // Nothing can be ready without a quorum.
		}
		slow, err := firstUnready(ctx, running, c.hasShareGroups())
		if err == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("node %d is not ready: %w: %w\n%s", slow.id, ctx.Err(), err, slow.logTail())
		case <-time.After(probePause):
		}
	}
}

func firstUnready(ctx context.Context, running []*node, shareGroups bool) (*node, error) {
	for _, n := range running {
		if err := probe(ctx, n, len(running), shareGroups); err != nil {
			return n, err
		}
	}
	return nil, nil
}

// probe asks the node itself, as each has its own copy of the metadata.
func probe(ctx context.Context, n *node, running int, shareGroups bool) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	client, err := kgo.NewClient(kgo.SeedBrokers(n.direct), kgo.RequestRetries(0))
	if err != nil {
		return err
	}
	defer client.Close()
	broker := client.SeedBrokers()[0]

	// An internal topic can be made only when all its replicas are registered.
	metadata, err := kmsg.NewPtrMetadataRequest().RequestWith(ctx, broker)
	if err != nil {
		return err
	}
	if len(metadata.Brokers) != running {
		return fmt.Errorf("it sees %d of %d brokers", len(metadata.Brokers), running)
	}
	var waiting error
	for _, c := range coordinators {
		if c.topic == "__share_group_state" && !shareGroups {
			continue
		}
		waiting = cmp.Or(waiting, findCoordinator(ctx, broker, c.kind, c.key), inSync(metadata, c.topic, running))
	}
	if waiting != nil {
		return waiting
	}
	return coordinatorsLoaded(ctx, broker)
}

func findCoordinator(ctx context.Context, broker *kgo.Broker, kind int8, key string) error {
	request := kmsg.NewPtrFindCoordinatorRequest()
	request.CoordinatorType, request.CoordinatorKeys = kind, []string{key}
	response, err := request.RequestWith(ctx, broker)
	if err != nil {
		return err
	}
	for _, found := range response.Coordinators {
		if err := kerr.ErrorForCode(found.ErrorCode); err != nil {
			return fmt.Errorf("find coordinator of type %d: %w", kind, err)
		}
	}
	return nil
}

func inSync(metadata *kmsg.MetadataResponse, topic string, running int) error {
	for _, t := range metadata.Topics {
		if t.Topic == nil || *t.Topic != topic {
			continue
		}
		for _, p := range t.Partitions {
			if p.Leader < 0 || len(p.ISR) < min(running, len(p.Replicas)) {
				return fmt.Errorf("partition %d of %s has leader %d and in-sync replicas %v", p.Partition, topic, p.Leader, p.ISR)
			}
		}
		return kerr.ErrorForCode(t.ErrorCode)
	}
	return fmt.Errorf("topic %s does not exist", topic)
}

// coordinatorsLoaded makes requests that fail while a node reads its internal
// topics, or until it has a block of producer IDs. They leave no state behind.
func coordinatorsLoaded(ctx context.Context, broker *kgo.Broker) error {
	groups, err := kmsg.NewPtrListGroupsRequest().RequestWith(ctx, broker)
	if err != nil {
		return err
	}
	transactions, err := kmsg.NewPtrListTransactionsRequest().RequestWith(ctx, broker)
	if err != nil {
		return err
	}
	producer, err := kmsg.NewPtrInitProducerIDRequest().RequestWith(ctx, broker)
	if err != nil {
		return err
	}
	return kerr.ErrorForCode(cmp.Or(groups.ErrorCode, transactions.ErrorCode, producer.ErrorCode))
}

// Package broker starts an embedded cluster and prepares topics, for the test
// kit, the project's own tests and the examples. It imports no other part of
// keyweir, so any package's tests can use it.
package broker

import (
	"context"
	"fmt"
	"math"
	"strings"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Embed starts a cluster in this process, on loopback, with the waits shortened
// that would otherwise set the pace of a short run.
func Embed(opts ...kfake.Opt) (*kfake.Cluster, error) {
	cluster, err := kfake.NewCluster(append([]kfake.Opt{
		kfake.GroupMinSessionTimeout(100 * time.Millisecond),
		kfake.BrokerConfigs(map[string]string{
			"group.consumer.heartbeat.interval.ms": "100",
			"group.share.heartbeat.interval.ms":    "100",
			"share.record.lock.sweep.interval.ms":  "100",
		}),
	}, opts...)...)
	if err == nil {
		markAborted(cluster)
	}
	return cluster, err
}

// markAborted works round a fault of kfake's: it leaves aborted transactions
// unmarked in a fetch that the total size limit cuts short. So once there are
// transactions, that limit is applied to each partition instead.
func markAborted(cluster *kfake.Cluster) {
	var transactions atomic.Bool
	cluster.Control(func(req kmsg.Request) (kmsg.Response, error, bool) {
		switch req := req.(type) {
		case *kmsg.InitProducerIDRequest:
			if req.TransactionalID != nil {
				transactions.Store(true)
			}
		case *kmsg.FetchRequest:
			if transactions.Load() {
				for _, topic := range req.Topics {
					for i, p := range topic.Partitions {
						topic.Partitions[i].PartitionMaxBytes = min(p.PartitionMaxBytes, req.MaxBytes)
					}
				}
				req.MaxBytes = math.MaxInt32
			}
		}
		return nil, nil, false
	})
}

// CreateTopic creates a topic and waits until its leaders serve it. Configs are
// "name=value".
func CreateTopic(ctx context.Context, admin *kadm.Client, name string, partitions int, configs ...string) error {
	settings := map[string]*string{}
	for _, config := range configs {
		key, value, _ := strings.Cut(config, "=")
		settings[key] = &value
	}
	if _, err := admin.CreateTopic(ctx, int32(partitions), -1, settings, name); err != nil {
		return fmt.Errorf("creating topic %q: %w", name, err)
	}
	err := Await(ctx, func() bool {
		ends, err := admin.ListEndOffsets(ctx, name)
		return err == nil && ends.Error() == nil && len(ends[name]) == partitions
	})
	if err != nil {
		return fmt.Errorf("waiting for topic %q to have leaders: %w", name, err)
	}
	return nil
}

// Await polls for a state that sends no event, such as a broker's. If ctx ends
// first, it returns the cause.
func Await(ctx context.Context, holds func() bool) error {
	for wait := time.Millisecond; !holds(); wait = min(2*wait, 50*time.Millisecond) {
		select {
		case <-time.After(wait):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

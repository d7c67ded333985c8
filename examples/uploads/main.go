// Uploads runs the same traffic through an audio-upload pipeline in three ways,
// to show what the choice of key does, and then what key-ordered concurrency
// does. It exits with an error if a stage is lost or out of order.
//
// This file is the use of keyweir. The others make the traffic, measure and draw.
package main

import (
	"cmp"
	"context"
	"time"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/examples/internal/demo"
	"github.com/keyweir/keyweir/keying"
	"github.com/keyweir/keyweir/producer"
	"github.com/keyweir/keyweir/rebalance"
)

type (
	UserID   string
	UploadID string
)

type Event struct {
	Upload UploadID `json:"uploadId"`
	User   UserID   `json:"userId"`
	Stage  string   `json:"stage"`
}

// The same events under two keys. The topic says which, so no send can get it wrong.
var (
	byUser   = keyweir.NewTopic("by-user", keying.String[UserID]("user"), func(e Event) UserID { return e.User })
	byUpload = keyweir.NewTopic("by-upload", keying.String[UploadID]("upload"), func(e Event) UploadID { return e.Upload })
)

const partitions = 3

func main() { demo.Main(burst{rounds: 4, over: 1200 * time.Millisecond}.compare) }

func (b burst) compare(ctx context.Context, env *demo.Env) error {
	r := newReport(env, b)

	r.heading("Keyed by user, one call per partition")
	if err := r.show(pipeline(ctx, env, b, byUser, consumer.ByPartition, false)); err != nil {
		return err
	}
	r.heading("Keyed by upload, one call per partition")
	if err := r.show(pipeline(ctx, env, b, byUpload, consumer.ByPartition, false)); err != nil {
		return err
	}
	r.heading("Keyed by upload, key-ordered concurrency, while a second member joins")
	if err := r.show(pipeline(ctx, env, b, byUpload, consumer.ByKey, true)); err != nil {
		return err
	}
	r.summary()
	return nil
}

// pipeline sends the burst to a new topic and handles it.
func pipeline[K any](ctx context.Context, env *demo.Env, b burst, topic keyweir.Topic[K, Event], ordering consumer.Ordering, join bool) (*meter, error) {
	name, err := env.Topic(ctx, topic.Name(), partitions)
	if err != nil {
		return nil, err
	}
	topic = topic.WithName(name)
	m := newMeter()

	cfg := consumer.Config{
		Cluster:  env.Cluster,
		Group:    env.Group("transcoder"),
		Ordering: ordering, // ByKey is the default
		// The work here takes milliseconds, not seconds, so the heartbeat is scaled down too.
		Rebalance: rebalance.Config{HeartbeatInterval: 25 * time.Millisecond},
	}
	newMember := func(member int) (*consumer.Consumer, error) {
		return consumer.New(cfg, consumer.Handle(topic, func(ctx context.Context, msg consumer.Message[K, Event]) error {
			if err := process(ctx, msg.Value); err != nil {
				return err
			}
			m.handled(member, msg.Partition, msg.Value)
			return nil
		}))
	}
	first, err1 := newMember(0)
	second, err2 := newMember(1)
	if err := cmp.Or(err1, err2); err != nil {
		return nil, err
	}
	stop := env.Go(ctx, first.Run)
	defer stop()
	if err := demo.AwaitPartitions(ctx, first); err != nil {
		return nil, err
	}
	if join {
		stop := env.Go(ctx, func(ctx context.Context) error {
			if err := demo.Sleep(ctx, b.over/3); err != nil {
				return err
			}
			return second.Run(ctx)
		})
		defer stop()
	}

	events := producer.For(env.Producer, topic)
	err = b.play(ctx, func(e Event) {
		m.sent(e)
		events.SendAsync(ctx, e) // Flush reports any failure
	})
	if err := cmp.Or(err, env.Producer.Flush(ctx)); err != nil {
		return nil, err
	}
	return m, m.finish(ctx, env.Admin, name)
}

// Uploads runs the same traffic through an audio-upload pipeline in five ways, to
// show what the choice of key does, then key-ordered concurrency, and then tenants.
// It exits with an error if a stage is lost or out of order.
//
// This file is the use of keyweir. The others make the traffic, measure and draw.
package main

import (
	"cmp"
	"context"
	"fmt"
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

// With this topic, free workers go to the users in turn.
var fairByUpload = byUpload.WithTenant(func(_ UploadID, e Event) string { return string(e.User) })

const partitions, fewWorkers = 3, 4

// setup is how a run consumes.
type setup struct {
	ordering consumer.Ordering
	workers  int  // 0 for the default
	join     bool // a second member joins on the way
}

func main() { demo.Main(burst{rounds: 4, over: 1200 * time.Millisecond}.compare) }

func (b burst) compare(ctx context.Context, env *demo.Env) error {
	r := newReport(env, b)

	r.heading("Keyed by user, one call per partition")
	if err := r.show(pipeline(ctx, env, b, byUser, setup{ordering: consumer.ByPartition})); err != nil {
		return err
	}
	r.heading("Keyed by upload, one call per partition")
	if err := r.show(pipeline(ctx, env, b, byUpload, setup{ordering: consumer.ByPartition})); err != nil {
		return err
	}
	r.heading("Keyed by upload, key-ordered concurrency, while a second member joins")
	if err := r.show(pipeline(ctx, env, b, byUpload, setup{join: true})); err != nil {
		return err
	}
	r.summary()

	r.heading(fmt.Sprintf("Keyed by upload, with only %d workers for everyone", fewWorkers))
	if err := r.showUsers(pipeline(ctx, env, b, byUpload, setup{workers: fewWorkers})); err != nil {
		return err
	}
	r.heading("The same, with each user as a tenant")
	if err := r.showUsers(pipeline(ctx, env, b, fairByUpload, setup{workers: fewWorkers})); err != nil {
		return err
	}
	r.fairness()
	return nil
}

// pipeline sends the burst to a new topic and handles it.
func pipeline[K any](ctx context.Context, env *demo.Env, b burst, topic keyweir.Topic[K, Event], s setup) (*meter, error) {
	name, err := env.Topic(ctx, topic.Name(), partitions)
	if err != nil {
		return nil, err
	}
	topic = topic.WithName(name)
	m := newMeter()

	cfg := consumer.Config{
		Cluster:     env.Cluster,
		Group:       env.Group("transcoder"),
		Ordering:    s.ordering, // ByKey is the default
		Concurrency: s.workers,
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
	if s.join {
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

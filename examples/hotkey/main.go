// Hotkey delivers webhooks from one partition through an incident. The provider
// that hosts thousands of the tenants goes down, their backlog grows to several
// times the consumer's buffer, and the service is deployed in the middle of it.
// The other tenants' latency is measured throughout. It exits with an error if a
// record is lost, repeated or out of order.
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

type TenantID string

type Webhook struct {
	Tenant TenantID  `json:"tenant"`
	Seq    int       `json:"seq"`
	Sent   time.Time `json:"sent"`
	Body   []byte    `json:"body"`
}

var Webhooks = keyweir.NewTopic("webhooks", keying.String[TenantID]("tenant"), func(w Webhook) TenantID { return w.Tenant })

func main() {
	demo.Main(outage{hosted: 5000, before: 3, during: 14, after: 7, step: 500 * time.Millisecond, buffer: 4 << 20}.deliver)
}

func (o outage) deliver(ctx context.Context, env *demo.Env) error {
	name, err := env.Topic(ctx, Webhooks.Name(), 1)
	if err != nil {
		return err
	}
	// keyweir would create this one by itself, but the example deletes what it has made.
	groupTopic, err := env.Topic(ctx, "progress", 1)
	if err != nil {
		return err
	}
	topic, tenants := Webhooks.WithName(name), newEndpoints()

	// No setting here is about incidents. The small buffer and the short waits only
	// make this one play out in seconds.
	config := consumer.Config{
		Cluster:     env.Cluster,
		Group:       env.Group("webhooks"),
		GroupTopic:  groupTopic,
		BufferBytes: o.buffer,
		Retry:       consumer.Retry{MaxWait: time.Second},
		Rebalance:   rebalance.Config{HeartbeatInterval: 100 * time.Millisecond},
	}
	handler := consumer.Handle(topic, func(ctx context.Context, m consumer.Message[TenantID, Webhook]) error {
		return tenants.post(ctx, m.Value) // an error holds up this tenant alone
	})
	old, oldErr := consumer.New(config, handler)
	next, nextErr := consumer.New(config, handler)
	if err := cmp.Or(oldErr, nextErr); err != nil {
		return err
	}
	stopOld := env.Go(ctx, old.Run)
	if err := demo.AwaitPartitions(ctx, old); err != nil {
		return err
	}

	r := o.newReport(env, tenants, old, next)
	webhooks := producer.For(env.Producer, topic)
	err = o.play(ctx, tenants, func(w Webhook) { webhooks.SendAsync(ctx, w) }, func(step int) {
		r.row(step)
		if step+1 == o.deployStep() {
			env.Go(ctx, next.Run)
			go stopOld() // the traffic does not wait for a deploy
		}
	})
	if err := cmp.Or(err, env.Producer.Flush(ctx), tenants.ledger.Wait(ctx)); err != nil {
		return err
	}
	r.summary()

	counts := tenants.ledger.Counts()
	if counts.Repeated > 0 {
		return fmt.Errorf("check failed: %d records were repeated", counts.Repeated)
	}
	return counts.Check()
}

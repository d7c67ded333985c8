// Hotkey delivers webhooks from one partition while the busiest tenant's endpoint
// is down. That tenant's backlog grows to many times the consumer's buffer, and
// later catches up in order, while the other tenants' latency is measured. It
// exits with an error if a record is lost, repeated or out of order.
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
	demo.Main(outage{before: 3, during: 10, after: 5, step: 500 * time.Millisecond, buffer: 1 << 20}.deliver)
}

func (o outage) deliver(ctx context.Context, env *demo.Env) error {
	name, err := env.Topic(ctx, Webhooks.Name(), 1)
	if err != nil {
		return err
	}
	topic, tenants := Webhooks.WithName(name), newEndpoints()

	// Nothing here asks for parking: it is what a consumer does when one key
	// would fill its buffer. The small buffer only makes that happen sooner.
	c, err := consumer.New(consumer.Config{
		Cluster:     env.Cluster,
		Group:       env.Group("webhooks"),
		BufferBytes: o.buffer,
		Retry:       consumer.Retry{MaxWait: 200 * time.Millisecond},
	}, consumer.Handle(topic, func(ctx context.Context, m consumer.Message[TenantID, Webhook]) error {
		// A plain error holds up this key alone. Unavailable would be wrong here,
		// since it says that no key can succeed.
		return tenants.post(ctx, m.Value)
	}))
	if err != nil {
		return err
	}
	stop := env.Go(ctx, c.Run)
	if err := demo.AwaitPartitions(ctx, c); err != nil {
		return err
	}

	r := o.newReport(env, c, tenants)
	webhooks := producer.For(env.Producer, topic)
	err = o.play(ctx, tenants, func(w Webhook) { webhooks.SendAsync(ctx, w) }, r.row)
	if err := cmp.Or(err, env.Producer.Flush(ctx), tenants.ledger.Wait(ctx)); err != nil {
		return err
	}
	stop()
	r.summary()

	counts := tenants.ledger.Counts()
	if counts.Repeated > 0 {
		return fmt.Errorf("check failed: %d records were repeated", counts.Repeated)
	}
	return counts.Check()
}

// Rebalance replaces a group's members one at a time while traffic flows, as a
// deploy does, under eager, cooperative and KIP-848 rebalancing. It draws who
// owned and worked on each partition, and exits with an error if a record is
// lost, repeated or out of order.
//
// This file is the use of keyweir. The others measure and draw.
package main

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"time"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/examples/internal/demo"
	"github.com/keyweir/keyweir/examples/internal/measure"
	"github.com/keyweir/keyweir/keying"
	"github.com/keyweir/keyweir/producer"
	"github.com/keyweir/keyweir/rebalance"
)

type AccountID string

type Payment struct {
	Account AccountID     `json:"account"`
	Seq     int           `json:"seq"`
	Work    time.Duration `json:"work"`
}

var Payments = keyweir.NewTopic("payments", keying.String[AccountID]("account"), func(p Payment) AccountID { return p.Account })

const (
	partitions = 6
	heartbeat  = 100 * time.Millisecond // the embedded broker sets the same for KIP-848
)

var protocols = []struct {
	name   string
	config rebalance.Config
}{
	{"Eager (range)", rebalance.Config{HeartbeatInterval: heartbeat, Strategies: []rebalance.Strategy{rebalance.Range}}},
	{"Cooperative (the default)", rebalance.Config{HeartbeatInterval: heartbeat}},
	{"KIP-848", rebalance.Config{Protocol: rebalance.KIP848}},
}

// deploy is a rolling restart.
type deploy struct {
	members int
	linger  time.Duration // between its steps
	slow    time.Duration // one call in a hundred takes this long
}

func main() {
	demo.Main(deploy{members: 3, linger: 500 * time.Millisecond, slow: 400 * time.Millisecond}.compare)
}

func (d deploy) compare(ctx context.Context, env *demo.Env) error {
	d.introduce(env)
	for _, protocol := range protocols {
		var ledger measure.Ledger
		line, err := d.roll(ctx, env, protocol.config, &ledger)
		if err != nil {
			return err
		}
		counts := ledger.Counts()
		line.draw(env, protocol.name, counts)
		if counts.Repeated > 0 {
			return fmt.Errorf("check failed: clean handovers repeated %d records", counts.Repeated)
		}
		if err := counts.Check(); err != nil {
			return err
		}
	}
	return nil
}

func (d deploy) roll(ctx context.Context, env *demo.Env, settings rebalance.Config, ledger *measure.Ledger) (*timeline, error) {
	name, err := env.Topic(ctx, Payments.Name(), partitions)
	if err != nil {
		return nil, err
	}
	topic, group, line := Payments.WithName(name), env.Group("payments"), new(timeline)

	var stops []func() // of the running members, oldest first
	start := func(member rune) error {
		settings := settings
		settings.OnAssigned = func(_ context.Context, e rebalance.Event) error {
			line.gained(member, e.Partitions) // a service would warm its caches here
			return nil
		}
		settings.OnRevoked = func(_ context.Context, e rebalance.Event) error {
			line.gaveUp(member, e.Partitions) // and flush them here, before the commit
			return nil
		}
		settings.OnLost = settings.OnRevoked
		c, err := consumer.New(consumer.Config{Cluster: env.Cluster, Group: group, Rebalance: settings},
			consumer.Handle(topic, func(ctx context.Context, m consumer.Message[AccountID, Payment]) error {
				line.started(member, m.Partition)
				if err := demo.Sleep(ctx, m.Value.Work); err != nil {
					return err
				}
				ledger.Handled(string(m.Key), m.Value.Seq)
				return nil
			}))
		if err != nil {
			return err
		}
		stops = append(stops, env.Go(ctx, c.Run))
		return nil
	}
	settle := func() error {
		err := demo.Await(ctx, "every member to own partitions", func() bool { return line.sharedBy(len(stops)) })
		return cmp.Or(err, demo.Sleep(ctx, d.linger))
	}

	payments := producer.For(env.Producer, topic)
	for i := range d.members {
		if err := start('A' + rune(i)); err != nil {
			return nil, err
		}
	}
	if err := settle(); err != nil {
		return nil, err
	}
	stopTraffic := env.Go(ctx, func(sending context.Context) error {
		return demo.Pace(sending, math.MaxInt, time.Millisecond, func(i int) { payments.SendAsync(ctx, d.payment(i, ledger)) })
	})
	if err := settle(); err != nil {
		return nil, err
	}

	line.begin(d.linger / 2)
	for i := range d.members {
		if err := cmp.Or(start('A'+rune(d.members+i)), settle()); err != nil {
			return nil, err
		}
		stops[0]() // it drains, commits and leaves
		stops = stops[1:]
		if err := settle(); err != nil {
			return nil, err
		}
	}
	line.end()

	stopTraffic()
	err = cmp.Or(env.Producer.Flush(ctx), ledger.Wait(ctx))
	for _, stop := range stops {
		stop()
	}
	return line, err
}

func (d deploy) payment(i int, ledger *measure.Ledger) Payment {
	account := fmt.Sprint("account-", i%251)
	p := Payment{Account: AccountID(account), Seq: ledger.Sent(account), Work: 10 * time.Millisecond}
	if i%100 == 0 {
		p.Work = d.slow
	}
	return p
}

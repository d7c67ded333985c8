package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/examples/internal/demo"
	"github.com/keyweir/keyweir/examples/internal/draw"
	"github.com/keyweir/keyweir/examples/internal/measure"
	"github.com/keyweir/keyweir/producer"
)

const members, customers = 3, 200

// sale is the traffic: orders, evenly spread over a time.
type sale struct {
	orders int
	over   time.Duration
}

func (s sale) compare(ctx context.Context, env *demo.Env) error {
	env.Printf("%d orders arrive in %s, and each must be charged once.\n", s.orders, draw.Time(s.over))
	env.Printf("Meanwhile each of %d members is killed without warning, and started again.\n", members)
	for i, title := range []string{"At least once, the default", "With ExactlyOnce"} {
		env.Printf("\n%d. %s\n", i+1, title)
		exact := i == 1
		counts, err := s.run(ctx, env, exact)
		if err != nil {
			return err
		}
		env.Printf("   %d double charges, %d missing, %d out of order\n", counts.Repeated, counts.Lost, counts.OutOfOrder)
		if exact && counts.Repeated > 0 {
			return errors.New("ExactlyOnce has repeated a charge")
		}
		if err := counts.Check(); err != nil {
			return err
		}
	}
	env.Printf("\nThe charges were counted by a read-committed reader of their topic. In both runs\n")
	env.Printf("the handler can run again after a crash: only what it emits happens once.\n")
	return nil
}

func (s sale) run(ctx context.Context, env *demo.Env, exact bool) (counts measure.Counts, err error) {
	in, err1 := env.Topic(ctx, orders.Name(), 2*members)
	out, err2 := env.Topic(ctx, charges.Name(), 2*members)
	if err := cmp.Or(err1, err2); err != nil {
		return counts, err
	}
	var ledger measure.Ledger
	bank := consumer.Config{Cluster: env.Cluster, Group: env.Group("bank")}
	bank.Rebalance.CommitInterval = 50 * time.Millisecond
	sent := charges.WithName(out)
	reader, err := consumer.New(bank, consumer.Handle(sent, func(_ context.Context, m consumer.Message[CustomerID, Charge]) error {
		ledger.Handled(string(m.Key), m.Value.Order)
		return nil
	}))
	if err != nil {
		return counts, err
	}
	defer env.Go(ctx, reader.Run)()

	service := settings{Brokers: env.Cluster.Brokers, Orders: in, Charges: out, Group: env.Group("payments"), ExactlyOnce: exact}
	if err := s.play(ctx, env, service, &ledger); err != nil {
		return counts, err
	}
	err = awaitEnd(ctx, env.Admin, bank.Group, out)
	return ledger.Counts(), err
}

// play sends the orders, kills each member once on the way, and stops them when they are through.
func (s sale) play(ctx context.Context, env *demo.Env, service settings, ledger *measure.Ledger) (err error) {
	running := map[string]*member{}
	restart := func(n int) {
		service.InstanceID = fmt.Sprint("member-", n)
		if old := running[service.InstanceID]; old != nil {
			old.kill()
		}
		m, failure := startMember(ctx, service)
		if err = cmp.Or(err, failure); failure == nil {
			running[service.InstanceID] = m
		}
	}
	defer func() {
		for id, m := range running {
			err = cmp.Or(err, m.stop())
			// A member with an ID keeps its place, and a group with members cannot be deleted.
			_, _ = env.Admin.LeaveGroup(context.WithoutCancel(ctx), kadm.LeaveGroup(service.Group).InstanceIDs(id))
		}
	}()
	for n := range members {
		restart(n)
	}
	if err != nil {
		return err
	}
	if err := demo.Await(ctx, "the members to join", func() bool {
		groups, _ := env.Admin.DescribeGroups(ctx, service.Group) // a group that is not there yet has no members
		return len(groups[service.Group].Members) == members && groups[service.Group].State == "Stable"
	}); err != nil {
		return err
	}

	sender, between := producer.For(env.Producer, orders.WithName(service.Orders)), s.orders/(members+1)
	paceErr := demo.Pace(ctx, s.orders, s.over/time.Duration(s.orders), func(i int) {
		id := fmt.Sprint("customer-", i%customers)
		sender.SendAsync(ctx, Order{Customer: CustomerID(id), Number: ledger.Sent(id), Cents: 1999}) // Flush reports any failure
		if n := i/between - 1; i%between == 0 && n >= 0 && n < members {
			restart(n)
		}
	})
	if err := cmp.Or(err, paceErr, env.Producer.Flush(ctx)); err != nil {
		return err
	}
	return awaitEnd(ctx, env.Admin, service.Group, service.Orders)
}

// awaitEnd waits until a group has committed all that a topic holds.
func awaitEnd(ctx context.Context, admin *kadm.Client, group, topic string) error {
	return demo.Await(ctx, "a group to get through "+topic, func() bool {
		ends, err1 := admin.ListEndOffsets(ctx, topic)
		commits, err2 := admin.FetchOffsets(ctx, group)
		through := cmp.Or(err1, err2, ends.Error()) == nil
		ends.Each(func(end kadm.ListedOffset) {
			commit, _ := commits.Lookup(topic, end.Partition)
			through = through && max(commit.At, 0) >= end.Offset
		})
		return through
	})
}

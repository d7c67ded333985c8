// Queue adds members to a topic with three partitions, first as a consumer group
// and then as a share group, and shows each member's share of the work and the
// total rate. It exits with an error if a job is lost. With -brokers, it needs
// Kafka 4.2.1 or later.
//
// This file is the use of keyweir. The other one measures and draws.
package main

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/examples/internal/demo"
	"github.com/keyweir/keyweir/examples/internal/measure"
	"github.com/keyweir/keyweir/keying"
	"github.com/keyweir/keyweir/producer"
	"github.com/keyweir/keyweir/share"
)

type JobID string

type Job struct {
	ID JobID `json:"id"`
}

var Jobs = keyweir.NewTopic("jobs", keying.String[JobID]("job"), func(j Job) JobID { return j.ID })

const (
	partitions = 3
	slots      = 4 // the jobs that one member can run at once, as if it had four cores
	jobTime    = 20 * time.Millisecond
)

// growth is how the group is scaled up.
type growth struct {
	sizes   []int
	window  time.Duration // for which each size is measured
	backlog int           // the jobs that are kept waiting
}

func main() {
	demo.Main(growth{sizes: []int{1, 3, 8}, window: 1500 * time.Millisecond, backlog: 900}.compare)
}

func (g growth) compare(ctx context.Context, env *demo.Env) error {
	introduce(env)
	deadLetters, err := env.Topic(ctx, "jobs.dlq", 1)
	if err != nil {
		return err
	}
	cfg := consumer.Config{Cluster: env.Cluster, Concurrency: slots, DeadLetter: consumer.DeadLetter{Topic: deadLetters}}

	env.Printf("\nConsumer group: a partition has one owner, and each key stays in order\n")
	if err := g.grow(ctx, env, cfg); err != nil {
		return err
	}

	env.Printf("\nShare group: any member takes any job, in no order\n")
	cfg.Share = &share.Config{} // the only difference
	return g.grow(ctx, env, cfg)
}

func (g growth) grow(ctx context.Context, env *demo.Env, cfg consumer.Config) error {
	name, err := env.Topic(ctx, Jobs.Name(), partitions)
	if err != nil {
		return err
	}
	topic := Jobs.WithName(name)
	cfg.Group = env.Group("workers")

	var ledger measure.Ledger
	jobs := producer.For(env.Producer, topic)
	stopSending := env.Go(ctx, func(sending context.Context) error {
		for demo.Sleep(sending, 10*time.Millisecond) == nil {
			for counts, i := ledger.Counts(), 0; counts.Lost+i < g.backlog; i++ {
				id := fmt.Sprint("job-", counts.Sent+i)
				ledger.Sent(id)
				jobs.SendAsync(ctx, Job{ID: JobID(id)})
			}
		}
		return nil
	})

	var members []*member
	for _, size := range g.sizes {
		for len(members) < size {
			m := new(member)
			m.Consumer, err = consumer.New(cfg, consumer.Handle(topic, func(ctx context.Context, msg consumer.Message[JobID, Job]) error {
				if err := demo.Sleep(ctx, jobTime); err != nil {
					return err
				}
				m.jobs.Add(1)
				ledger.Handled(string(msg.Key), 0)
				return nil
			}))
			if err != nil {
				return err
			}
			stop := env.Go(ctx, m.Run)
			defer stop()
			members = append(members, m)
		}
		if err := g.measure(ctx, env, members, cfg.Share != nil); err != nil {
			return err
		}
	}

	stopSending()
	if err := cmp.Or(env.Producer.Flush(ctx), ledger.Wait(ctx)); err != nil {
		return err
	}
	counts := ledger.Counts()
	env.Printf("  %d jobs: %d lost, %d repeated\n", counts.Sent, counts.Lost, counts.Repeated)
	return counts.Check()
}

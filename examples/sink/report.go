package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/examples/internal/demo"
	"github.com/keyweir/keyweir/examples/internal/draw"
)

// watch returns a function that prints the sink's progress until its context ends.
func (f feed) watch(env *demo.Env, c *consumer.Consumer, db *database) func(context.Context) error {
	env.Printf("%d changes to %d accounts arrive over %s, and are written in batches.\n", f.changes, f.accounts, draw.Time(f.over))
	env.Printf("One breaks a constraint, and the database goes down for %s.\n\n", draw.Time(f.outage))
	env.Printf("   time  changes written\n")
	return func(ctx context.Context) error {
		var last tally
		var letters int64
		for start := time.Now(); ctx.Err() == nil; {
			_ = demo.Sleep(ctx, f.over/10) // the last row is cut short
			now, status := db.counts(), c.Status().Topics[0]
			var notes []string
			if n := now.rollbacks - last.rollbacks; n > 0 {
				notes = append(notes, fmt.Sprint("rollbacks: ", n))
			}
			if n := status.DeadLetters - letters; n > 0 {
				notes = append(notes, fmt.Sprint("dead letters: ", n))
			}
			if status.Unavailable {
				notes = append(notes, "unavailable")
			}
			written := now.changes - last.changes
			if ctx.Err() != nil && written == 0 {
				break
			}
			row := fmt.Sprintf("%5.1f s  %5d %-18s %s", time.Since(start).Seconds(), written,
				draw.Bar(float64(written), float64(f.changes)*0.6, 18), strings.Join(notes, ", "))
			env.Printf("%s\n", strings.TrimRight(row, " "))
			last, letters = now, status.DeadLetters
		}
		return nil
	}
}

// check compares the table and the dead letters with the feed, once the sink has stopped.
func (f feed) check(ctx context.Context, env *demo.Env, db *database, source map[AccountID]int, deadLetters keyweir.Topic[AccountID, Account]) error {
	t, same := db.counts(), maps.Equal(db.rows, source)
	env.Printf("\nWritten:       %d changes (%d deletes) in %d transactions\n", t.changes, t.deletes, t.commits)
	env.Printf("Failed calls:  %d to find the bad row, %d during the outage\n", t.rollbacks, t.refusals)
	env.Printf("Order:         %d changes repeated or out of order\n", t.stale)
	env.Printf("Table:         %d rows; equal to the source: %v\n", len(db.rows), same)

	letters, err := readAll(ctx, env, deadLetters)
	if err != nil {
		return err
	}
	for _, m := range letters {
		why, _ := m.Headers.Get("__dlq.errors.message")
		env.Printf("Dead letter:   account %d with balance %d\n               %q\n", m.Key, m.Value.Balance, why)
	}
	switch {
	case !same || t.stale > 0 || t.changes != f.changes-1:
		return errors.New("check failed: the table did not get each good change once and in order")
	case len(letters) != 1 || letters[0].Value != poison:
		return fmt.Errorf("check failed: %d dead letters, where the refused row should be the only one", len(letters))
	}
	return nil
}

// readAll returns the records of a topic with one partition.
func readAll(ctx context.Context, env *demo.Env, topic keyweir.Topic[AccountID, Account]) (all []consumer.Message[AccountID, Account], _ error) {
	ends, err := env.Admin.ListEndOffsets(ctx, topic.Name())
	if err := cmp.Or(err, ends.Error()); err != nil {
		return nil, err
	}
	c, err := consumer.New(consumer.Config{Cluster: env.Cluster, Group: env.Group("audit"), Ordering: consumer.ByPartition},
		consumer.Handle(topic, func(_ context.Context, m consumer.Message[AccountID, Account]) error {
			all = append(all, m)
			return nil
		}))
	if err != nil {
		return nil, err
	}
	stop := env.Go(ctx, c.Run)
	err = demo.Await(ctx, "the dead letters", func() bool { return c.Status().Topics[0].Finished >= ends[topic.Name()][0].Offset })
	stop()
	return all, err
}

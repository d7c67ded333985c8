package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/keyweir/keyweir/cmd/keyweir/internal/inspect"
	"github.com/keyweir/keyweir/keying"
)

const audienceWarning = "Every group that reads a destination topic will see these records, not only the group that failed. " +
	"They arrive after their keys' newer records."

type replayCommand struct {
	Topic         name        `arg:"" name:"dlq-topic" help:"Dead-letter topic."`
	Filter        filterFlags `embed:"" group:"Filters"`
	DryRun        bool        `short:"n" help:"Check and print the plan, and write nothing."`
	To            name        `placeholder:"TOPIC" help:"Send to this topic in place of each letter's origin."`
	Partitioner   routing     `placeholder:"NAME" help:"Place records by java, librdkafka or sarama, or in their origin partition with origin. Default: as the topic's writers do."`
	ProgressGroup name        `placeholder:"GROUP" help:"Group that stores the progress. Default: keyweir-replay.DLQ-TOPIC."`
	Again         bool        `help:"Forget what earlier runs have sent, and send it again."`
	AllowReorder  bool        `help:"Go ahead where a key's order cannot be kept."`
}

type routing struct {
	partitioner *keying.Partitioner
	origin      bool
}

func (r *routing) UnmarshalText(text []byte) error {
	if r.origin = squeeze(string(text)) == "origin"; r.origin {
		return nil
	}
	if r.partitioner = new(keying.Java); r.partitioner.UnmarshalText(text) != nil {
		return fmt.Errorf("unknown partitioner %q: want java, librdkafka, sarama or origin", text)
	}
	return nil
}

func (*replayCommand) Help() string {
	return `Keeps each key's order, and stops at the letters that existed at the start. A later run sends only what is left, whatever its filter. ` +
		audienceWarning + `

Examples:

  keyweir dlq replay transcoder.dlq --dry-run
  keyweir dlq replay transcoder.dlq --topic uploads --error timeout`
}

func (c *replayCommand) Validate() error { return c.Filter.check() }

func (c *replayCommand) Run(ctx context.Context, conn *inspect.Conn, out *output) error {
	plan, err := conn.PlanReplay(ctx, inspect.ReplayQuery{
		Topic: string(c.Topic), Filter: c.Filter.filter(), To: string(c.To),
		Partitioner: c.Partitioner.partitioner, KeepPartition: c.Partitioner.origin,
		ProgressGroup: string(c.ProgressGroup), Again: c.Again, AllowReorder: c.AllowReorder,
	})
	if err != nil {
		return err
	}
	if !out.json {
		c.printPlan(out, plan)
	}
	if err := out.Flush(); err != nil {
		return err
	}
	if plan.Selected > 0 {
		out.note(audienceWarning)
	}
	if !c.DryRun {
		err = plan.Run(ctx)
	}
	if plan.Forgot {
		out.note("The oldest filters no longer fit in the stored progress, so a later run may send their letters again.")
	}
	switch {
	case out.json:
		return errors.Join(err, out.printJSON(struct {
			*inspect.Replay
			DryRun   bool `json:"dry_run"`
			Complete bool `json:"complete"`
		}{plan, c.DryRun, err == nil && !c.DryRun}))
	case c.DryRun:
		out.printf("Dry run: nothing was sent.\n")
	case err != nil:
		out.printf("Stopped after %s of %s. Run the command again to go on.\n", digits(plan.Sent), digits(plan.Selected))
	default:
		out.printf("Sent %s.\n", digits(plan.Sent))
	}
	return err
}

func (c *replayCommand) printPlan(out *output, plan *inspect.Replay) {
	out.printf("Topic %s: %s to send, %s sent before, %s left out by the filter.\n",
		c.Topic, digits(plan.Selected), digits(plan.AlreadySent), digits(plan.FilteredOut))
	for _, t := range plan.Targets {
		out.printf("  %s to %s: %s.\n", digits(t.Records), t.Topic, t.Routing)
	}
	if plan.SortedKeys > 0 {
		out.printf("Keys whose letters are sorted back into their original order: %s.\n", digits(int64(plan.SortedKeys)))
	}
	if len(plan.Groups) > 1 || len(plan.Groups) == 1 && plan.Selected == 0 {
		out.printf("The letters are from the groups %.255q. A record is sent once for each chosen group that failed it; --group chooses.\n", plan.Groups)
	}
	if plan.Expired > 0 {
		out.printf("Retention deleted up to %s letters before they were replayed.\n", digits(plan.Expired))
	}
}

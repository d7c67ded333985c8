package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/keyweir/keyweir/cmd/keyweir/internal/inspect"
	"github.com/keyweir/keyweir/keying"
)

type replayCommand struct {
	Topic         name        `arg:"" name:"dlq-topic" help:"Dead-letter topic."`
	Filter        filterFlags `embed:"" group:"Filters"`
	DryRun        bool        `short:"n" help:"Check and print the plan, and write nothing."`
	To            name        `placeholder:"TOPIC" help:"Send to this topic in place of each letter's origin."`
	Partitioner   routing     `placeholder:"NAME" help:"Place records by java, librdkafka or sarama, or in their origin partition with origin. Default: as the topic's writers do."`
	ProgressGroup name        `placeholder:"GROUP" help:"Group that stores the progress. Default: keyweir-replay.DLQ-TOPIC."`
	ForGroup      name        `placeholder:"GROUP" help:"Group that should handle the records. Default: the one that failed."`
	Again         bool        `help:"Send the selected letters even if earlier runs have."`

	Override struct {
		AllowOtherGroups    bool `help:"Go ahead where groups that did not fail may handle the records too."`
		AllowCompacted      bool `help:"Write to a topic that is or may be compacted, where a record replaces its key's newer value."`
		AllowAbsentGroup    bool `help:"Send records for a group that does not read their destination yet."`
		AllowReorder        bool `help:"Go ahead where a key's order cannot be kept."`
		AllowRepeats        bool `help:"Go ahead where the stored progress may have expired, or is full."`
		AllowMissingHeaders bool `help:"Send the letters that Kafka wrote without their records' headers, if the originals are gone."`
		SkipMissing         bool `help:"Give up the letters that have only headers, and whose originals are gone."`
	} `embed:"" group:"Overriding a refusal"`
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
	return `Each record is for the group that failed it, and other keyweir groups pass over it. A replay that could harm others is refused.

Keeps each key's order, and stops at the letters that existed at the start. A later run sends only what is left, whatever its filter.

Examples:

  keyweir dlq replay transcoder.dlq --dry-run
  keyweir dlq replay transcoder.dlq --topic uploads --error timeout`
}

func (c *replayCommand) Validate() error { return c.Filter.check() }

func (c *replayCommand) Run(ctx context.Context, conn *inspect.Conn, out *output) error {
	plan, err := conn.PlanReplay(ctx, inspect.ReplayQuery{
		Topic: string(c.Topic), Filter: c.Filter.filter(), To: string(c.To),
		Partitioner: c.Partitioner.partitioner, KeepPartition: c.Partitioner.origin,
		ProgressGroup: string(c.ProgressGroup), ForGroup: string(c.ForGroup), Again: c.Again,
		AllowOtherGroups: c.Override.AllowOtherGroups, AllowCompacted: c.Override.AllowCompacted,
		AllowAbsentGroup: c.Override.AllowAbsentGroup, AllowReorder: c.Override.AllowReorder,
		AllowRepeats: c.Override.AllowRepeats, SkipMissing: c.Override.SkipMissing,
		AllowMissingHeaders: c.Override.AllowMissingHeaders,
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
	noteUndated(out, plan.Undated)
	for _, reason := range plan.Refusals {
		out.note("Refused: %s.", escape(flagNames.Replace(reason)))
	}
	if err = plan.Refused(); err == nil && !c.DryRun {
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
	case plan.Refused() != nil:
	case err != nil && c.Again:
		out.printf("Stopped after %s of %s. Run the command without --again to go on.\n", digits(plan.Sent), digits(plan.Selected))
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
		if len(t.For) > 0 {
			out.printf("    For %s. Other keyweir groups pass over the records.\n", groupList(t.For))
		}
		if len(t.Absent) > 0 {
			out.printf("    Not known to read the topic: %s.\n", groupList(t.Absent))
		}
		if len(t.AlsoHandledBy) > 0 {
			out.printf("    Cannot pass over them: %s.\n", groupList(t.AlsoHandledBy))
		}
	}
	if plan.Missing > 0 {
		out.printf("Letters with only headers, whose originals are gone: %s.\n", digits(plan.Missing))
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

func groupList(groups []string) string {
	const shown = 10
	var names []string
	for _, group := range groups[:min(len(groups), shown)] {
		names = append(names, "group "+show(group, 256))
	}
	if len(groups) > shown {
		names = append(names, fmt.Sprintf("and %d more", len(groups)-shown))
	}
	return strings.Join(names, ", ")
}

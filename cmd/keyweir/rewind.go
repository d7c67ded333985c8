package main

import (
	"context"
	"fmt"
	"time"

	"github.com/keyweir/keyweir/cmd/keyweir/internal/inspect"
)

type rewindCommand struct {
	Group     verbatim `arg:"" help:"Consumer group or share group, which must be stopped."`
	To        place    `required:"" placeholder:"TIME|OFFSET" help:"An age such as 90m, a time, an offset in one partition, or earliest."`
	Topic     name     `placeholder:"TOPIC" help:"Only this topic."`
	Partition *index   `placeholder:"N" help:"Only this partition."`
	Scan      count    `default:"100k" help:"The most records to read in a partition. Beyond them, offsets are counted."`
	DryRun    bool     `help:"Say what would happen, and change nothing."`
}

func (*rewindCommand) Help() string {
	return `The group handles every record from that place on again. A rewind never skips an unfinished record.

Examples:

  keyweir rewind transcoder --to 2h --dry-run
  keyweir rewind transcoder --to 2026-03-01T14:30:00Z
  keyweir rewind transcoder --topic uploads --partition 1 --to 966000`
}

func (c *rewindCommand) Run(ctx context.Context, conn *inspect.Conn, out *output) error {
	if c.To.at.After(time.Now()) {
		return fmt.Errorf("%w: --to is %s, which is in the future: check its time zone", errUsage, timestamp(c.To.at))
	}
	q := inspect.RewindQuery{
		Group: string(c.Group), Topic: string(c.Topic), Partition: -1, Millis: c.To.millis(), Offset: c.To.offset,
		Scan: int64(c.Scan), DryRun: c.DryRun,
	}
	if c.Partition != nil {
		q.Partition = int64(*c.Partition)
	}
	r, err := conn.Rewind(ctx, q)
	if err != nil {
		return err
	}
	if out.json {
		return out.printJSON(r)
	}
	printRewind(out, r)
	return nil
}

func printRewind(out *output, r *inspect.Rewound) {
	records := func(n int64, exact bool) string {
		if exact {
			return digits(n)
		}
		return "about " + digits(n)
	}
	rows := []string{"TOPIC\tPARTITION\tCOMMIT\tAGAIN FROM\tRECORDS"}
	var changed, cutShort, unannounced bool
	for _, p := range r.Partitions {
		rows = append(rows, fmt.Sprintf("%s\t%d\t%s\t%s\t%s", p.Topic, p.Partition, known(p.Committed), known(p.From), records(p.Records, p.Exact)))
		changed, cutShort = changed || p.From >= 0, cutShort || p.AtLogStart
		unannounced = unannounced || p.From >= 0 && !p.Announced
	}
	if !changed {
		out.printf("Group %s has finished no record from there on. Nothing was changed.\n", show(r.Group, 256))
		return
	}
	out.printf("Group %s: %s finished records to handle again.\n", show(r.Group, 256), records(r.Records, r.Exact))
	out.table(rows)
	if cutShort {
		out.printf("Some partitions go back to their earliest record. Retention may have deleted records from after that time.\n")
	}
	if r.Kind == "share" {
		out.printf("Handlers of package postgres pass over the records whose markers have not expired.\n")
	} else if unannounced {
		out.printf("Some commits are not keyweir's, so there handlers of package postgres pass over the records that have taken effect.\n")
	}
	if r.DryRun {
		out.printf("Dry run: nothing was changed.\n")
	}
}

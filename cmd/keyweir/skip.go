package main

import (
	"context"
	"fmt"

	"github.com/keyweir/keyweir/cmd/keyweir/internal/inspect"
)

type skipCommand struct {
	Group           verbatim `arg:"" help:"Consumer group, which must be stopped."`
	Topic           name     `required:"" placeholder:"TOPIC" help:"The record's topic."`
	Partition       index    `required:"" placeholder:"N" help:"The record's partition."`
	Offset          index    `required:"" placeholder:"N" help:"The record's offset, as keyweir lag shows under HELD AT."`
	DeadLetterTopic name     `aliases:"dlq" placeholder:"TOPIC" help:"Keep the record there as a dead letter. Without this, it is only marked done."`
	DryRun          bool     `help:"Say what would happen, and change nothing."`
}

func (*skipCommand) Help() string {
	return `Every other record stays as finished or unfinished as it was.

Examples:

  keyweir skip transcoder --topic uploads --partition 1 --offset 966246 --dry-run
  keyweir skip transcoder --topic uploads --partition 1 --offset 966246 --dead-letter-topic transcoder.dlq`
}

func (c *skipCommand) Run(ctx context.Context, conn *inspect.Conn, out *output) error {
	s, err := conn.Skip(ctx, inspect.SkipQuery{
		Group: string(c.Group), Topic: string(c.Topic), Partition: int64(c.Partition), Offset: int64(c.Offset),
		DeadLetterTopic: string(c.DeadLetterTopic), DryRun: c.DryRun,
	})
	if err != nil {
		return err
	}
	if out.json {
		return out.printJSON(s)
	}
	record := fmt.Sprintf("%s/%d@%d (key %s)", s.Topic, s.Partition, s.Offset, showNullable(s.Key, keyWidth))
	switch group := show(s.Group, 256); s.Outcome {
	case inspect.AlreadyDone:
		out.printf("Group %s is already through with %s. Nothing was changed.\n", group, record)
		return nil
	case inspect.DeadLettered:
		out.printf("Group %s skips %s. It goes to %s as a dead letter.\n", group, record, s.DeadLetterTopic)
	default:
		out.printf("Group %s skips %s. It is marked done without being handled, and no dead letter keeps it.\n", group, record)
	}
	if s.DryRun {
		out.printf("Dry run: nothing was changed.\n")
	}
	return nil
}

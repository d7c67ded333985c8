package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/keyweir/keyweir/cmd/keyweir/internal/inspect"
)

// noticeableLag is the lag below which skew is noise, and gets no advice.
const noticeableLag = 100

type lagCommand struct {
	Group    verbatim `arg:"" help:"Consumer group or share group."`
	Watch    bool     `short:"w" help:"Print again at every interval, until interrupted."`
	Interval period   `default:"2s" help:"Time between reports with --watch."`
	Scan     count    `default:"100k" help:"The most records to read in a partition, to count those that are done."`
	MaxLag   *count   `placeholder:"N" help:"Exit with 3 if the total lag is higher."`
}

func (*lagCommand) Help() string {
	return `HELD AT is the first unfinished record. DONE counts the finished records above it, which keyweir's commits and share groups know.

Examples:

  keyweir lag transcoder --watch
  keyweir lag transcoder --max-lag 10k --json`
}

func (c *lagCommand) Run(ctx context.Context, conn *inspect.Conn, out *output) error {
	for first := true; ; first = false {
		err := c.report(ctx, conn, out)
		switch {
		case !c.Watch || errors.Is(err, errOverLimit):
			return err
		case ctx.Err() != nil:
			return nil // An interrupt is how a watch ends.
		case err != nil && first:
			return err
		case err != nil:
			out.note("keyweir: %s; trying again", escape(flagNames.Replace(err.Error())))
		case !out.json:
			out.printf("\n")
		}
		if err := out.Flush(); err != nil {
			return err
		}
		out.quiet = true
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(time.Duration(c.Interval)):
		}
	}
}

func (c *lagCommand) report(ctx context.Context, conn *inspect.Conn, out *output) error {
	g, err := conn.Lag(ctx, string(c.Group), int64(c.Scan))
	if err != nil {
		return err
	}
	if out.json {
		err = out.printJSON(g)
	} else {
		out.printf("Group %s (%s, %s, members: %d) at %s: lag %s.\n",
			show(g.Group, 256), escape(g.Kind), escape(g.State), g.Members, timestamp(g.Time), digits(g.Lag))
		for _, t := range g.Topics {
			printTopicLag(out, t, g.Kind == "share")
		}
		if len(g.Topics) == 0 {
			out.printf("It has no commits and no assigned partitions.\n")
		}
	}
	if err == nil && c.MaxLag != nil && g.Lag > int64(*c.MaxLag) {
		return fmt.Errorf("%w: lag is %s, and --max-lag is %s", errOverLimit, digits(g.Lag), digits(int64(*c.MaxLag)))
	}
	return err
}

func printTopicLag(out *output, t inspect.TopicLag, share bool) {
	out.printf("\nTopic %s: lag %s, skew %.2f.\n", t.Topic, digits(t.Lag), t.Skew)
	rows := []string{"PARTITION\tCOMMIT\tEND\tLAG\tDONE\tHELD AT\tAGE\tKEY\tOWNER"}
	var notes []string
	var worst inspect.PartitionLag
	for _, p := range t.Partitions {
		done, held := "-", "-\t-\t-"
		if p.Done != nil {
			done = digits(*p.Done)
		}
		if p.DoneIsMinimum {
			done += "+"
		}
		if h := p.Held; h != nil {
			age := "-"
			if h.AgeSeconds != nil {
				age = (time.Duration(*h.AgeSeconds) * time.Second).String()
			}
			held = fmt.Sprintf("%d\t%s\t%s", h.Offset, age, showNullable(h.Key, keyWidth))
		}
		rows = append(rows, fmt.Sprintf("%d\t%s\t%d\t%s\t%s\t%s\t%s", p.Partition, known(p.Committed), p.End, digits(p.Lag), done, held, owners(p.Owners)))
		if p.Deleted > 0 {
			notes = append(notes, fmt.Sprintf("Partition %d: retention deleted %s offsets above the commit.", p.Partition, digits(p.Deleted)))
		}
		if p.Committed > p.End {
			notes = append(notes, fmt.Sprintf("Partition %d: the commit is beyond the end, so the log was cut short or made anew.", p.Partition))
		}
		if p.Unreadable != "" {
			notes = append(notes, fmt.Sprintf("Partition %d: no held record to show: %s", p.Partition, escape(p.Unreadable)))
		}
		if p.Lag > worst.Lag {
			worst = p
		}
	}
	switch {
	case share && worst.Lag > 0:
		notes = append(notes, "Kafka stores a share group's start offset late, so the record at HELD AT may be done already.")
	case worst.Lag < noticeableLag:
	case worst.Held != nil && worst.Done != nil && *worst.Done > worst.Lag/2:
		notes = append(notes, fmt.Sprintf("Most of partition %d is done. It waits for the record at offset %d: look for that record in the consumer's log.",
			worst.Partition, worst.Held.Offset))
	case t.Skew >= noticeableSkew:
		notes = append(notes, fmt.Sprintf("Partition %d lags most. To see whether a key causes it: keyweir keys %s", worst.Partition, t.Topic))
	}
	out.table(rows)
	for _, note := range notes {
		out.printf("%s\n", note)
	}
}

// known prints a number for which -1 means unknown.
func known(n int64) string {
	if n < 0 {
		return "-"
	}
	return strconv.FormatInt(n, 10)
}

// owners adds the end of the member's ID, since replicas often share the rest.
func owners(members []inspect.Owner) string {
	const shown, idWidth = 3, 6
	var names []string
	for _, m := range members[:min(len(members), shown)] {
		who := cmp.Or(m.Instance, m.Client+"/"+m.Member[max(len(m.Member)-idWidth, 0):])
		names = append(names, show(who+"@"+strings.TrimPrefix(m.Host, "/"), 2*keyWidth))
	}
	if len(members) > shown {
		names = append(names, fmt.Sprintf("and %d more", len(members)-shown))
	}
	return cmp.Or(strings.Join(names, ", "), "-")
}

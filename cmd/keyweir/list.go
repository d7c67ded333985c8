package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/keyweir/keyweir/cmd/keyweir/internal/inspect"
)

const (
	messageWidth = 120
	// Messages often hold IDs, so causes are counted only up to maxCauses.
	maxCauses, shownCauses = 10_000, 10
)

type filterFlags struct {
	Origin name      `name:"topic" placeholder:"TOPIC" help:"Only letters that came from this topic."`
	Group  name      `placeholder:"GROUP" help:"Only letters from this group."`
	Key    recordKey `placeholder:"KEY" help:"Only letters with this key. Quote a binary one as keyweir prints it."`
	Error  name      `placeholder:"TEXT" help:"Only letters whose error holds this text, in any letter case."`
	Since  moment    `placeholder:"TIME" help:"Only letters from this age (90m, 2d) or time on."`
	Until  moment    `placeholder:"TIME" help:"Only letters before this age or time."`
}

func (f *filterFlags) check() error {
	switch {
	case !f.Until.at.IsZero() && f.Since.millis() >= f.Until.millis():
		return errors.New("--since must be earlier than --until")
	case len(f.Error) > 256:
		return errors.New("--error must be at most 256 bytes")
	}
	return nil
}

func (f *filterFlags) filter() inspect.Filter {
	filter := inspect.Filter{
		Topic: string(f.Origin), Group: string(f.Group), Message: strings.ToLower(string(f.Error)),
		Since: f.Since.millis(), Until: f.Until.millis(),
	}
	if f.Key != nil {
		filter.Key = inspect.KeyDigest(f.Key)
	}
	return filter
}

type listCommand struct {
	Topic      name        `arg:"" name:"dlq-topic" help:"Dead-letter topic."`
	Filter     filterFlags `embed:"" group:"Filters"`
	Limit      *count      `placeholder:"N" help:"Letters to print, or 0 for all. Default: 20, or all with --json."`
	ShowKeys   bool        `help:"Print the keys."`
	ShowValues bool        `help:"Print the values."`
}

func (*listCommand) Help() string {
	return `Reads the headers of keyweir, Kafka, Kafka Connect and Spring Kafka. Letters stay in the topic after a replay.

Examples:

  keyweir dlq list transcoder.dlq --since 2h --show-keys
  keyweir dlq list transcoder.dlq --error timeout --json`
}

func (c *listCommand) Validate() error { return c.Filter.check() }

type cause struct{ topic, group, message string }

func (c *listCommand) Run(ctx context.Context, conn *inspect.Conn, out *output) error {
	limit := int64(math.MaxInt64)
	if c.Limit == nil && !out.json {
		limit = 20
	} else if c.Limit != nil && *c.Limit > 0 {
		limit = int64(*c.Limit)
	}
	var total int64
	causes := map[cause]int64{}
	rows := []string{c.header()}
	errLimit := errors.New("limit reached")
	query := inspect.ListQuery{Topic: string(c.Topic), Filter: c.Filter.filter(), Originals: c.ShowKeys || c.ShowValues}
	undated, err := conn.Letters(ctx, query, func(l *inspect.Letter) error {
		total++
		if out.json {
			if err := out.printJSON(c.document(l)); err != nil || total < limit {
				return err
			}
			return errLimit
		}
		why := cause{cut(l.Origin.Topic, 256), cut(l.Group, keyWidth), cut(l.Message, messageWidth)}
		if len(causes) < maxCauses || causes[why] > 0 {
			causes[why]++
		}
		if total > limit {
			return nil
		}
		// A table is aligned in memory, so a long one goes out in pages.
		if rows = append(rows, c.row(l)); len(rows) < 1000 {
			return nil
		}
		out.table(rows)
		rows = rows[:0]
		return out.Flush()
	})
	noteUndated(out, undated)
	switch {
	case errors.Is(err, errLimit):
		return nil
	case err != nil || out.json:
		return err
	case total == 0:
		out.printf("No dead letters in %s match.\n", c.Topic)
		return nil
	}
	out.table(rows)
	if total > limit {
		out.printf("... and %s more (--limit 0 prints all).\n", digits(total-limit))
	}
	printCauses(out, causes, total)
	return nil
}

func noteUndated(out *output, letters int64) {
	if letters > 0 {
		out.note("--since and --until left out the letters whose timestamps are no real time: %s.", digits(letters))
	}
}

func (c *listCommand) header() string {
	header := "LETTER\tTIME\tORIGIN\tGROUP\tTRIES"
	if c.ShowKeys {
		header += "\tKEY"
	}
	if header += "\tERROR"; c.ShowValues {
		header += "\tVALUE"
	}
	return header
}

func (c *listCommand) row(l *inspect.Letter) string {
	origin := "-"
	if l.Origin.Topic != "" {
		origin = fmt.Sprintf("%s/%s@%s", show(l.Origin.Topic, 256), known(int64(l.Origin.Partition)), known(l.Origin.Offset))
	}
	when, key, value := "-", showNullable(l.Key, 256), showNullable(l.Value, 1024)
	if l.Dated() {
		when = timestamp(l.Timestamp)
	}
	if l.HeadersOnly {
		key, value = "(gone)", "(gone)"
	}
	cells := []string{fmt.Sprintf("%d@%d", l.Partition, l.Offset), when, origin, prose(cut(l.Group, keyWidth)), known(l.Attempts)}
	if c.ShowKeys {
		cells = append(cells, key)
	}
	if cells = append(cells, prose(cut(l.Message, messageWidth))); c.ShowValues {
		cells = append(cells, value)
	}
	return strings.Join(cells, "\t")
}

func printCauses(out *output, causes map[cause]int64, total int64) {
	ranked := slices.SortedFunc(maps.Keys(causes), func(a, b cause) int {
		return cmp.Or(cmp.Compare(causes[b], causes[a]), cmp.Compare(a.topic, b.topic), cmp.Compare(a.group, b.group), cmp.Compare(a.message, b.message))
	})
	rows := []string{"\nLETTERS\tTOPIC\tGROUP\tERROR"}
	for _, why := range ranked[:min(len(ranked), shownCauses)] {
		rows = append(rows, fmt.Sprintf("%s\t%s\t%s\t%s", digits(causes[why]), prose(why.topic), prose(why.group), prose(why.message)))
		total -= causes[why]
	}
	if total > 0 {
		rows = append(rows, digits(total)+"\t\t\t(other causes)")
	}
	out.table(rows)
}

func cut(text string, limit int) string {
	if len(text) > limit {
		return text[:limit] + "..."
	}
	return text
}

func prose(text string) string { return cmp.Or(escape(text), "-") }

type letterDocument struct {
	Partition int32          `json:"partition"`
	Offset    int64          `json:"offset"`
	Time      *string        `json:"time"`
	Format    string         `json:"format"`
	Origin    inspect.Origin `json:"origin"`
	Group     string         `json:"group"`
	Attempts  int64          `json:"attempts"`
	Error     string         `json:"error"`
	Key       *inspect.Bytes `json:"key,omitempty"`
	Value     *inspect.Bytes `json:"value,omitempty"`
	// Gone stands in for the key and the value of a letter that has only headers, if its original is gone.
	Gone bool `json:"gone,omitempty"`
}

func (c *listCommand) document(l *inspect.Letter) letterDocument {
	d := letterDocument{
		Partition: l.Partition, Offset: l.Offset, Format: l.Format,
		Origin: l.Origin, Group: l.Group, Attempts: l.Attempts, Error: l.Message,
	}
	if l.Dated() {
		d.Time = new(l.Timestamp.UTC().Format(time.RFC3339Nano))
	}
	if l.HeadersOnly {
		d.Gone = c.ShowKeys || c.ShowValues || c.Filter.Key != nil
		return d
	}
	if c.ShowKeys {
		d.Key = new(inspect.Bytes(l.Key))
	}
	if c.ShowValues {
		d.Value = new(inspect.Bytes(l.Value))
	}
	return d
}

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/keyweir/keyweir/cmd/keyweir/internal/inspect"
	"github.com/keyweir/keyweir/keying"
)

const (
	// noticeableSkew is where advice starts.
	noticeableSkew = 1.5
	// noticeableShare is above the error of a hot key's count.
	noticeableShare = 0.0005
	// shownFields is how many discovered fields the table has.
	shownFields = 10
)

type keysCommand struct {
	Topic       name                `arg:"" help:"Topic to sample."`
	Since       moment              `placeholder:"TIME" help:"Start of the window, as an age (90m, 2d) or a time. Default: the last hour, widened until it holds 10,000 records."`
	Sample      count               `default:"200k" help:"About the most records to read."`
	Field       []string            `aliases:"fields" placeholder:"PATH" help:"JSON fields to try as the key, such as upload.id. Default: those found in the values."`
	Partitions  *count              `placeholder:"N" help:"Predict for this partition count. Default: the topic's."`
	Partitioner *keying.Partitioner `placeholder:"NAME" help:"Predict for java, librdkafka or sarama. Default: the writers' partitioner, or java."`
	Top         count               `default:"5" help:"Hot keys to show, up to 20."`
	MaxSkew     *ratio              `placeholder:"SKEW" help:"Exit with 3 if the skew is higher."`
}

func (*keysCommand) Help() string {
	return `Joins no group. Skew is the busiest partition's load divided by the mean of the others.

Examples:

  keyweir keys uploads
  keyweir keys uploads --since 15m --field upload_id --partitions 12`
}

func (c *keysCommand) Validate() error {
	switch {
	case c.Sample < 1:
		return errors.New("--sample must be at least 1")
	case c.Partitions != nil && (*c.Partitions < 1 || *c.Partitions > 100_000):
		return errors.New("--partitions must be from 1 to 100,000")
	case c.Top > 20:
		return errors.New("--top must be at most 20")
	}
	return nil
}

func (c *keysCommand) Run(ctx context.Context, conn *inspect.Conn, out *output) error {
	query := inspect.KeysQuery{Topic: string(c.Topic), Since: c.Since.at, Sample: int64(c.Sample), Fields: c.Field, Partitioner: c.Partitioner}
	if c.Partitions != nil {
		query.Partitions = int(*c.Partitions)
	}
	r, err := conn.Keys(ctx, query)
	if err != nil {
		return err
	}
	r.HotKeys = r.HotKeys[:min(len(r.HotKeys), int(c.Top))]
	if out.json {
		err = out.printJSON(c.document(r))
	} else {
		c.print(out, r)
	}
	if err == nil && c.MaxSkew != nil && r.Skew > float64(*c.MaxSkew) {
		return fmt.Errorf("%w: skew is %.2f, and --max-skew is %v", errOverLimit, r.Skew, *c.MaxSkew)
	}
	return err
}

func (c *keysCommand) print(out *output, r *inspect.KeysReport) {
	window := "in the topic"
	if !r.Since.IsZero() {
		window = "since " + timestamp(r.Since)
	}
	if r.Records == 0 {
		out.printf("Topic %s: no records %s.\n", c.Topic, window)
		return
	}
	out.printf("Topic %s: sampled %s of %s records %s. Skew %.2f.\n\n", c.Topic, digits(r.Records), digits(r.Offsets), window, r.Skew)
	if r.OddTimestamps {
		out.printf("Some timestamps are missing or far from the present, so the sample is from the whole topic and not from a stretch of time.\n\n")
	}
	rows := []string{"PARTITION\tRECORDS\tSHARE\tBYTES\t"}
	largest := slices.Max(r.Loads)
	for p, load := range r.Loads {
		rows = append(rows, fmt.Sprintf("%d\t%s\t%s\t%s\t%s", p, digits(load), percent(load, r.Records), digits(r.Bytes[p]), bar(load, largest)))
	}
	out.table(rows)
	printHotKeys(out, r)
	out.printf("\n%s\n", describeWriters(r))
	if r.Keyless > 0 {
		out.printf("%s of the records have no key.\n", percent(r.Keyless, r.Records))
	}
	if r.Records < r.Sampled*9/10 {
		out.printf("%s of the sampled offsets hold no record (compaction, transactions or retention), so loads may differ from traffic.\n",
			percent(r.Sampled-r.Records, r.Sampled))
	}
	c.printPredictions(out, r)
}

func printHotKeys(out *output, r *inspect.KeysReport) {
	if len(r.HotKeys) == 0 {
		return
	}
	if r.HotKeys[0].Share < noticeableShare {
		out.printf("\nNo key is hot: each has less than 0.1%% of the records.\n")
		return
	}
	rows := []string{"\nHOT KEY\tRECORDS\tSHARE\tPARTITION"}
	for i, label := range keyLabels(r.HotKeys) {
		k := r.HotKeys[i]
		rows = append(rows, fmt.Sprintf("%s\t%s\t%s\t%d", label, digits(k.Records), percent(k.Records, r.Records), k.Partition))
	}
	out.table(rows)
	if slices.ContainsFunc(r.HotKeys, func(k keying.HotKey) bool { return k.Payload != nil }) {
		out.printf("A key in Kafka Connect's envelope is shown as its payload.\n")
	}
}

// keyLabels shows the part of each key that differs: it leaves out Connect's
// envelope, and the start of a long key if another has the same start.
func keyLabels(keys []keying.HotKey) []string {
	texts := make([]string, len(keys))
	for i, k := range keys {
		texts[i] = cmp.Or(string(k.Payload), string(k.Key))
	}
	labels := make([]string, len(keys))
	for i, text := range texts {
		shared := 0
		for _, other := range texts {
			if other != text {
				shared = max(shared, commonPrefix(text, other))
			}
		}
		if shared < keyWidth {
			labels[i] = show(text, keyWidth)
			continue
		}
		from := shared - keyWidth/2
		for from < shared && !utf8.RuneStart(text[from]) {
			from++
		}
		labels[i] = "..." + show(text[from:], keyWidth)
	}
	return labels
}

func commonPrefix(a, b string) (n int) {
	for n < min(len(a), len(b)) && a[n] == b[n] {
		n++
	}
	return n
}

func (c *keysCommand) printPredictions(out *output, r *inspect.KeysReport) {
	out.printf("\nPredicted for %d partitions and the %v partitioner:\n", len(r.SameKey.Loads), r.Partitioner)
	rows := []string{"KEY\tSKEW\tVALUES\tFOUND IN", fmt.Sprintf("(today's key)\t%.2f\t\t", r.SameKey.Skew)}
	shown := r.Candidates
	if len(c.Field) == 0 {
		shown = shown[:min(len(shown), shownFields)]
	}
	for _, f := range shown {
		skew, distinct := fmt.Sprintf("%.2f", f.Skew), digits(int64(f.Distinct))
		if f.Records == 0 {
			skew = "-"
		}
		if f.Distinct >= 1000 {
			distinct += "+"
		}
		rows = append(rows, fmt.Sprintf("%s\t%s\t%s\t%s", show(f.Field, keyWidth), skew, distinct, percent(f.Records, r.Records)))
	}
	out.table(rows)
	switch {
	case r.JSONValues == 0:
		out.printf("No value is a JSON object, so no field could be tried.\n")
	case r.FieldsLimited || len(shown) < len(r.Candidates):
		out.printf("The values have more fields: name one with --field.\n")
	case slices.ContainsFunc(shown, func(f keying.Candidate) bool { return f.Records == 0 }):
		out.printf("A field was not found. Letter case matters; without --field, the fields are listed.\n")
	}
	if r.Skew < noticeableSkew {
		return
	}
	if len(r.HotKeys) > 0 && r.HotKeys[0].Share*float64(len(r.Loads)) > 1 {
		hot := r.HotKeys[0]
		out.printf("\nKey %s alone is %s of the traffic, and more partitions cannot split a key.\n",
			keyLabels(r.HotKeys)[0], percent(hot.Records, r.Records))
	}
	if slices.ContainsFunc(shown, func(f keying.Candidate) bool {
		return f.Records >= r.Records*9/10 && f.Records > 0 && f.Skew < noticeableSkew
	}) {
		out.printf("Of the fields with a low skew, choose the one that names what must stay in order.\n")
	}
}

func describeWriters(r *inspect.KeysReport) string {
	w := r.Writers
	var names []string
	for _, p := range w.Partitioners {
		names = append(names, p.String())
	}
	switch {
	case w.Unexplained > 0:
		return fmt.Sprintf("Partitioner: unknown. %s records are where no known one puts them: a custom partitioner, or partitions were added.", digits(w.Unexplained))
	case len(names) == 0:
		return "Partitioner: unknown, since no record has a key."
	case len(names) > 1:
		return fmt.Sprintf("Partitioner: several (%s). Writers that disagree split a key over partitions, which breaks its order.", strings.Join(names, ", "))
	case w.Ambiguous:
		return fmt.Sprintf("Partitioner: %s fits, but so does another: too few keys or partitions to tell.", names[0])
	}
	return fmt.Sprintf("Partitioner: %s.", names[0])
}

type object = map[string]any

func (c *keysCommand) document(r *inspect.KeysReport) object {
	partitions, hotKeys, fields := []object{}, []object{}, []object{}
	for p, load := range r.Loads {
		partitions = append(partitions, object{"partition": p, "records": load, "bytes": r.Bytes[p]})
	}
	for _, k := range r.HotKeys {
		hotKeys = append(hotKeys, object{
			"key": inspect.Bytes(k.Key), "key_size": k.Size, "payload": inspect.Bytes(k.Payload),
			"partition": k.Partition, "records": k.Records, "share": k.Share,
		})
	}
	for _, f := range r.Candidates {
		fields = append(fields, object{"field": f.Field, "records": f.Records, "distinct": f.Distinct, "skew": f.Skew, "loads": f.Loads})
	}
	writers := []string{}
	for _, p := range r.Writers.Partitioners {
		writers = append(writers, p.String())
	}
	var since *time.Time
	if !r.Since.IsZero() {
		since = &r.Since
	}
	return object{
		"topic": c.Topic, "since": since, "odd_timestamps": r.OddTimestamps,
		"window_offsets": r.Offsets, "records": r.Records, "keyless": r.Keyless,
		"skew": r.Skew, "partitions": partitions, "hot_keys": hotKeys,
		"writers": object{"partitioners": writers, "ambiguous": r.Writers.Ambiguous, "unexplained": r.Writers.Unexplained},
		"prediction": object{
			"partitions": len(r.SameKey.Loads), "partitioner": r.Partitioner, "fields": fields, "fields_limited": r.FieldsLimited,
			"same_key": object{"skew": r.SameKey.Skew, "loads": r.SameKey.Loads},
		},
	}
}

package referee

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir/bench/internal/trial"
)

// outputReader enters in a ledger what a read-committed reader sees of a
// contestant's outputs. An output is a copy of its record.
type outputReader struct {
	topic  *topic
	ledger *trial.Ledger
	client *kgo.Client
	done   chan struct{}
	err    error // read only after done is closed
}

// readOutputs creates a topic for the outputs, and starts to read it.
func (r *Referee) readOutputs(ctx context.Context, spec trial.Spec) (_ *outputReader, err error) {
	o := &outputReader{done: make(chan struct{})}
	empty := spec.Data
	empty.Records = 0
	if o.topic, err = r.create(ctx, empty); err != nil {
		return nil, err
	}
	if o.ledger, err = trial.OpenLedger(trial.NewLayout(filepath.Join(r.dir, o.topic.name), spec)); err != nil {
		return nil, errors.Join(err, r.delete(ctx, o.topic))
	}
	o.client, err = kgo.NewClient(kgo.SeedBrokers(r.brokers...), kgo.ConsumeTopics(o.topic.name),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0))
	if err != nil {
		return nil, errors.Join(err, o.ledger.Close(), r.delete(ctx, o.topic))
	}
	go func() {
		defer close(o.done)
		o.err = o.read(ctx)
	}()
	return o, nil
}

// read goes on until each partition has shown the empty record that catchUp writes.
func (o *outputReader) read(ctx context.Context) error {
	for ended := 0; ended < o.topic.stream.Partitions; {
		fetches := o.client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return fmt.Errorf("reading the outputs: %w", err)
		}
		for r := range fetches.RecordsAll() {
			if r.Value == nil {
				ended++
				continue
			}
			o.ledger.Finish(o.topic.stream.Decode(r.Value), 0)
		}
	}
	return nil
}

// catchUp waits until all that a stopped contestant committed has been read.
func (o *outputReader) catchUp(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	var ends []*kgo.Record
	for partition := range int32(o.topic.stream.Partitions) {
		ends = append(ends, &kgo.Record{Topic: o.topic.name, Partition: partition})
	}
	if err := o.client.ProduceSync(ctx, ends...).FirstErr(); err != nil {
		return fmt.Errorf("marking the end of the outputs: %w", err)
	}
	select {
	case <-o.done:
		return o.err
	case <-ctx.Done():
		return fmt.Errorf("reading to the end of the outputs, where a transaction may still be open: %w", ctx.Err())
	}
}

func (o *outputReader) close() error {
	o.client.Close()
	<-o.done
	return errors.Join(o.ledger.Close(), os.Remove(o.ledger.Path))
}

// noteVisibility times outputs from the end of their calls.
func (t *run) noteVisibility(ids []int) {
	called := slices.DeleteFunc(slices.Clone(ids), func(id int) bool {
		_, _, ok := t.calls.When(id)
		return !ok
	})
	if len(called) == 0 {
		return
	}
	waits, _ := t.waits(called, func(id int) time.Time {
		at, _, _ := t.calls.When(id)
		return at
	})
	t.figures[trial.VisibleP50], t.figures[trial.VisibleP99] = percentile(waits, 50), percentile(waits, 99)
}

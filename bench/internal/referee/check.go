package referee

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir/bench/internal/trial"
)

// shareReach is how far a share group can get beyond an unfinished record: the
// broker's 2,000 offsets, and as many again since it hands out whole batches.
const shareReach = 4000

func (t *run) checkOrder() error {
	if n := t.ledger.Disordered(); n > 0 {
		return fmt.Errorf("failed the check: %d times a record ran before an earlier one had finished", n)
	}
	switch n := t.ledger.Repeats(); {
	case n == 0:
	case t.job.Once:
		return fmt.Errorf("failed the check: %d outputs were seen twice", n)
	// Peers repeat records when their group forms. A handover or a restart reports its repeats as a figure.
	case t.job.Members == 1 && t.job.Protocol != trial.Share && !t.job.Restarts():
		return fmt.Errorf("failed the check: a lone member repeated %d records", n)
	}
	return nil
}

// checkNoneSkipped covers a trial that stopped before the end of its topic: each
// record that the group has moved past must have been handled.
func (t *run) checkNoneSkipped() error {
	// Ideal has no group, and lanes are known to commit ahead of their handlers.
	if t.job.Contestant == "ideal" || t.job.Contestant == "lanes" || t.allHandled() {
		return nil
	}
	passed, err := t.passedOffsets()
	if err != nil {
		return err
	}
	skipped := 0
	t.eachRecord(func(partition int32, offset int64, finished bool) {
		if !finished && offset < passed[partition] {
			skipped++
		}
	})
	if skipped > 0 {
		return fmt.Errorf("failed the check: the group moved past %d records that were never handled", skipped)
	}
	return nil
}

func (t *run) passedOffsets() ([]int64, error) {
	passed := make([]int64, t.job.Partitions)
	if t.job.Protocol == trial.Share {
		t.eachRecord(func(partition int32, offset int64, finished bool) {
			if finished {
				passed[partition] = offset - shareReach
			}
		})
		return passed, nil
	}
	committed, err := t.admin.FetchOffsets(t.ctx, t.job.Group)
	if err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return nil, fmt.Errorf("reading the committed offsets: %w", err)
	}
	for partition, offset := range committed[t.job.Topic] {
		passed[partition] = offset.At
	}
	return passed, nil
}

func (t *run) eachRecord(visit func(partition int32, offset int64, finished bool)) {
	offsets := make([]int64, t.job.Partitions)
	for id := range t.job.Records {
		partition := t.topic.stream.Partition(id)
		visit(partition, offsets[partition], t.ledger.Finished(t.topic.stream.Event(id)))
		offsets[partition]++
	}
}

// produce has the contestant send, and then checks the topic: it holds each
// confirmed record once, under its key and in that key's order.
func (t *run) produce() error {
	used, err := t.ask(trial.Send)
	if err != nil {
		return err
	}
	if _, err := t.ask(trial.Weigh); err != nil {
		return err
	}
	t.figures[trial.Rate] = float64(used.Timed) / used.Elapsed.Seconds()
	t.noteUsage(used, used.Timed)

	ctx, cancel := context.WithTimeout(t.ctx, patience)
	defer cancel()
	reader, err := kgo.NewClient(kgo.SeedBrokers(t.brokers...), kgo.ConsumeTopics(t.job.Topic))
	if err != nil {
		return err
	}
	defer reader.Close()
	homes := map[uint32]int32{}
	for read := 0; read < used.Sent; {
		fetches := reader.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return fmt.Errorf("failed the check: read back %d of %d confirmed records: %w", read, used.Sent, err)
		}
		for r := range fetches.RecordsAll() {
			e := t.job.Decode(r.Value)
			if e.Seq == 0 {
				homes[e.Chain] = r.Partition
			}
			if string(r.Key) != trial.KeyName(e.Chain) || homes[e.Chain] != r.Partition {
				return fmt.Errorf("failed the check: record %d has the wrong key or partition", e.ID)
			}
			t.ledger.Finish(e, 0)
			read++
		}
	}
	return t.checkOrder()
}

package referee

import (
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir/bench/internal/trial"
	"github.com/keyweir/keyweir/internal/dev/testkafka"
)

func TestCommitPastAnUnhandledRecordFailsTheCheck(t *testing.T) {
	cluster := testkafka.New(t)
	spec := trial.Spec{Data: trial.Data{Records: 10, Partitions: 1, Keys: 10, Spread: trial.Distinct}}
	ledger, err := trial.OpenLedger(trial.NewLayout(filepath.Join(t.TempDir(), "ledger"), spec))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = ledger.Close() })
	r := &run{
		Referee: &Referee{admin: cluster.Admin}, ctx: t.Context(), ledger: ledger, topic: &topic{stream: trial.NewStream(spec.Data)},
		job: trial.Job{Spec: spec, Topic: cluster.Topic(1), Group: newName()},
	}
	for _, id := range []int{0, 1, 3} {
		ledger.Finish(r.topic.stream.Event(id), 0)
	}
	checkAt := func(offset int64) error {
		var offsets kadm.Offsets
		offsets.AddOffset(r.job.Topic, 0, offset, -1)
		if err := cluster.Admin.CommitAllOffsets(t.Context(), r.job.Group, offsets); err != nil {
			t.Fatal(err)
		}
		return r.checkNoneSkipped()
	}
	if err := checkAt(2); err != nil {
		t.Errorf("a commit up to the unhandled record: %v", err)
	}
	if err := checkAt(4); err == nil || !strings.Contains(err.Error(), "past 1 records") {
		t.Errorf("a commit past the unhandled record: %v", err)
	}
}

func TestGapsAreSplitByWhetherThePartitionMoved(t *testing.T) {
	at := func(second int64) time.Time { return time.Unix(second, 0) }
	for name, test := range map[string]struct {
		finishes      []finish
		stayed, moved time.Duration
	}{
		"moves once":       {[]finish{{at(0), 0}, {at(12), 0}, {at(18), 1}, {at(11), 0}, {at(50), 1}}, time.Second, 6 * time.Second},
		"drains slowly":    {[]finish{{at(9), 0}, {at(11), 0}, {at(16), 0}, {at(18), 1}, {at(50), 1}}, time.Second, 5 * time.Second},
		"stalls and stays": {[]finish{{at(9), 0}, {at(11), 1}, {at(19), 1}, {at(50), 1}}, 8 * time.Second, time.Second},
		"never restarts":   {[]finish{{at(9), 0}, {at(11), 0}}, time.Second, 9 * time.Second},
	} {
		if stayed, moved := longestGaps(test.finishes, []time.Time{at(10), at(11), at(20)}); stayed != test.stayed || moved != test.moved {
			t.Errorf("%s: gaps are %v and %v, want %v and %v", name, stayed, moved, test.stayed, test.moved)
		}
	}
}

func TestRateOfCallsThatFinishInStepsIsNotOffByAStep(t *testing.T) {
	var progress trend
	for ms := range 1590 {
		progress.add(float64(ms)/1000, float64(ms/100*10_000))
	}
	if got := progress.slope(); math.Abs(got/100_000-1) > 0.01 {
		t.Errorf("the rate is %v, want 100,000 within 1%%", got)
	}
}

func TestOutputThatIsSeenTwiceFailsTheCheckButAnAbortedOneDoesNot(t *testing.T) {
	cluster := testkafka.New(t)
	spec := trial.Spec{Once: true, Members: 1, Data: trial.Data{Records: 1, Partitions: 1, Keys: 1, ValueBytes: 100}}
	for second, want := range map[kgo.TransactionEndTry]string{kgo.TryAbort: "<nil>", kgo.TryCommit: "1 outputs were seen twice"} {
		judge := &Referee{brokers: cluster.Brokers, admin: cluster.Admin, dir: t.TempDir()}
		outputs, err := judge.readOutputs(t.Context(), spec)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = outputs.close() })
		writer, err := kgo.NewClient(kgo.SeedBrokers(cluster.Brokers...), kgo.TransactionalID(newName()))
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(writer.Close)
		for _, end := range []kgo.TransactionEndTry{kgo.TryCommit, second} {
			output := &kgo.Record{Topic: outputs.topic.name, Value: spec.Encode(trial.Event{})}
			err := errors.Join(writer.BeginTransaction(), writer.ProduceSync(t.Context(), output).FirstErr(),
				writer.EndTransaction(t.Context(), end))
			if err != nil {
				t.Fatal(err)
			}
		}
		if err := outputs.catchUp(t.Context()); err != nil {
			t.Fatal(err)
		}
		r := &run{ledger: outputs.ledger, job: trial.Job{Spec: spec}}
		if err := r.checkOrder(); !strings.Contains(fmt.Sprint(err), want) || outputs.ledger.Count() != 1 {
			t.Errorf("committing the second copy (%v): got %v with %d outputs, want %s", second, err, outputs.ledger.Count(), want)
		}
	}
}

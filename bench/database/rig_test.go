package database

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/keyweir/keyweir/internal/dev/testkafka"
	"github.com/keyweir/keyweir/internal/dev/testpostgres"
)

// rig is a database and a topic for one turn of one contestant.
type rig struct {
	*testing.B
	db    *testpostgres.Database
	kafka *testkafka.Cluster
	topic string
}

// contestant does some work on a fresh rig, and returns how many records a second it did.
type contestant struct {
	name string
	rate func(*rig) float64
}

// race gives every contestant a turn in each round, in an order that rotates. It logs each
// round, and reports the medians of the rates and of their ratios to the first contestant's.
func race(b *testing.B, partitions int, contestants ...contestant) {
	testpostgres.Server(b)
	kafka := testkafka.New(b)
	rates, ratios := make([][]float64, len(contestants)), make([][]float64, len(contestants))
	for round := 0; b.Loop(); round++ {
		for turn := range contestants {
			i := (round + turn) % len(contestants)
			rates[i] = append(rates[i], contestants[i].rate(&rig{b, testpostgres.New(b), kafka, kafka.Topic(partitions)}))
		}
		line := "records/s:"
		for i, c := range contestants {
			ratios[i] = append(ratios[i], rates[i][round]/rates[0][round])
			line += fmt.Sprintf(" %s %.0f (%.2f)", c.name, rates[i][round], ratios[i][round])
		}
		b.Log(line)
	}
	for i, c := range contestants {
		b.ReportMetric(median(rates[i]), c.name+"-records/s")
		if i > 0 {
			b.ReportMetric(median(ratios[i]), c.name+"/"+contestants[0].name)
		}
	}
	b.ReportMetric(0, "ns/op")
}

func median(values []float64) float64 {
	return slices.Sorted(slices.Values(values))[len(values)/2]
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

// start runs a service until stop is called.
func (r *rig) start(run func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(r.Context())
	var running sync.WaitGroup
	running.Go(func() {
		if err := run(ctx); err != nil && ctx.Err() == nil {
			r.Error(err)
		}
	})
	return func() {
		cancel()
		running.Wait()
	}
}

// await polls at a steady pace, so that it overshoots by little.
func (r *rig) await(what string, holds func() bool) {
	r.Helper()
	for began := time.Now(); !holds(); time.Sleep(20 * time.Millisecond) {
		if r.Failed() || time.Since(began) > testkafka.Patience {
			r.Fatalf("gave up waiting for %s", what)
		}
	}
}

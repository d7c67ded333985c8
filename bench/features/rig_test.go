package features

import (
	"context"
	"fmt"
	"log/slog"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/internal/dev/testkafka"
	"github.com/keyweir/keyweir/keying"
)

type order struct {
	ID, Customer, Note string
}

type message = consumer.Message[string, order]

func orders(name string) keyweir.Topic[string, order] {
	return keyweir.NewTopic(name, keying.String[string]("order"), func(o order) string { return o.ID })
}

// rig is one turn of a feature at one size.
type rig struct {
	*testing.B
	kafka *testkafka.Cluster
	group string
	size  int
	times map[string]time.Duration
}

// tenfold gives a feature a turn at each size in each round. For everything that it
// times, it reports the medians in milliseconds, and the median of their ratio.
func tenfold(b *testing.B, usual int, feature func(*rig)) {
	kafka := testkafka.New(b)
	kafka.Logger = slog.New(slog.DiscardHandler)
	turn := func(size int) map[string]time.Duration {
		r := &rig{b, kafka, testkafka.Name("group"), size, map[string]time.Duration{}}
		runtime.GC()
		feature(r)
		return r.times
	}
	figures := map[string][]float64{}
	for b.Loop() {
		small, large := turn(usual), turn(10*usual)
		for name := range small {
			figures[name+"-ms"] = append(figures[name+"-ms"], small[name].Seconds()*1000)
			figures[name+"-10x-ms"] = append(figures[name+"-10x-ms"], large[name].Seconds()*1000)
			figures[name+"-ratio"] = append(figures[name+"-ratio"], large[name].Seconds()/small[name].Seconds())
		}
	}
	for unit, values := range figures {
		b.ReportMetric(slices.Sorted(slices.Values(values))[len(values)/2], unit)
	}
	b.ReportMetric(0, "ns/op")
}

func (r *rig) time(name string, do func()) {
	began := time.Now()
	do()
	r.times[name] = time.Since(began)
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

// load writes n orders of 60 to 360 bytes to a new topic. Each has a key of its own,
// and the customer that the function gives.
func (r *rig) load(name string, partitions, n int, customer func(i int) int) keyweir.Topic[string, order] {
	r.kafka.Create(name, partitions)
	r.Cleanup(func() { _, _ = r.kafka.Admin.DeleteTopic(context.Background(), name) })
	records := make([]*kgo.Record, n)
	for i := range records {
		key := fmt.Appendf(nil, "order-%d", i)
		records[i] = &kgo.Record{
			Topic: name, Partition: int32(i % partitions), Key: key,
			Value: fmt.Appendf(nil, `{"ID":%q,"Customer":"customer-%d","Note":%q}`, key, customer(i), strings.Repeat("x", i*7%300)),
		}
	}
	r.kafka.Produce(records...)
	return orders(name)
}

func (r *rig) topic(partitions, n int) keyweir.Topic[string, order] {
	return r.load(testkafka.Name("orders"), partitions, n, func(i int) int { return i % 100 })
}

// start runs a consumer until stop is called.
func (r *rig) start(cfg consumer.Config, handler consumer.Handler) (c *consumer.Consumer, stop func()) {
	cfg.Cluster, cfg.Group = r.kafka.Cluster, r.group
	c, err := consumer.New(cfg, handler)
	r.must(err)
	ctx, cancel := context.WithCancel(r.Context())
	var running sync.WaitGroup
	running.Go(func() {
		if err := c.Run(ctx); err != nil {
			r.Error(err)
		}
	})
	return c, func() { cancel(); running.Wait() }
}

// drain times a consumer from its start until it has handled n records and stored that.
func (r *rig) drain(cfg consumer.Config, handler consumer.Handler, handled *atomic.Int64, n int) {
	r.time("drain", func() {
		_, stop := r.start(cfg, handler)
		defer stop()
		r.await("every record", func() bool { return handled.Load() >= int64(n) })
	})
}

// await polls at a steady pace, so that it overshoots by little.
func (r *rig) await(what string, holds func() bool) {
	r.Helper()
	for began := time.Now(); !holds(); time.Sleep(2 * time.Millisecond) {
		if r.Failed() || time.Since(began) > testkafka.Patience {
			r.Fatalf("gave up waiting for %s", what)
		}
	}
}

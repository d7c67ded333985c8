package consumer

import (
	"context"
	"fmt"
	"log/slog"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/rebalance"
)

// brokerless runs a consumer's scheduler, and returns the claim on one partition.
func brokerless(t testing.TB, cfg Config, fn func(context.Context, rigMessage) error) (*Consumer, rebalance.Claim) {
	cfg.Group, cfg.Cluster.Brokers = "group", []string{"127.0.0.1:1"}
	c, err := New(cfg, Handle(rigTopic, fn))
	if err != nil {
		t.Fatal(err)
	}
	c.group = nil // which never joins, and so would let no call start
	c.sched.Start()
	owned, _ := groupWork{c, context.Background()}.Claim(rebalance.Partition{Topic: rigTopic.Name()}, 0, nil)
	t.Cleanup(func() {
		owned.(claim).Drain(context.Background())
		owned.(claim).Close()
		c.sched.Close()
	})
	return c, owned
}

func acceptAll(context.Context, rigMessage) error { return nil }

func TestSustainedLagSkewIsReportedOnceWithItsRemedy(t *testing.T) {
	lags := func(skew, hottest float64, lags ...int64) Status {
		topic := TopicStatus{Name: rigTopic.Name(), LagSkew: skew, HottestKeyShare: hottest}
		for i, lag := range lags {
			topic.Partitions = append(topic.Partitions, PartitionStatus{Index: int32(i), Lag: lag})
		}
		return Status{Topics: []TopicStatus{topic}}
	}
	skewed, even := lags(1000, 0.1, 5, 5000, 5), lags(1, 0.1, 5000, 5000)
	for name, c := range map[string]struct {
		readings []Status // taken in turn, 15 s apart
		want     string
	}{
		"one partition far behind":      {[]Status{skewed}, "partition=1 lag=5000"},
		"one partition, with a hot key": {[]Status{lags(1, 0.8, 5000)}, "hottest_key_share=0.8"},
		"an even backlog":               {[]Status{even}, ""},
		"a small lag":                   {[]Status{lags(500, 0.9, 500, 0)}, ""},
		"bursts":                        {[]Status{skewed, skewed, skewed, even}, ""},
		"no partitions":                 {[]Status{lags(1, 1)}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			var log strings.Builder
			member, _ := brokerless(t, Config{Cluster: keyweir.Cluster{Logger: slog.New(slog.NewTextHandler(&log, nil))}}, acceptAll)
			start := time.Now()
			for i := range 40 {
				member.notice(start.Add(time.Duration(i)*15*time.Second), c.readings[i%len(c.readings)])
				if want := c.want != "" && i >= 4; want != (log.Len() > 0) {
					t.Fatalf("after %d s the log is %q", i*15, &log)
				}
			}
			if text := log.String(); c.want != "" && (strings.Count(text, "\n") != 1 || !strings.Contains(text, c.want) || !strings.Contains(text, "keyweir keys")) {
				t.Errorf("the log is %q, want one line with %q and the remedy", text, c.want)
			}
		})
	}
}

func TestKeylessRecordsAreNotAHotKeyWhenUnordered(t *testing.T) {
	for ordering, hot := range map[Ordering]bool{ByKey: true, Unordered: false} {
		c, owned := brokerless(t, Config{Ordering: ordering}, acceptAll)
		for offset := range int64(100) {
			owned.Add([]*kgo.Record{{Offset: offset}})
		}
		if share := c.routes[rigTopic.Name()].status(nil).HottestKeyShare; (share >= 0.5) != hot {
			t.Errorf("with ordering %d, records with no key have a hottest share of %v", ordering, share)
		}
	}
}

// The path runs from a fetched record to the end of its call. The test is not
// parallel, because it counts the whole process's allocations.
func TestRecordPathStaysWithinItsAllocationBudget(t *testing.T) {
	meters := sdkmetric.NewMeterProvider(sdkmetric.WithReader(sdkmetric.NewManualReader()))
	unsampled := sdktrace.NewTracerProvider(sdktrace.WithSampler(sdktrace.NeverSample()))
	for name, c := range map[string]struct {
		cluster keyweir.Cluster
		headers []kgo.RecordHeader
		budget  float64
	}{
		"no SDK":                {budget: 1},                                                                     // the key's string
		"no SDK, other headers": {headers: []kgo.RecordHeader{{Key: "type", Value: []byte("order")}}, budget: 2}, // and the headers' slice
		"metrics":               {cluster: keyweir.Cluster{MeterProvider: meters}, budget: 1},
		"metrics and traces":    {cluster: keyweir.Cluster{MeterProvider: meters, TracerProvider: unsampled}, budget: 5},
	} {
		t.Run(name, func(t *testing.T) {
			const perFetch, fetches = 1000, 20
			var handled sync.WaitGroup
			_, owned := brokerless(t, Config{Cluster: c.cluster}, func(context.Context, rigMessage) error {
				handled.Done()
				return nil
			})
			records := make([]*kgo.Record, perFetch*(fetches+1))
			for i := range records {
				records[i] = &kgo.Record{Key: fmt.Append(nil, "key-", i%100), Value: []byte("v"), Headers: c.headers, Offset: int64(i)}
			}
			var before, after runtime.MemStats
			for i := range fetches + 1 {
				if i == 1 { // the first fetch starts the workers
					runtime.ReadMemStats(&before)
				}
				handled.Add(perFetch)
				owned.Add(records[i*perFetch:][:perFetch])
				handled.Wait()
			}
			runtime.ReadMemStats(&after)
			const shared = 0.3 // what a fetch, or a key's queue, costs once for many records
			if got := float64(after.Mallocs-before.Mallocs) / (perFetch * fetches); got > c.budget+shared {
				t.Errorf("%.2f allocations for each record, want %v", got, c.budget)
			} else {
				t.Logf("%.2f allocations for each record", got)
			}
		})
	}
}

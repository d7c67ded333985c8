package consumer_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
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
)

// tenanted is a topic whose keys are "tenant/number".
func tenanted(topic string) keyweir.Topic[string, []byte] {
	return keyweir.RawTopic(topic).WithTenant(func(key string, _ []byte) string { return tenantOf(key) })
}

func tenantOf(key string) string {
	tenant, _, _ := strings.Cut(key, "/")
	return tenant
}

// sendFor writes n records of a tenant to partition 0, spread over so many keys.
func (w *world) sendFor(topic, tenant string, keys, n, size int) {
	w.t.Helper()
	records, value := make([]*kgo.Record, n), make([]byte, size)
	for i := range records {
		records[i] = &kgo.Record{Topic: topic, Key: fmt.Appendf(nil, "%s/%d", tenant, i%keys), Value: value}
	}
	for batch := range slices.Chunk(records, 200) { // a fetch cannot be smaller than a batch
		w.Produce(batch...)
	}
}

func TestFloodLargerThanTheBufferDelaysNoLightTenant(t *testing.T) {
	t.Parallel()
	const flood, light, buffer = 6000, 20, 4 << 20
	eachAtOnce(t, []int{flood, 300, 3}, func(t *testing.T, keys int) {
		w := newWorld(t, cooperative, testkafka.New(t))
		topic, cfg, j := w.Topic(1), w.config(), w.journal()
		cfg.BufferBytes, cfg.Concurrency = buffer, 4
		w.sendFor(topic, "heavy", keys, flood, 2000)
		w.sendFor(topic, "light", light, light, 10)
		var lightDone, heavyFirst atomic.Int64
		m := w.start(cfg, consumer.Handle(tenanted(topic), func(_ context.Context, m message) error {
			if tenantOf(m.Key) == "light" {
				lightDone.Add(1)
			} else if lightDone.Load() < light {
				heavyFirst.Add(1)
				time.Sleep(100 * time.Millisecond) // the work, which for the whole flood would take minutes
			}
			j.note(m)
			return nil
		}))
		var most int64
		testkafka.Eventually(t, "every record", func() bool {
			most = max(most, m.Status().BufferedBytes)
			return j.count() == flood+light
		})
		j.exactlyOnce(flood + light)
		if heavyFirst.Load() > flood/4 || most > buffer {
			t.Errorf("%d heavy records came first, and the buffer held up to %d bytes", heavyFirst.Load(), most)
		}
	})
}

func TestOneTenantsOutageLeavesTheServiceReadyAndShowsInItsStatus(t *testing.T) {
	over(t, bothKinds, func(t *testing.T, w *world) {
		topic, j := w.Topic(1), w.journal()
		var mended atomic.Bool
		m := w.start(w.config(), consumer.Handle(tenanted(topic), func(_ context.Context, m message) error {
			if tenantOf(m.Key) == "down" && !mended.Load() {
				return consumer.Unavailable(errors.New("its endpoint is down"))
			}
			j.note(m)
			return nil
		}))
		w.sendFor(topic, "down", 20, 20, 1)
		testkafka.Eventually(t, "the tenant to be unavailable", func() bool {
			tenants := m.Status().Topics[0].Tenants
			return len(tenants) == 1 && tenants[0].Name == "down" && tenants[0].Unavailable && tenants[0].Keys == 20
		})
		probe := httptest.NewRecorder()
		if m.Readiness().ServeHTTP(probe, nil); probe.Code != http.StatusOK {
			t.Errorf("readiness is %d %s", probe.Code, probe.Body)
		}
		w.sendFor(topic, "up", 30, 30, 1)
		j.await(30)
		mended.Store(true)
		j.exactlyOnce(50)
	})
}

func TestStatusNamesTheTenBusiestTenantsUntilTheyAreDone(t *testing.T) {
	t.Parallel()
	w := newWorld(t, cooperative, testkafka.New(t))
	topic, gate := w.Topic(1), make(chan struct{})
	var want []consumer.TenantStatus
	for keys := 12; keys > 0; keys-- {
		want = append(want, consumer.TenantStatus{Name: fmt.Sprint("with-", keys), Keys: keys, Running: 1})
		w.sendFor(topic, want[len(want)-1].Name, keys, 2*keys, 1)
	}
	m := w.start(w.config(), consumer.Handle(tenanted(topic), func(ctx context.Context, _ message) error { return wait(ctx, gate) }).
		WithTenantLimits(consumer.TenantLimits{Concurrency: 1}))
	testkafka.Eventually(t, "the busiest tenants", func() bool { return fmt.Sprint(m.Status().Topics[0].Tenants) == fmt.Sprint(want[:10]) })
	close(gate)
	testkafka.Eventually(t, "nothing to be left", func() bool {
		s := m.Status()
		return len(s.Topics[0].Tenants) == 0 && s.BufferedBytes == 0
	})
}

func TestTenantsLimitsHoldInAShareGroupAndLeaveWorkersToOthers(t *testing.T) {
	t.Parallel()
	w := newWorld(t, shared, testkafka.New(t))
	topic, j, gate := w.Topic(1), w.journal(), make(chan struct{})
	var running atomic.Int32
	w.sendFor(topic, "heavy", 1500, 1500, 1)
	w.sendFor(topic, "light", 5, 5, 1)
	w.start(w.config(), consumer.Handle(tenanted(topic), func(ctx context.Context, m message) error {
		if tenantOf(m.Key) == "heavy" {
			defer running.Add(-1)
			if running.Add(1) > 2 {
				t.Error("the tenant has more than two calls")
			}
			if err := wait(ctx, gate); err != nil {
				return err
			}
		}
		j.note(m)
		return nil
	}).WithTenantLimits(consumer.TenantLimits{Concurrency: 2}))
	j.await(5)
	close(gate)
	j.exactlyOnce(1505)
}

func TestHundredThousandDeferredRecordsSurviveAHandover(t *testing.T) {
	t.Parallel()
	deferred := 100_000
	if testing.Short() {
		deferred = 10_000
	}
	eachAtOnce(t, []string{"one by one", "in batches"}, func(t *testing.T, how string) {
		w := newWorld(t, cooperative, testkafka.New(t))
		topic, n := w.Topic(1), deferred+deferred/10
		w.load(topic, 1, n, n)
		var mu sync.Mutex
		times := make([]int, n)
		handler := func(due bool) consumer.Handler {
			one := func(_ context.Context, m message) error {
				if m.Offset%11 != 10 && !due {
					return consumer.Defer(time.Hour)
				}
				mu.Lock()
				defer mu.Unlock()
				times[m.Offset] += m.Attempt
				return nil
			}
			if how == "one by one" {
				return raw(topic, one)
			}
			return consumer.HandleBatch(keyweir.RawTopic(topic), consumer.Batch{MaxRecords: 500}, func(ctx context.Context, batch []message) error {
				results := consumer.BatchErrors{}
				for i, m := range batch {
					results[i] = one(ctx, m)
				}
				return results
			})
		}
		first := w.start(w.config(), handler(false))
		testkafka.Eventually(t, "the records that are due", func() bool {
			time.Sleep(50 * time.Millisecond) // Status looks at every waiting key
			s := first.Status().Topics[0]
			return s.Finished == int64(n-deferred) && s.Partitions[0].WaitingKeys == deferred
		})
		first.stop()
		second := w.start(w.config(), handler(true))
		w.awaitCommit(topic, 0, int64(n))
		second.stop()
		for offset, got := range times {
			if got != 1 {
				t.Fatalf("offset %d succeeded with attempts that add up to %d, want once at the first", offset, got)
			}
		}
		if w.Log.Count("offset=") > 0 {
			t.Error("a record was logged")
		}
	})
}

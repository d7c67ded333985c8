package features

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/internal/dev/testkafka"
	"github.com/keyweir/keyweir/statuspage"
	"github.com/keyweir/keyweir/table"
)

func counting(handled *atomic.Int64) func(context.Context, message) error {
	return func(context.Context, message) error {
		handled.Add(1)
		return nil
	}
}

// BenchmarkTenants has one tenant with half of the records, and a tenant for every five others.
func BenchmarkTenants(b *testing.B) {
	tenfold(b, 50_000, func(r *rig) {
		var handled atomic.Int64
		topic := r.load(testkafka.Name("orders"), 12, r.size, func(i int) int { return i % 2 * (i / 10) }).
			WithTenant(func(_ string, o order) string { return o.Customer })
		handler := consumer.Handle(topic, counting(&handled)).WithTenantLimits(consumer.TenantLimits{Concurrency: 8})
		r.drain(consumer.Config{}, handler, &handled, r.size)
	})
}

// BenchmarkDefer defers every record once, for 100 to 500 ms.
func BenchmarkDefer(b *testing.B) {
	tenfold(b, 15_000, func(r *rig) {
		var handled atomic.Int64
		var seen sync.Map
		r.drain(consumer.Config{}, consumer.Handle(r.topic(12, r.size), func(_ context.Context, m message) error {
			if _, again := seen.LoadOrStore(m.Key, true); !again {
				return consumer.Defer(time.Duration(100+m.Offset%400) * time.Millisecond)
			}
			handled.Add(1)
			return nil
		}), &handled, r.size)
	})
}

// BenchmarkEmit makes three outputs of each record.
func BenchmarkEmit(b *testing.B) {
	for name, cfg := range map[string]consumer.Config{"at-least-once": {}, "exactly-once": {ExactlyOnce: true}} {
		for _, batch := range []int{1, 500} {
			b.Run(fmt.Sprintf("%s/batch=%d", name, batch), func(b *testing.B) {
				tenfold(b, 20_000, func(r *rig) { emitThree(r, cfg, batch) })
			})
		}
	}
}

func emitThree(r *rig, cfg consumer.Config, batch int) {
	var handled atomic.Int64
	in, out := r.topic(12, r.size), r.topic(12, 0)
	emit := func(ctx context.Context, m message) error {
		defer handled.Add(1)
		return errors.Join(consumer.Emit(ctx, out, m.Value), consumer.Emit(ctx, out, m.Value), consumer.Emit(ctx, out, m.Value))
	}
	handler := consumer.Handle(in, emit)
	if batch > 1 {
		handler = consumer.HandleBatch(in, consumer.Batch{MaxRecords: batch}, func(ctx context.Context, batch []message) (err error) {
			for _, m := range batch {
				err = errors.Join(err, emit(consumer.For(ctx, m), m))
			}
			return err
		})
	}
	r.drain(cfg, handler, &handled, r.size)
	if written := r.kafka.Count(out.Name()); written < 3*r.size {
		r.Fatalf("%d outputs of %d records", written, r.size)
	}
}

// BenchmarkPattern reads so many topics, each with 500 records.
func BenchmarkPattern(b *testing.B) {
	tenfold(b, 20, func(r *rig) {
		var handled atomic.Int64
		prefix := testkafka.Name("tenant")
		for i := range r.size {
			r.load(fmt.Sprint(prefix, "-", i), 1, 500, func(int) int { return i })
		}
		handler := consumer.Handle(orders(prefix), counting(&handled)).Matching(regexp.MustCompile("^" + prefix))
		r.drain(consumer.Config{}, handler, &handled, 500*r.size)
	})
}

func BenchmarkTable(b *testing.B) {
	tenfold(b, 50_000, func(r *rig) {
		topic := r.topic(12, r.size)
		var all *table.Table[string, order]
		var err error
		r.time("open", func() { all, err = table.Open(r.Context(), r.kafka.Cluster, topic) })
		r.must(err)
		defer all.Close()
		if n := len(maps.Collect(all.All())); n != r.size {
			r.Fatalf("the table has %d of %d keys", n, r.size)
		}
	})
}

// BenchmarkIncident times what an operator uses while so many keys wait, with a partition for each 500.
func BenchmarkIncident(b *testing.B) {
	program := filepath.Join(b.TempDir(), "keyweir")
	if out, err := exec.CommandContext(b.Context(), "go", "build", "-C", "../..", "-o", program, "./cmd/keyweir").CombinedOutput(); err != nil {
		b.Fatalf("%v: %s", err, out)
	}
	tenfold(b, 10_000, func(r *rig) {
		var failed atomic.Int64
		topic := r.topic(r.size/500, 2*r.size)
		c, stop := r.start(consumer.Config{}, consumer.Handle(topic, func(_ context.Context, m message) error {
			if m.Offset%2 == 1 {
				return nil
			}
			failed.Add(1)
			return consumer.RetryAfter(time.Hour, fmt.Errorf("the gateway refuses %s", m.Value.Customer))
		}))
		r.await("every key's failure", func() bool { return failed.Load() >= int64(r.size) })
		r.time("waiting", func() {
			if n := len(c.Waiting(100)); n != 100 {
				r.Errorf("%d records are listed", n)
			}
		})
		r.time("page", func() {
			page := httptest.NewRecorder()
			statuspage.New(c, statuspage.Options{ShowKeysAndErrors: true}).
				ServeHTTP(page, httptest.NewRequestWithContext(r.Context(), http.MethodGet, "/", nil))
			if !strings.Contains(page.Body.String(), "the gateway refuses") {
				r.Errorf("the page lacks the error: status %d", page.Code)
			}
		})
		r.time("stop", stop)
		for _, args := range [][]string{
			{"lag", r.group},
			{"skip", r.group, "--topic", topic.Name(), "--partition", "0", "--offset", "0"},
			{"rewind", r.group, "--to", "1h"},
		} {
			r.time(args[0], func() {
				command := exec.CommandContext(r.Context(), program, append(args, "--brokers", strings.Join(r.kafka.Brokers, ","))...)
				if out, err := command.CombinedOutput(); err != nil {
					r.Fatalf("%v: %v: %s", args, err, out)
				}
			})
		}
	})
}

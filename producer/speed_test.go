package producer

import (
	"context"
	"fmt"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/internal/dev/testkafka"
)

// The count includes the embedded broker's, which a large batch spreads thin.
func TestAsyncSendAllocatesOnlyKeyValueAndDelivery(t *testing.T) {
	f := setUp(t, testkafka.Fake(t), withOptions(kgo.ProducerLinger(20e6)))
	const records = 5000
	perRecord := testing.AllocsPerRun(3, func() {
		for range records {
			f.SendAsync(f.ctx, "key:value")
		}
		succeeds(t, f.client.Flush(f.ctx))
	}) / records
	if perRecord > 3.5 {
		t.Errorf("%.2f allocations a record, want 3", perRecord)
	}
}

func TestDeliveryFitsFourCacheLines(t *testing.T) {
	if size := reflect.TypeFor[Delivery]().Size(); size > 256 {
		t.Errorf("a Delivery has %d bytes", size)
	}
}

func TestSendAllocatesLittleMoreThanFranzGo(t *testing.T) {
	f := setUp(t, testkafka.Fake(t), Config{})
	bare := testing.AllocsPerRun(200, func() {
		f.kafka.Produce(&kgo.Record{Topic: f.name, Key: []byte("key"), Value: []byte("key:value")})
	})
	ours := testing.AllocsPerRun(200, func() { f.send("key:value") })
	if ours > bare+5 {
		t.Errorf("%.0f allocations a send, and franz-go alone has %.0f", ours, bare)
	}
}

type payload struct {
	ID   string `json:"id"`
	Body string `json:"body"`
}

// contender sends a value, and flushes what it has sent asynchronously.
type contender struct {
	send  func(v payload, wait bool) error
	flush func(context.Context) error
}

func keyweirContender(b *testing.B, kafka *testkafka.Cluster, topic keyweir.Topic[string, payload]) contender {
	c, ctx := newClient(b, Config{Cluster: kafka.Cluster}), b.Context()
	s := For(c, topic)
	return contender{flush: c.Flush, send: func(v payload, wait bool) error {
		if wait {
			return s.Send(ctx, v)
		}
		s.SendAsync(ctx, v)
		return nil
	}}
}

func bareContender(b *testing.B, kafka *testkafka.Cluster, topic keyweir.Topic[string, payload]) contender {
	c, err := kgo.NewClient(kgo.SeedBrokers(kafka.Brokers...), kgo.MaxBufferedBytes(32<<20))
	succeeds(b, err)
	b.Cleanup(c.Close)
	ctx := b.Context()
	check := func(_ *kgo.Record, err error) {
		if err != nil {
			b.Error(err)
		}
	}
	return contender{flush: c.Flush, send: func(v payload, wait bool) error {
		value, _, err := topic.Codec().Encode(ctx, v, nil)
		r := &kgo.Record{Topic: topic.Name(), Key: []byte(v.ID), Value: value}
		if wait {
			return c.ProduceSync(ctx, r).FirstErr()
		}
		c.Produce(ctx, r, check)
		return err
	}}
}

func BenchmarkProduce(b *testing.B) {
	for _, size := range []int{100, 10_000} {
		values := make([]payload, 10_000)
		body := strings.Repeat("x", size-len(`{"id":"00000","body":""}`))
		for i := range values {
			values[i] = payload{fmt.Sprintf("%05d", i), body}
		}
		for _, senders := range []int{1, 64} {
			name := fmt.Sprintf("%dB/%s/", size, map[int]string{1: "async", 64: "sync64"}[senders])
			b.Run(name+"franz-go", func(b *testing.B) { measure(b, bareContender, values, senders) })
			b.Run(name+"keyweir", func(b *testing.B) { measure(b, keyweirContender, values, senders) })
		}
	}
}

func measure(b *testing.B, start func(*testing.B, *testkafka.Cluster, keyweir.Topic[string, payload]) contender, values []payload, senders int) {
	kafka := testkafka.New(b)
	c := start(b, kafka, keyweir.NewTopic(kafka.Topic(6), entity, func(p payload) string { return p.ID }))
	succeeds(b, c.send(values[0], true))
	b.ReportAllocs()
	b.ResetTimer()
	var (
		sending sync.WaitGroup
		next    atomic.Int64
	)
	for range senders {
		sending.Go(func() {
			for i := int(next.Add(1)); i <= b.N; i = int(next.Add(1)) {
				if err := c.send(values[i%len(values)], senders > 1); err != nil {
					b.Error(err)
					return
				}
			}
		})
	}
	sending.Wait()
	succeeds(b, c.flush(b.Context()))
	b.StopTimer()
}

package producer

import (
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/keyweir/keyweir/internal/dev/testkafka"
	"github.com/keyweir/keyweir/keying"
)

// observed is a fixture with the SDK installed.
type observed struct {
	*fixture
	spans  *tracetest.SpanRecorder
	reader *sdkmetric.ManualReader
}

func observe(t *testing.T, kafka *testkafka.Cluster, cfg Config) observed {
	o := observed{spans: tracetest.NewSpanRecorder(), reader: sdkmetric.NewManualReader()}
	kafka.TracerProvider = sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(o.spans))
	kafka.MeterProvider = sdkmetric.NewMeterProvider(sdkmetric.WithReader(o.reader))
	o.fixture = setUp(t, kafka, cfg)
	return o
}

// ended waits for n spans, since a span ends just after its sender is told.
func (o observed) ended(n int) []sdktrace.ReadOnlySpan {
	testkafka.Eventually(o.t, fmt.Sprint(n, " spans"), func() bool { return len(o.spans.Ended()) == n })
	return o.spans.Ended()
}

// wantSends checks both metrics by error.type, and returns them as text.
func (o observed) wantSends(sent, timed map[string]int64) string {
	o.t.Helper()
	var all metricdata.ResourceMetrics
	succeeds(o.t, o.reader.Collect(o.ctx, &all))
	got := map[string]map[string]int64{"messaging.client.sent.messages": {}, "messaging.client.operation.duration": {}}
	count := func(name string, attributes attribute.Set, n int64) {
		failure, _ := attributes.Value("error.type")
		if topic, _ := attributes.Value("messaging.destination.name"); topic.AsString() == o.name {
			got[name][failure.AsString()] += n
		}
	}
	for _, m := range all.ScopeMetrics[0].Metrics {
		switch data := m.Data.(type) {
		case metricdata.Sum[int64]:
			for _, p := range data.DataPoints {
				count(m.Name, p.Attributes, p.Value)
			}
		case metricdata.Histogram[float64]:
			for _, p := range data.DataPoints {
				if count(m.Name, p.Attributes, int64(p.Count)); p.Sum <= 0 || p.Sum > testkafka.Patience.Seconds() {
					o.t.Errorf("%d sends took %v s", p.Count, p.Sum)
				}
			}
		}
	}
	for name, want := range map[string]map[string]int64{"messaging.client.sent.messages": sent, "messaging.client.operation.duration": timed} {
		if counts := got[name]; !maps.Equal(counts, want) {
			o.t.Errorf("%s counts %v, want %v", name, counts, want)
		}
	}
	return fmt.Sprint(all)
}

func attributesOf(span sdktrace.ReadOnlySpan) map[string]string {
	got := map[string]string{}
	for _, a := range span.Attributes() {
		got[string(a.Key)] = fmt.Sprint(a.Value.AsInterface())
	}
	return got
}

func TestSendHasASpanWhoseContextIsTheRecordsOnlyTraceparent(t *testing.T) {
	t.Parallel()
	o := observe(t, testkafka.New(t), Config{})
	ctx, request := o.kafka.TracerProvider.Tracer("test").Start(o.ctx, "request")
	succeeds(t, o.Send(ctx, "a:1", WithHeader("traceparent", []byte("forwarded"))))
	succeeds(t, o.SendAsync(ctx, "a:2").Wait(ctx))
	succeeds(t, o.SendMany(ctx, []string{"a:3", "a:4"}))
	succeeds(t, o.Delete(ctx, "a"))

	records := o.kafka.Read(o.name, 5)
	for i, span := range o.ended(5) {
		want := map[string]string{
			"messaging.system.name": "kafka", "messaging.operation.name": "send", "messaging.operation.type": "send",
			"messaging.destination.name": o.name, "messaging.destination.partition.id": "0", "kafka.offset": fmt.Sprint(i),
		}
		got := attributesOf(span)
		for name, value := range want {
			if got[name] != value {
				t.Errorf("span %d has %s = %q, want %q, in %v", i, name, got[name], value, got)
			}
		}
		if span.Name() != "send "+o.name || span.SpanKind() != trace.SpanKindProducer || !span.Parent().Equal(request.SpanContext()) || span.Status().Code != codes.Unset {
			t.Errorf("span %d is %+v", i, tracetest.SpanStubFromReadOnlySpan(span))
		}
		parent := fmt.Sprintf("00-%s-%s-", span.SpanContext().TraceID(), span.SpanContext().SpanID())
		if h := records[i].Headers; len(h) != 1 || h[0].Key != "traceparent" || !strings.HasPrefix(string(h[0].Value), parent) {
			t.Errorf("record %d has the headers %q, want one traceparent %s", i, h, parent)
		}
	}
	o.wantSends(map[string]int64{"": 5}, map[string]int64{"": 5})
}

func TestFailedSendsAreReportedByOutcomeWithoutKeysOrValues(t *testing.T) {
	t.Parallel()
	o := observe(t, testkafka.Fake(t), Config{})
	o.send("secret-1:secret")
	fails(t, o.SendAsync(o.ctx, "secret-2:bad").Wait(o.ctx), ErrNotWritten)
	o.rejectNext(kerr.InvalidRecord)
	fails(t, o.SendAsync(o.ctx, "secret-3:secret").Wait(o.ctx), ErrNotWritten)
	arrived, _ := o.stall()
	last := o.SendAsync(o.ctx, "secret-4:secret")
	<-arrived
	testkafka.Eventually(t, "the write to be noted", func() bool { return o.client.requests.lastWrite.Load() > int64(last.began) })
	o.client.expire(time.Now().Add(time.Hour))

	spans, failures := o.ended(4), map[string]int64{}
	for _, span := range spans {
		failure := attributesOf(span)["error.type"]
		if failures[failure]++; (failure != "") != (span.Status().Code == codes.Error) {
			t.Errorf("a span with error.type %q has the status %v", failure, span.Status())
		}
	}
	want := map[string]int64{"": 1, "not_written": 2, "unknown": 1}
	if !maps.Equal(failures, want) {
		t.Errorf("the spans' failures are %v, want %v", failures, want)
	}
	o.kafka.Log.Wait("asynchronous send failed")
	metrics := o.wantSends(map[string]int64{"": 1, "not_written": 1, "unknown": 1}, want) // The codec's failure was never sent.
	if all := fmt.Sprint(metrics, tracetest.SpanStubsFromReadOnlySpans(spans), o.kafka.Log); strings.Contains(all, "secret") {
		t.Errorf("a key or value is in %s", all)
	}
}

func TestRecordThatReachedNoBrokerIsNotCountedAsSent(t *testing.T) {
	t.Parallel()
	o := observe(t, testkafka.Fake(t), Config{})
	o.kafka.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.InitProducerID}, Err: kerr.ClusterAuthorizationFailed})
	fails(t, o.Send(o.ctx, "a:1"), ErrNotWritten)
	fails(t, o.Send(cancelled(), "a:2"), ErrNotWritten)
	o.send("a:3")
	o.ended(3)
	o.wantSends(map[string]int64{"": 1}, map[string]int64{"": 1, "not_written": 2})
}

// OTLP refuses a whole batch of spans for one string that is not UTF-8.
func TestIllegalTopicNameStillExports(t *testing.T) {
	t.Parallel()
	o := observe(t, testkafka.Fake(t), Config{})
	fails(t, For(o.client, textTopic("caf\xe9")).Send(o.ctx, "a:1"), ErrNotWritten)
	if span := o.ended(1)[0]; !utf8.ValidString(fmt.Sprint(span.Name(), attributesOf(span))) {
		t.Errorf("the span is %q with %q", span.Name(), attributesOf(span))
	}
}

func TestTraceContextIsSentWithNoSDK(t *testing.T) {
	t.Parallel()
	f := setUp(t, testkafka.New(t), Config{})
	f.send("a:1")
	incoming := trace.NewSpanContext(trace.SpanContextConfig{TraceID: trace.TraceID{1}, SpanID: trace.SpanID{2}})
	succeeds(t, f.Send(trace.ContextWithSpanContext(f.ctx, incoming), "a:2"))
	records := f.kafka.Read(f.name, 2)
	if plain, traced := records[0].Headers, records[1].Headers; len(plain) != 0 || len(traced) != 1 || !strings.Contains(string(traced[0].Value), incoming.TraceID().String()) {
		t.Errorf("the headers are %q and %q", plain, traced)
	}
}

func TestSustainedSkewIsReportedOnceWithItsRemedy(t *testing.T) {
	t.Parallel()
	kafka := testkafka.New(t)
	c := newClient(t, Config{Cluster: kafka.Cluster})
	// The test takes the watchdog's place, on a client that shares its records' counts and nothing else.
	watchdog := &Client{log: c.log}
	const partitions, round = 4, 1200
	hot, even := kafka.Topic(partitions), kafka.Topic(partitions)
	now := time.Now()
	for step := range 6 {
		for _, name := range []string{hot, even} {
			values := make([]string, round)
			for i := range values {
				if values[i] = fmt.Sprint(i, ":v"); name == hot && i%3 > 0 {
					values[i] = "secret:v"
				}
			}
			sender := For(c, textTopic(name))
			succeeds(t, sender.SendMany(testkafka.Context(t), values))
			stored, _ := watchdog.topics.LoadOrStore(name, watchdog.newTopicState(name, keying.Java))
			copyLoads(c, sender.state, stored.(*topicState))
		}
		watchdog.noticeSkew(now.Add(time.Duration(step) * 30 * time.Second))
		if got, want := kafka.Log.Count("far more"), min(step/2, 1); got != want {
			t.Fatalf("%d warnings after %d s, want %d", got, step*30, want)
		}
	}
	partition := fmt.Sprint("partition=", keying.Java.Partition([]byte("secret"), partitions))
	if kafka.Log.Count("keyweir keys", hot, partition) != 1 || kafka.Log.Count("secret") > 0 {
		t.Error("the warning should have the remedy, the topic and the partition, and not the key")
	}
}

func copyLoads(c *Client, from, to *topicState) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for i, p := range from.partitions {
		if i == len(to.partitions) {
			to.partitions = append(to.partitions, new(partitionState))
		}
		to.partitions[i].placed = p.placed
	}
}

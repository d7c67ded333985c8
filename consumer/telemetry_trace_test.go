package consumer_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.opentelemetry.io/otel/codes"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/internal/dev/testkafka"
	"github.com/keyweir/keyweir/keying"
	"github.com/keyweir/keyweir/producer"
)

type otelEvent struct {
	ID string
	N  int32
}

func otelTopic(name string) keyweir.Topic[string, otelEvent] {
	return keyweir.NewTopic(name, keying.String[string]("event"), func(e otelEvent) string { return e.ID })
}

func TestTraceRunsFromTheSenderIntoTheHandler(t *testing.T) {
	over(t, bothKinds, func(t *testing.T, w *world) {
		cfg, o := w.otelConfig()
		name, ctx := w.Topic(1), testkafka.Context(t)
		sender, err := producer.New(producer.Config{Cluster: cfg.Cluster})
		if err != nil {
			t.Fatal(err)
		}
		if err := errors.Join(producer.For(sender, otelTopic(name)).Send(ctx, otelEvent{ID: "a"}), sender.Close(ctx)); err != nil {
			t.Fatal(err)
		}
		seen := make(chan trace.SpanContext, 1)
		w.start(cfg, consumer.Handle(otelTopic(name), func(ctx context.Context, _ consumer.Message[string, otelEvent]) error {
			seen <- trace.SpanContextFromContext(ctx)
			return nil
		}))

		send, process := o.ended("send "+name, 1)[0], o.ended("process "+name, 1)[0]
		if !process.Parent().Equal(send.SpanContext().WithRemote(true)) || !await(t, "the call", seen).Equal(process.SpanContext()) {
			t.Error("the handler's span is not the child of the sender's")
		}
		if process.SpanKind() != trace.SpanKindConsumer || process.Status().Code != codes.Unset {
			t.Errorf("the span is of kind %v with status %v", process.SpanKind(), process.Status())
		}
		common := []string{"messaging.system.name=kafka", "messaging.operation.name=process", "messaging.destination.name=" + name, "messaging.consumer.group.name=" + w.group}
		o.wantAttributes(process, common...)
		o.wantAttributes(process, "messaging.operation.type=process", "messaging.destination.partition.id=0", "kafka.offset=0", "keyweir.attempt=1")
		o.reaches("messaging.process.duration", 1, common...)
		o.reaches("messaging.client.consumed.messages", 1, common...)
	})
}

func TestTraceContextReachesTheHandlerWithNoSDK(t *testing.T) {
	over(t, bothKinds, func(t *testing.T, w *world) {
		topic, seen := w.Topic(1), make(chan trace.SpanContext, 1)
		record, origin := otelRecord(topic, 0, trace.FlagsSampled)
		w.Produce(record)
		w.start(w.config(), raw(topic, func(ctx context.Context, _ message) error {
			seen <- trace.SpanContextFromContext(ctx)
			return nil
		}))
		if got := await(t, "the call", seen); !got.Equal(origin) {
			t.Errorf("the handler is in trace %v", got.TraceID())
		}
	})
}

func TestSpanAroundRunAdoptsNoRecord(t *testing.T) {
	over(t, bothKinds, func(t *testing.T, w *world) {
		cfg, o := w.otelConfig()
		topic := w.Topic(1)
		w.send(topic, 0, "untraced")
		ctx, stop := context.WithCancel(testkafka.Context(t))
		defer stop()
		ctx, _ = cfg.Cluster.TracerProvider.Tracer("test").Start(ctx, "main")
		c, err := consumer.New(cfg, raw(topic, func(context.Context, message) error { stop(); return nil }))
		if err != nil {
			t.Fatal(err)
		}
		if err := c.Run(ctx); err != nil || o.ended("process "+topic, 1)[0].Parent().IsValid() {
			t.Errorf("the record's span has a parent, or Run failed: %v", err)
		}
	})
}

func TestEveryAttemptAndTheDeadLetterStayWithTheRecordsTrace(t *testing.T) {
	over(t, bothKinds, func(t *testing.T, w *world) {
		cfg, o := w.otelConfig()
		single, batched, letters := w.Topic(1), w.Topic(1), w.Topic(1)
		cfg.DeadLetter, cfg.Retry.MaxAttempts = consumer.DeadLetter{Topic: letters}, 3
		one, oneOrigin := otelRecord(single, 1, trace.FlagsSampled)
		many, manyOrigin := otelRecord(batched, 2, trace.FlagsSampled)
		w.Produce(one, many)
		refused := errors.New("refused")
		w.start(cfg, raw(single, func(context.Context, message) error { return refused }),
			consumer.HandleBatch(keyweir.RawTopic(batched), consumer.Batch{}, func(context.Context, []message) error { return consumer.BatchErrors{0: refused} }))

		var parents []string
		for _, letter := range w.Read(letters, 2) {
			for _, h := range letter.Headers {
				if h.Key == "traceparent" {
					parents = append(parents, string(h.Value))
				}
			}
		}
		if slices.Sort(parents); !slices.Equal(parents, []string{string(one.Headers[0].Value), string(many.Headers[0].Value)}) {
			t.Errorf("the two dead letters have the traceparents %q", parents)
		}
		for i, span := range o.ended("process "+single, 3) {
			if o.wantAttributes(span, fmt.Sprint("keyweir.attempt=", i+1), "error.type=_OTHER"); !span.Parent().Equal(oneOrigin) || span.Status().Description != "refused" {
				t.Errorf("attempt %d has the parent %v and the status %v", i+1, span.Parent().TraceID(), span.Status())
			}
		}
		for i, span := range o.ended("process "+batched, 3) {
			if o.wantAttributes(span, "error.type=partial"); !otelLinks(span, manyOrigin) || !otelLabelsOf(span.Links()[0].Attributes).has(fmt.Sprint("keyweir.attempt=", i+1)) {
				t.Errorf("batch attempt %d has the links %v", i+1, span.Links())
			}
		}
		sends := o.ended("send "+letters, 2)
		for _, span := range sends {
			o.wantAttributes(span, "keyweir.attempt=3", "messaging.operation.type=send")
		}
		if a, b := sends[0].Parent(), sends[1].Parent(); (!a.Equal(oneOrigin) || !b.Equal(manyOrigin)) && (!b.Equal(oneOrigin) || !a.Equal(manyOrigin)) {
			t.Errorf("the dead letters were sent in traces %v and %v", a.TraceID(), b.TraceID())
		}
		for _, topic := range []string{single, batched} {
			label := "messaging.destination.name=" + topic
			o.reaches("dead_letters", 1, label)
			o.reaches("retries", 2, label)
			o.reaches("messaging.process.duration", 3, label)
		}
	})
}

func TestBatchSpanLinksEachRecordAndIsTheHandlersOwn(t *testing.T) {
	over(t, bothKinds, func(t *testing.T, w *world) {
		cfg, o := w.otelConfig()
		topic, seen := w.Topic(1), make(chan trace.SpanContext, 3)
		a, aOrigin := otelRecord(topic, 0, trace.FlagsSampled)
		b, bOrigin := otelRecord(topic, 1, trace.FlagsSampled)
		w.Produce(a, b, &kgo.Record{Topic: topic, Key: []byte("untraced")})
		w.start(cfg, consumer.HandleBatch(keyweir.RawTopic(topic), consumer.Batch{MaxRecords: 3, MaxWait: time.Minute}, func(ctx context.Context, _ []message) error {
			seen <- trace.SpanContextFromContext(ctx)
			return nil
		}))
		span := o.ended("process "+topic, 1)[0]
		o.wantAttributes(span, "messaging.batch.message_count=3", "messaging.consumer.group.name="+w.group)
		if !otelLinks(span, aOrigin) || !otelLinks(span, bOrigin) || len(span.Links()) != 2 || span.Parent().IsValid() || !await(t, "the call", seen).Equal(span.SpanContext()) {
			t.Errorf("the span is %+v", tracetest.SpanStubFromReadOnlySpan(span))
		}
		o.reaches("messaging.process.duration", 1)
		o.reaches("messaging.client.consumed.messages", 3)
	})
}

func TestLargeBatchLinksItsSampledRecords(t *testing.T) {
	over(t, []mode{cooperative}, func(t *testing.T, w *world) {
		cfg, o := w.otelConfig()
		topic, records := w.Topic(1), make([]*kgo.Record, 500)
		var sampled []trace.SpanContext
		for i := range records {
			if records[i], _ = otelRecord(topic, i, 0); i%100 == 99 {
				record, origin := otelRecord(topic, i, trace.FlagsSampled)
				records[i], sampled = record, append(sampled, origin)
			}
		}
		w.Produce(records...)
		w.start(cfg, consumer.HandleBatch(keyweir.RawTopic(topic), consumer.Batch{MaxWait: time.Minute}, func(context.Context, []message) error { return nil }))
		span := o.ended("process "+topic, 1)[0]
		for _, origin := range sampled {
			if !otelLinks(span, origin) {
				t.Errorf("none of %d links is to the sampled trace %v", len(span.Links()), origin.TraceID())
			}
		}
	})
}

func TestFailuresAreReportedByKindAndNeverWithAKeyOrValue(t *testing.T) {
	over(t, bothKinds, func(t *testing.T, w *world) {
		cfg, o := w.otelConfig()
		name, letters := w.Topic(1), w.Topic(1)
		cfg.DeadLetter, cfg.Retry.MaxAttempts, cfg.CallTimeout = consumer.DeadLetter{Topic: letters}, 2, 200*time.Millisecond
		values := []string{`{"N":0}`, `{"N":1}`, `{"N":2}`, `{"N":3}`, `{"N":4}`, `{"N":5}`, `{"N":4111111111111111}`, `secret`}
		for i, value := range values {
			w.Produce(&kgo.Record{Topic: name, Key: fmt.Append(nil, "secret-", i), Value: []byte(strings.Replace(value, "{", `{"ID":"secret",`, 1))})
		}
		w.Produce(&kgo.Record{Topic: name, Key: []byte("secret\xff"), Value: []byte("\xfe")})
		var back atomic.Bool
		w.start(cfg, consumer.Handle(otelTopic(name), func(ctx context.Context, m consumer.Message[string, otelEvent]) error {
			switch m.Value.N {
			case 1:
				return errors.New("not UTF-8: \xff, and cut mid-letter: x" + strings.Repeat("é€", 2000))
			case 2:
				return consumer.Permanent(errors.New("refused"))
			case 3:
				panic("not UTF-8: \xff")
			case 4:
				return wait(ctx, nil)
			case 5:
				if !back.Swap(true) {
					return consumer.Unavailable(errors.New("down"))
				}
			}
			return nil
		}))

		o.reaches("finished", 9)
		var told strings.Builder
		for _, span := range o.spans.Ended() {
			fmt.Fprintln(&told, span.Name(), otelLabelsOf(span.Attributes()), span.Status(), span.Events(), span.Links())
		}
		for _, kind := range []string{"_OTHER", "permanent", "panic", "timeout", "unavailable", "undecodable"} {
			if o.rises("messaging.process.duration", "error.type="+kind); !strings.Contains(told.String(), "error.type="+kind) {
				t.Errorf("no span has error.type %s", kind)
			}
		}
		fmt.Fprint(&told, o.collect(), w.Log)
		for line := range strings.Lines(told.String()) {
			if strings.Contains(line, "secret") || strings.Contains(line, "4111111111111111") || !utf8.ValidString(line) {
				t.Errorf("a key, a value or bytes that are not UTF-8 are in %.400q", line)
			}
		}
	})
}

func TestWrongWireKeyIsReportedOnceWithItsRemedy(t *testing.T) {
	over(t, bothKinds, func(t *testing.T, w *world) {
		cfg, o := w.otelConfig()
		right, wrong, external := w.Topic(1), w.Topic(1), w.Topic(1)
		var records []*kgo.Record
		for i := range 20 {
			for topic, key := range map[string]string{right: "id-", wrong: "user-", external: "user-"} {
				records = append(records, &kgo.Record{Topic: topic, Key: fmt.Append(nil, key, i), Value: fmt.Appendf(nil, `{"ID":"id-%d"}`, i)})
			}
		}
		w.Produce(append(records, &kgo.Record{Topic: right, Key: []byte("deleted")})...)
		accept := func(context.Context, consumer.Message[string, otelEvent]) error { return nil }
		w.start(cfg, consumer.Handle(otelTopic(right), accept), consumer.Handle(otelTopic(wrong), accept),
			consumer.Handle(keyweir.ExternalTopic[otelEvent](external, keying.String[string]("user")), accept))
		o.reaches("finished", 61)
		if w.Log.Count("key is not the ID") != 1 || w.Log.Count("key is not the ID", wrong, "make every producer key by the entity") != 1 {
			t.Error("want one warning, for the topic with the wrong keys")
		}
	})
}

// ended waits for at least n spans of a name, and returns all of them.
func (o *otelRig) ended(name string, n int) (spans []sdktrace.ReadOnlySpan) {
	o.t.Helper()
	testkafka.Eventually(o.t, fmt.Sprintf("%d spans named %q", n, name), func() bool {
		spans = slices.DeleteFunc(o.spans.Ended(), func(s sdktrace.ReadOnlySpan) bool { return s.Name() != name })
		return len(spans) >= n
	})
	return spans
}

func (o *otelRig) wantAttributes(span sdktrace.ReadOnlySpan, wanted ...string) {
	o.t.Helper()
	if got := otelLabelsOf(span.Attributes()); !got.has(wanted...) {
		o.t.Errorf("span %q has %q, want %q among them", span.Name(), got, wanted)
	}
}

// otelRecord returns a record from a trace of its own, and the span that sent it.
func otelRecord(topic string, n int, flags trace.TraceFlags) (*kgo.Record, trace.SpanContext) {
	origin := trace.NewSpanContext(trace.SpanContextConfig{
		TraceID: trace.TraceID{1, byte(n >> 8), byte(n)}, SpanID: trace.SpanID{2}, TraceFlags: flags, Remote: true,
	})
	parent := kgo.RecordHeader{Key: "traceparent", Value: fmt.Appendf(nil, "00-%s-%s-%s", origin.TraceID(), origin.SpanID(), flags)}
	return &kgo.Record{Topic: topic, Key: fmt.Append(nil, "key-", n), Value: []byte("v"), Headers: []kgo.RecordHeader{parent}}, origin
}

func otelLinks(span sdktrace.ReadOnlySpan, origin trace.SpanContext) bool {
	return slices.ContainsFunc(span.Links(), func(l sdktrace.Link) bool { return l.SpanContext.Equal(origin) })
}

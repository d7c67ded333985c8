// Package telemetry holds what producers and consumers share in reporting to
// OpenTelemetry. It uses the API only, and never records a key or a value.
package telemetry

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/propagation"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/semconv/v1.45.0/messagingconv"
	"go.opentelemetry.io/otel/trace"

	"github.com/keyweir/keyweir"
)

const scope = "github.com/keyweir/keyweir"

// Seconds are the histogram buckets that the messaging conventions advise, and
// more for calls and rebalances of minutes.
var Seconds = metric.WithExplicitBucketBoundaries(0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10, 30, 60, 300)

// Meter returns the cluster's meter.
func Meter(c keyweir.Cluster) metric.Meter {
	provider := c.MeterProvider
	if provider == nil {
		provider = otel.GetMeterProvider()
	}
	return provider.Meter(scope, metric.WithSchemaURL(semconv.SchemaURL))
}

// Tracer makes spans and carries their context in record headers.
type Tracer struct {
	trace.Tracer
	propagator  propagation.TextMapPropagator
	plain       bool                 // it is the default, so untraced records need not pay for a carrier
	placeholder trace.TracerProvider // the global provider, if no SDK had replaced it
}

// NewTracer returns the cluster's tracer.
func NewTracer(c keyweir.Cluster) *Tracer {
	t := &Tracer{propagator: c.Propagator}
	if t.propagator == nil {
		t.propagator = propagation.TraceContext{}
	}
	_, t.plain = t.propagator.(propagation.TraceContext)
	provider := c.TracerProvider
	if provider == nil {
		provider = otel.GetTracerProvider()
		if kind := reflect.TypeOf(provider); kind.Kind() == reflect.Pointer && kind.Elem().PkgPath() == "go.opentelemetry.io/otel/internal/global" {
			t.placeholder = provider
		}
	}
	t.Tracer = provider.Tracer(scope, trace.WithSchemaURL(semconv.SchemaURL))
	return t
}

// Enabled is false while no SDK is installed. The API has no such question, and
// its do-nothing spans cost more than the rest of a record's handling.
func (t *Tracer) Enabled() bool {
	return t.placeholder == nil || otel.GetTracerProvider() != t.placeholder
}

// Extract adds the trace context in headers to ctx.
func (t *Tracer) Extract(ctx context.Context, headers keyweir.Headers) context.Context {
	if _, traced := headers.Get("traceparent"); len(headers) == 0 || t.plain && !traced {
		return ctx
	}
	return t.propagator.Extract(ctx, &carrier{headers})
}

// Inject returns headers with ctx's trace context, in place of any earlier one.
func (t *Tracer) Inject(ctx context.Context, headers keyweir.Headers) keyweir.Headers {
	traced := trace.SpanContextFromContext(ctx).IsValid()
	if t.plain && !traced {
		return headers
	}
	if _, forwarded := headers.Get("tracestate"); traced && forwarded { // it belongs to the old parent
		headers = slices.DeleteFunc(slices.Clone(headers), func(h keyweir.Header) bool { return h.Key == "tracestate" })
	}
	c := carrier{headers}
	t.propagator.Inject(ctx, &c)
	return c.headers
}

type carrier struct{ headers keyweir.Headers }

func (c *carrier) Get(name string) string {
	value, _ := c.headers.Get(name)
	return string(value)
}

func (c *carrier) Set(name, value string) { c.headers = c.headers.With(name, []byte(value)) }

func (c *carrier) Keys() []string {
	names := make([]string, len(c.headers))
	for i, h := range c.headers {
		names[i] = h.Key
	}
	return names
}

// Operation is one kind of work on one topic, with its attributes made once.
type Operation struct {
	Name     string // of its spans
	Start    []trace.SpanStartOption
	Measured []metric.RecordOption // when it succeeds

	attributes []attribute.KeyValue
	succeeded  metric.MeasurementOption
}

// Send describes sending to a topic.
func Send(topic string) Operation {
	return operation("send", topic, trace.SpanKindProducer, semconv.MessagingOperationTypeSend)
}

// Process describes a group's handling of a topic.
func Process(topic, group string) Operation {
	return operation("process", topic, trace.SpanKindConsumer, semconv.MessagingOperationTypeProcess, Group(group))
}

// Group names a group of either kind.
func Group(name string) attribute.KeyValue {
	return semconv.MessagingConsumerGroupName(strings.ToValidUTF8(name, "?"))
}

func operation(name, topic string, kind trace.SpanKind, more ...attribute.KeyValue) Operation {
	topic = strings.ToValidUTF8(topic[:min(len(topic), 255)], "?") // a producer's may be illegal
	attributes := append(slices.Clip(more), semconv.MessagingSystemNameKafka, semconv.MessagingOperationName(name), semconv.MessagingDestinationName(topic))
	succeeded := metric.WithAttributes(attributes...)
	return Operation{
		Name:       name + " " + topic,
		Start:      []trace.SpanStartOption{trace.WithSpanKind(kind), trace.WithAttributes(attributes...)},
		Measured:   []metric.RecordOption{succeeded},
		succeeded:  succeeded,
		attributes: attributes,
	}
}

// Attributes returns the operation's attributes, with the kind of failure if
// there is one. Kinds come from a short fixed list.
func (o Operation) Attributes(failure string) metric.MeasurementOption {
	if failure == "" {
		return o.succeeded
	}
	return metric.WithAttributes(append(slices.Clone(o.attributes), semconv.ErrorTypeKey.String(failure))...)
}

// Sends are the metrics of sending.
type Sends struct {
	sent     metric.Int64Counter
	duration metric.Float64Histogram
}

// NewSends makes them.
func NewSends(meter metric.Meter) (Sends, error) {
	sent, err1 := messagingconv.NewClientSentMessages(meter)
	duration, err2 := messagingconv.NewClientOperationDuration(meter, Seconds)
	return Sends{sent.Inst(), duration.Inst()}, errors.Join(err1, err2)
}

// Record counts a send that has ended, with its kind of failure or "".
func (s Sends) Record(ctx context.Context, send *Operation, failure string, began time.Time) {
	if s.sent.Enabled(ctx) || s.duration.Enabled(ctx) {
		attributes := send.Attributes(failure)
		s.sent.Add(ctx, 1, attributes)
		s.duration.Record(ctx, time.Since(began).Seconds(), attributes)
	}
}

// RecordUnsent times a send that failed before its record left for a broker. The
// messaging conventions forbid counting such a record as sent.
func (s Sends) RecordUnsent(ctx context.Context, send *Operation, failure string, began time.Time) {
	if s.duration.Enabled(ctx) {
		s.duration.Record(ctx, time.Since(began).Seconds(), send.Attributes(failure))
	}
}

// NewThrottled makes the counter of the time for which brokers' quotas have held clients back.
func NewThrottled(meter metric.Meter) (metric.Float64Counter, error) {
	return meter.Float64Counter("keyweir.client.throttled", metric.WithUnit("s"),
		metric.WithDescription("Time that brokers have told clients to wait, because of a quota."))
}

// Broker names a broker by its address.
func Broker(host string, port int32) metric.MeasurementOption {
	return metric.WithAttributes(semconv.ServerAddress(strings.ToValidUTF8(host, "?")), semconv.ServerPort(int(port)))
}

// Fail marks a span as failed. text must be valid UTF-8.
func Fail(span trace.Span, failure, text string) {
	span.SetAttributes(semconv.ErrorTypeKey.String(failure))
	span.SetStatus(codes.Error, text)
}

// Place gives a record's partition and offset.
func Place(partition int32, offset int64) []attribute.KeyValue {
	return []attribute.KeyValue{Partition(partition), semconv.KafkaOffsetKey.Int64(offset)}
}

// Partition gives a partition's index.
func Partition(index int32) attribute.KeyValue {
	return semconv.MessagingDestinationPartitionID(strconv.Itoa(int(index)))
}

package consumer_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/internal/dev/testkafka"
)

// otelRig is one process's OpenTelemetry SDK.
type otelRig struct {
	t      *testing.T
	spans  *tracetest.SpanRecorder
	reader *sdkmetric.ManualReader
}

// otelConfig is config with an SDK of its own.
func (w *world) otelConfig() (consumer.Config, *otelRig) {
	cfg, o := w.config(), &otelRig{w.t, tracetest.NewSpanRecorder(), sdkmetric.NewManualReader()}
	cfg.Cluster.TracerProvider = sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(o.spans))
	cfg.Cluster.MeterProvider = sdkmetric.NewMeterProvider(sdkmetric.WithReader(o.reader))
	return cfg, o
}

// otelLabels is a set of attributes, each as "name=value".
type otelLabels []string

func otelLabelsOf(attributes []attribute.KeyValue) (labels otelLabels) {
	for _, a := range attributes {
		labels = append(labels, fmt.Sprint(a.Key, "=", a.Value.AsInterface()))
	}
	return labels
}

func (l otelLabels) has(wanted ...string) bool {
	return !slices.ContainsFunc(wanted, func(label string) bool { return !slices.Contains(l, label) })
}

// otelSeries is one series. A histogram's value is its count.
type otelSeries struct {
	name   string
	labels otelLabels
	value  float64
}

func (o *otelRig) collect() (all []otelSeries) {
	var collected metricdata.ResourceMetrics
	if err := o.reader.Collect(context.Background(), &collected); err != nil {
		o.t.Fatal(err)
	}
	for _, scope := range collected.ScopeMetrics {
		for _, m := range scope.Metrics {
			add := func(attributes attribute.Set, value float64) {
				all = append(all, otelSeries{strings.TrimPrefix(m.Name, "keyweir.consumer."), otelLabelsOf(attributes.ToSlice()), value})
			}
			var points []metricdata.DataPoint[float64]
			switch data := m.Data.(type) {
			case metricdata.Gauge[float64]:
				points = data.DataPoints
			case metricdata.Sum[float64]:
				points = data.DataPoints
			case metricdata.Sum[int64]:
				for _, p := range data.DataPoints {
					add(p.Attributes, float64(p.Value))
				}
			case metricdata.Histogram[float64]:
				for _, p := range data.DataPoints {
					add(p.Attributes, float64(p.Count))
				}
			default:
				o.t.Fatalf("%s is a %T", m.Name, data)
			}
			for _, p := range points {
				add(p.Attributes, p.Value)
			}
		}
	}
	return all
}

// read sums the series of a metric that have the labels. Names of keyweir's own
// are without their prefix.
func (o *otelRig) read(name string, labels ...string) (sum float64, series int) {
	for _, s := range o.collect() {
		if s.name == name && s.labels.has(labels...) {
			sum, series = sum+s.value, series+1
		}
	}
	return sum, series
}

func (o *otelRig) between(name string, least, most float64, labels ...string) {
	o.t.Helper()
	held := false
	defer func() {
		if !held {
			o.t.Logf("the series are %v", o.collect())
		}
	}()
	testkafka.Eventually(o.t, fmt.Sprintf("%s%v to be %v to %v", name, labels, least, most), func() bool {
		sum, series := o.read(name, labels...)
		held = series > 0 && sum >= least && sum <= most
		return held
	})
}

func (o *otelRig) reaches(name string, want float64, labels ...string) {
	o.t.Helper()
	o.between(name, want, want, labels...)
}

func (o *otelRig) rises(name string, labels ...string) {
	o.t.Helper()
	o.between(name, 1, 1e12, labels...)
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

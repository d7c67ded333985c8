package contestant

import (
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
)

// newTelemetry returns SDK providers that aggregate every metric and sample 1%
// of traces. Nothing is exported, so the cost is the instrumentation's alone.
func newTelemetry() (*trace.TracerProvider, *metric.MeterProvider) {
	return trace.NewTracerProvider(
			trace.WithSampler(trace.ParentBased(trace.TraceIDRatioBased(0.01))),
			trace.WithBatcher(tracetest.NewNoopExporter())),
		metric.NewMeterProvider(metric.WithReader(metric.NewManualReader()))
}

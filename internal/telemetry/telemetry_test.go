package telemetry

import (
	"testing"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/baggage"
	"go.opentelemetry.io/otel/propagation"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/keyweir/keyweir"
)

const foreignParent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"

var origin = trace.NewSpanContext(trace.SpanContextConfig{TraceID: trace.TraceID{1}, SpanID: trace.SpanID{2}, TraceFlags: trace.FlagsSampled, Remote: true})

func TestTracerFindsAnSDKThatIsInstalledLater(t *testing.T) {
	if _, installed := otel.GetTracerProvider().(*sdktrace.TracerProvider); installed {
		t.Skip("an earlier run in this process has installed the SDK, which cannot be undone")
	}
	tracer := NewTracer(keyweir.Cluster{})
	if tracer.Enabled() {
		t.Fatal("tracing is on with no SDK")
	}
	otel.SetTracerProvider(sdktrace.NewTracerProvider())
	if _, span := tracer.Start(t.Context(), "work"); !tracer.Enabled() || !span.IsRecording() {
		t.Error("tracing is still off with an SDK")
	}
}

func TestInjectReplacesEveryTraceparentAndLeavesTheCallersHeaders(t *testing.T) {
	tracer, old := NewTracer(keyweir.Cluster{}), keyweir.Header{Key: "traceparent", Value: []byte(foreignParent)}
	given := keyweir.Headers{old, {Key: "other"}, old}
	headers := tracer.Inject(trace.ContextWithSpanContext(t.Context(), origin), given)
	if got := trace.SpanContextFromContext(tracer.Extract(t.Context(), headers)); !got.Equal(origin) || len(headers) != 2 {
		t.Errorf("the headers are %q", headers)
	}
	if string(given[0].Value) != foreignParent || string(given[2].Value) != foreignParent {
		t.Errorf("the caller's headers became %q", given)
	}
}

func TestInjectLeavesNoStateOfAnotherTrace(t *testing.T) {
	forwarded := keyweir.Headers{{Key: "traceparent", Value: []byte(foreignParent)}, {Key: "tracestate", Value: []byte("vendor=1")}}
	headers := NewTracer(keyweir.Cluster{}).Inject(trace.ContextWithSpanContext(t.Context(), origin), forwarded)
	if state, _ := headers.Get("tracestate"); len(state) > 0 {
		t.Errorf("the headers are %q", headers)
	}
}

func TestMalformedTraceparentIsIgnored(t *testing.T) {
	for _, value := range []string{"", "\xff\xfe", foreignParent[:30], "00-00000000000000000000000000000000-b7ad6b7169203331-01"} {
		ctx := NewTracer(keyweir.Cluster{}).Extract(t.Context(), keyweir.Headers{{Key: "traceparent", Value: []byte(value)}})
		if trace.SpanContextFromContext(ctx).IsValid() {
			t.Errorf("%q passed for a trace", value)
		}
	}
}

func TestOwnPropagatorWorksWithoutATrace(t *testing.T) {
	tracer := NewTracer(keyweir.Cluster{Propagator: propagation.Baggage{}})
	bag, err := baggage.Parse("tenant=blue")
	if err != nil {
		t.Fatal(err)
	}
	headers := tracer.Inject(baggage.ContextWithBaggage(t.Context(), bag), nil)
	if got := baggage.FromContext(tracer.Extract(t.Context(), headers)).String(); got != "tenant=blue" {
		t.Errorf("the baggage is %q after %q", got, headers)
	}
}

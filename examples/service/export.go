package main

import (
	"context"
	"errors"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/prometheus/otlptranslator"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	otelprometheus "go.opentelemetry.io/otel/exporters/prometheus"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/keyweir/keyweir"
)

// export gives the cluster its providers. It returns the page for Prometheus, and
// a function that sends the last spans. The SDK reads the OTEL_ variables itself.
func export(ctx context.Context, cluster *keyweir.Cluster) (metrics http.Handler, flush func(), err error) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	reader, err := otelprometheus.New(otelprometheus.WithRegisterer(registry), otelprometheus.WithoutScopeInfo(),
		otelprometheus.WithTranslationStrategy(otlptranslator.UnderscoreEscapingWithSuffixes)) // the names in alerts.yml
	if err != nil {
		return nil, nil, err
	}
	cluster.MeterProvider = sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))
	metrics = promhttp.HandlerFor(registry, promhttp.HandlerOpts{})

	if setting("OTEL_EXPORTER_OTLP_ENDPOINT")+setting("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") == "" || setting("OTEL_TRACES_EXPORTER") == "none" {
		return metrics, func() {}, nil
	}
	if setting("OTEL_EXPORTER_OTLP_PROTOCOL") == "grpc" || setting("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") == "grpc" {
		return nil, nil, errors.New("the OTLP protocol is grpc, and this service sends http/protobuf: use the collector's HTTP port, usually 4318")
	}
	exporter, err := otlptracehttp.New(ctx)
	if err != nil {
		return nil, nil, err
	}
	traces := sdktrace.NewTracerProvider(sdktrace.WithBatcher(exporter))
	cluster.TracerProvider = traces
	return metrics, func() {
		ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
		defer cancel()
		if err := traces.Shutdown(ctx); err != nil {
			cluster.Logger.Warn("the last spans were not sent", "error", err)
		}
	}, nil
}

func setting(name string) string { return strings.ToLower(strings.TrimSpace(os.Getenv(name))) }

package keyweir

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/keyweir/keyweir/internal/connect"
)

// Cluster says how to reach Kafka and where to report. One value serves all
// the producers and consumers of a service. Only Brokers is required.
// [ClusterFromEnv] and [ClusterFromProperties] make one from outside settings.
type Cluster struct {
	// Brokers lists one or more "host:port" addresses. An entry may hold
	// several, separated by commas, semicolons or spaces, as they come from an
	// environment variable. The port defaults to 9092.
	Brokers []string

	// TLS encrypts every connection. Default: plain text.
	TLS *tls.Config

	// SASL logs in, with a mechanism from franz-go's sasl packages.
	// Default: no login.
	SASL sasl.Mechanism

	// Logger receives keyweir's and franz-go's log lines, which hold no record
	// keys or values. Default: [slog.Default].
	Logger *slog.Logger

	// TracerProvider makes the spans. Default: OpenTelemetry's global one.
	TracerProvider trace.TracerProvider

	// MeterProvider makes the metrics. Default: OpenTelemetry's global one.
	MeterProvider metric.MeterProvider

	// Propagator carries trace context in record headers.
	// Default: W3C Trace Context.
	Propagator propagation.TextMapPropagator

	// SendHeaders returns headers to add to each record that a producer sends or a
	// handler emits, from the caller's context. Default: none.
	SendHeaders func(ctx context.Context) Headers

	// Options are extra franz-go options, such as [kgo.ClientID] or [kgo.Rack].
	// Each applies to the clients that it concerns. One for a setting that
	// keyweir manages, such as a group option or a fetch size, is refused by
	// name, with the keyweir setting to use instead. [kgo.BrokerMaxWriteBytes]
	// also limits every batch, including those of dead letters.
	Options []kgo.Opt
}

// ClientOptions returns Brokers, TLS, SASL and Options as franz-go options, for a
// client of your own, such as an admin client.
func (c Cluster) ClientOptions() ([]kgo.Opt, error) {
	seeds, err := connect.Seeds(c.Brokers)
	if err != nil {
		return nil, fmt.Errorf("keyweir: %w", err)
	}
	if i := slices.Index(c.Options, nil); i >= 0 {
		return nil, fmt.Errorf("keyweir: nil option in Cluster.Options[%d]", i)
	}
	opts := append(slices.Clone(c.Options), kgo.SeedBrokers(seeds...))
	if c.TLS != nil {
		opts = append(opts, kgo.DialTLSConfig(c.TLS))
	}
	if c.SASL != nil {
		opts = append(opts, kgo.SASL(c.SASL))
	}
	return connect.FitBatches(opts, c.Options), nil
}

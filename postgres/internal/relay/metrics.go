package relay

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/internal/client"
	"github.com/keyweir/keyweir/internal/telemetry"
)

type metrics struct {
	published metric.Int64Counter
	outbox    metric.MeasurementOption
}

// newMetrics has every instance measure the backlog, since it matters most when none can publish.
func newMetrics(cluster keyweir.Cluster, db *store) (*metrics, metric.Registration, error) {
	meter := telemetry.Meter(cluster)
	published, err1 := meter.Int64Counter("keyweir.outbox.published", metric.WithUnit("{record}"),
		metric.WithDescription("Records whose Kafka transaction this instance saw commit."))
	backlog, err2 := meter.Int64ObservableGauge("keyweir.outbox.backlog", metric.WithUnit("{record}"),
		metric.WithDescription("Rows in the outbox."))
	oldest, err3 := meter.Float64ObservableGauge("keyweir.outbox.oldest.age", metric.WithUnit("s"),
		metric.WithDescription("Age of the oldest row in the outbox, or 0 if it is empty."))
	if err := errors.Join(err1, err2, err3); err != nil {
		return nil, nil, fmt.Errorf("making metrics: %w", err)
	}
	m := &metrics{published, metric.WithAttributes(
		attribute.String("db.namespace", db.pool.Config().ConnConfig.Database),
		attribute.String("db.collection.name", db.names.Label("outbox")))}
	observing, err := meter.RegisterCallback(func(ctx context.Context, o metric.Observer) error {
		ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
		defer cancel()
		rows, age, err := db.backlog(ctx)
		if err != nil {
			// An error from a callback can cost the service all its other metrics.
			client.Logger(cluster).Warn("postgres: the outbox's backlog could not be measured", "cause", err)
			return nil
		}
		o.ObserveInt64(backlog, rows, m.outbox)
		o.ObserveFloat64(oldest, age, m.outbox)
		return nil
	}, backlog, oldest)
	return m, observing, err
}

func (m *metrics) countPublished(ctx context.Context, records int) {
	m.published.Add(ctx, int64(records), m.outbox)
}

package client

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.opentelemetry.io/otel/metric"
	"golang.org/x/time/rate"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/internal/telemetry"
)

// throttling reports that a quota holds a client back, which otherwise looks like a slow broker.
type throttling struct {
	log     *slog.Logger
	logged  rate.Sometimes
	seconds metric.Float64Counter
}

func newThrottling(c keyweir.Cluster) (*throttling, error) {
	seconds, err := telemetry.NewThrottled(telemetry.Meter(c))
	if err != nil {
		return nil, fmt.Errorf("Cluster.MeterProvider: %w", err)
	}
	return &throttling{log: Logger(c), logged: rate.Sometimes{Interval: time.Minute}, seconds: seconds}, nil
}

// OnBrokerThrottle is a [kgo.HookBrokerThrottle].
func (t *throttling) OnBrokerThrottle(broker kgo.BrokerMetadata, wait time.Duration, _ bool) {
	t.seconds.Add(context.Background(), wait.Seconds(), telemetry.Broker(broker.Host, broker.Port))
	t.logged.Do(func() {
		t.log.Warn("a broker's quota is throttling this client: raise the quota of its user or client ID, or send and fetch less",
			"host", broker.Host, "port", broker.Port, "wait", wait)
	})
}

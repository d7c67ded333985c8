package client_test

import (
	"math"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/keyweir/keyweir/internal/client"
	"github.com/keyweir/keyweir/internal/dev/testkafka"
)

func TestAQuotaGivesOneLogLineAndAMetric(t *testing.T) {
	k, ctx, reader := testkafka.Fake(t), testkafka.Context(t), sdkmetric.NewManualReader()
	k.MeterProvider = sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))
	k.Fake.ControlKey(int16(kmsg.ListGroups), func(req kmsg.Request) (kmsg.Response, error, bool) {
		k.Fake.KeepControl()
		resp := req.ResponseKind().(*kmsg.ListGroupsResponse)
		resp.ThrottleMillis = 5
		return resp, nil, true
	})
	cl, err := client.New(k.Cluster, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer cl.Close()
	for range 3 {
		if _, err := kmsg.NewPtrListGroupsRequest().RequestWith(ctx, cl.SeedBrokers()[0]); err != nil {
			t.Fatal(err)
		}
	}
	if n := k.Log.Count("WARN", "quota is throttling", "raise the quota", "5ms"); n != 1 {
		t.Errorf("%d warnings, want 1:\n%s", n, k.Log)
	}
	var got metricdata.ResourceMetrics
	if err := reader.Collect(ctx, &got); err != nil || len(got.ScopeMetrics) != 1 {
		t.Fatalf("collected %+v, %v", got, err)
	}
	m := got.ScopeMetrics[0].Metrics[0]
	point := m.Data.(metricdata.Sum[float64]).DataPoints[0]
	if m.Name != "keyweir.client.throttled" || math.Abs(point.Value-0.015) > 1e-9 || !point.Attributes.HasValue("server.address") {
		t.Errorf("got %+v, want 15 ms for one broker", m)
	}
}

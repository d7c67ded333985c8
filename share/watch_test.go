package share

import (
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/keyweir/keyweir/internal/dev/testkafka"
)

func TestMemberFollowsAChangedDeliveryLimit(t *testing.T) {
	// The limits that the group and the broker have. An empty one is refused.
	type limits struct{ group, broker string }
	var current atomic.Pointer[limits]
	cluster := testkafka.Fake(t)
	cluster.Fake.ControlKey(kmsg.DescribeConfigs.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		cluster.Fake.KeepControl()
		name, value := "group.share.delivery.count.limit", current.Load().broker
		if req.(*kmsg.DescribeConfigsRequest).Resources[0].ResourceType == kmsg.ConfigResourceTypeGroupConfig {
			name, value = "share.delivery.count.limit", current.Load().group
		}
		resource := kmsg.DescribeConfigsResponseResource{Configs: []kmsg.DescribeConfigsResponseResourceConfig{{Name: name, Value: &value}}}
		if value == "" {
			resource.ErrorCode = kerr.ClusterAuthorizationFailed.Code
		}
		resp := req.ResponseKind().(*kmsg.DescribeConfigsResponse)
		resp.Resources = append(resp.Resources, resource)
		return resp, nil, true
	})
	for _, c := range []struct {
		name string
		limits
		configured, want int
	}{
		{"the group's was lowered", limits{"3", "5"}, 0, 3},
		{"the group has none, and the broker's was lowered", limits{"0", "4"}, 0, 4},
		{"raised past the configured one", limits{"9", "5"}, 6, 6},
		{"lowered below the configured one", limits{"3", "5"}, 6, 3},
		{"the group's cannot be read", limits{"", "9"}, 0, 5},
		{"the broker's cannot be read", limits{"0", ""}, 0, 5},
	} {
		current.Store(&c.limits)
		m := &Member{source: &reader{cl: cluster.Client}, opts: Options{Group: "group", Config: Config{DeliveryLimit: c.configured}}}
		m.limits.deliveries = 5
		if m.followLimit(testkafka.Context(t)); m.limits.deliveries != c.want {
			t.Errorf("%s: the limit is %d, want %d", c.name, m.limits.deliveries, c.want)
		}
	}
}

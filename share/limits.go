package share

import (
	"cmp"
	"context"
	"errors"
	"strconv"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/keyweir/keyweir/internal/client"
)

// limits are the brokers' limits for the group.
type limits struct {
	deliveries int   // after so many, the broker discards an unfinished record
	window     int64 // how far past a partition's oldest unfinished record it hands out others
}

const defaultWindow = 2000

// risky is the delivery on which a record is copied before anything else is done with it.
func (l limits) risky() int { return min(3, l.deliveries) }

// readLimits asks the group's settings, which have the limits from Kafka 4.3 on, and then the brokers'.
func (m *Member) readLimits(ctx context.Context, admin *kgo.Client, group map[string]client.Setting) (limits, error) {
	given := m.opts.Config.DeliveryLimit
	from := func(settings map[string]client.Setting, prefix string) limits {
		deliveries, _ := strconv.Atoi(settings[prefix+"share.delivery.count.limit"].Value)
		window, _ := strconv.ParseInt(settings[prefix+"share.partition.max.record.locks"].Value, 10, 64)
		return limits{min(deliveries, cmp.Or(given, deliveries)), cmp.Or(window, defaultWindow)}
	}
	if l := from(group, ""); l.deliveries > 0 {
		return l, nil
	}
	var err error
	for _, broker := range brokerIDs(ctx, admin) {
		var settings map[string]client.Setting
		settings, err = client.Settings(ctx, admin, kmsg.ConfigResourceTypeBroker, strconv.Itoa(int(broker)))
		if l := from(settings, "group."); l.deliveries > 0 {
			return l, nil
		}
	}
	if given > 0 {
		return limits{given, defaultWindow}, nil
	}
	return limits{}, errors.Join(errors.New("cannot read the brokers' group.share.delivery.count.limit, past which they discard a record: "+
		"set Share.DeliveryLimit to it, or grant this login DescribeConfigs on the cluster"), err)
}

package consumer

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/keyweir/keyweir/internal/client"
	"github.com/keyweir/keyweir/internal/telemetry"
)

const (
	mostStuckLogged = 10
	// Lag is skewed from this ratio, once it is large enough to matter.
	skewedRatio, skewedLag = 5, 1000
)

// watch logs the troubles that raise no error.
func (c *Consumer) watch(ctx context.Context) {
	client.Every(ctx, min(c.cfg.StuckAfter, 15*time.Second), func() { c.notice(time.Now(), c.Status()) })
}

func (c *Consumer) notice(now time.Time, status Status) {
	for _, call := range status.Stuck[:min(len(status.Stuck), mostStuckLogged)] {
		c.log.Error("a call is stuck, and holds up its key: look at the handler's goroutine, and set CallTimeout, or raise StuckAfter if this is normal",
			"topic", call.Topic, "partition", call.Partition, "offset", call.Offset, "running", call.For.Round(time.Second), "stuck", len(status.Stuck))
	}
	skew := map[string]*telemetry.Sustained{}
	defer func() { c.skew = skew }()
	for _, t := range status.Topics {
		skew[t.Name] = cmp.Or(c.skew[t.Name], new(telemetry.Sustained))
		if len(t.Partitions) == 0 {
			continue
		}
		worst := slices.MaxFunc(t.Partitions, func(a, b PartitionStatus) int { return cmp.Compare(a.Lag, b.Lag) })
		// A member with one partition has nothing to compare it with, but can see a hot key.
		skewed := worst.Lag >= skewedLag && (t.LagSkew >= skewedRatio || t.HottestKeyShare >= 0.5)
		if skew[t.Name].Observe(now, skewed) {
			c.log.Warn("lag has been skewed for a minute: unless a key is waiting or a call is stuck, "+telemetry.SkewRemedy,
				"topic", t.Name, "partition", worst.Index, "lag", worst.Lag, "skew", t.LagSkew, "hottest_key_share", t.HottestKeyShare)
		}
	}
}

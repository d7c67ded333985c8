package consumer_test

import (
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/rebalance"
)

func TestBadConfigNamesTheField(t *testing.T) {
	t.Parallel()
	type config = consumer.Config
	valid := config{Cluster: keyweir.Cluster{Brokers: []string{unreachableBroker(t)}}, Group: "g"}
	if _, err := consumer.New(valid, raw("t", refuseHeld)); err != nil {
		t.Fatal(err)
	}
	strategies := func(s ...rebalance.Strategy) []rebalance.Strategy { return s }
	for field, mistakes := range map[string][]func(*config){
		"Cluster.Brokers": {func(c *config) { c.Cluster.Brokers = nil }},
		"Cluster.Options": {
			func(c *config) { c.Cluster.Options = []kgo.Opt{kgo.ConsumerGroup("other")} },
			func(c *config) { c.Cluster.Options = []kgo.Opt{kgo.AutoCommitMarks()} },
		},
		"Group": {
			func(c *config) { c.Group = "" },
			func(c *config) { c.Group = "g\n" },
			func(c *config) { c.Group = strings.Repeat("g", 256) },
		},
		"Concurrency":  {func(c *config) { c.Concurrency = -1 }, func(c *config) { c.Concurrency = 1 << 30 }},
		"Ordering":     {func(c *config) { c.Ordering = 9 }},
		"Start":        {func(c *config) { c.Start = consumer.At(time.Time{}) }},
		"BufferBytes":  {func(c *config) { c.BufferBytes = 64 }, func(c *config) { c.BufferBytes = -1 }},
		"DrainTimeout": {func(c *config) { c.DrainTimeout = 10 }, func(c *config) { c.DrainTimeout = -time.Second }},
		"CallTimeout":  {func(c *config) { c.CallTimeout = 30 }},
		"StuckAfter":   {func(c *config) { c.StuckAfter = -1 }},

		"Retry.MaxAttempts": {func(c *config) { c.Retry.MaxAttempts = -1 }, func(c *config) { c.Retry.MaxAttempts = 3 }},
		"Retry.InitialWait": {
			func(c *config) { c.Retry.InitialWait = 100 },
			func(c *config) { c.Retry = consumer.Retry{InitialWait: time.Minute, MaxWait: time.Second} },
		},
		"Retry.MaxWait":    {func(c *config) { c.Retry.MaxWait = -time.Second }},
		"DeadLetter.Topic": {func(c *config) { c.DeadLetter.Topic = "t" }, func(c *config) { c.DeadLetter.Topic = "no spaces" }},

		"Rebalance.Protocol": {func(c *config) { c.Rebalance.Protocol = 9 }},
		"Rebalance.Strategies": {
			func(c *config) { c.Rebalance.Strategies = strategies(0) },
			func(c *config) { c.Rebalance.Strategies = strategies(rebalance.Range, rebalance.Range) },
			func(c *config) {
				c.Rebalance = rebalance.Config{Protocol: rebalance.KIP848, Strategies: strategies(rebalance.RoundRobin)}
			},
			func(c *config) {
				c.Rebalance = rebalance.Config{Protocol: rebalance.KIP848, Strategies: strategies(rebalance.Range, rebalance.Sticky)}
			},
		},
		"Rebalance.InstanceID":        {func(c *config) { c.Rebalance.InstanceID = "pod-1\n" }},
		"Rebalance.SessionTimeout":    {func(c *config) { c.Rebalance.SessionTimeout = 45 }, func(c *config) { c.Rebalance.SessionTimeout = 1000 * time.Hour }},
		"Rebalance.HeartbeatInterval": {func(c *config) { c.Rebalance.HeartbeatInterval = 3 }, func(c *config) { c.Rebalance.HeartbeatInterval = 20 * time.Second }},
		"Rebalance.CommitInterval":    {func(c *config) { c.Rebalance.CommitInterval = -time.Second }},
		"Rebalance.DrainTimeout":      {func(c *config) { c.Rebalance.DrainTimeout = 60 }},
		"Rebalance.HookTimeout":       {func(c *config) { c.Rebalance.HookTimeout = 30 }, func(c *config) { c.Rebalance.HookTimeout = 1000 * time.Hour }},
	} {
		for i, mistake := range mistakes {
			cfg := valid
			mistake(&cfg)
			if c, err := consumer.New(cfg, raw("t", refuseHeld)); c != nil || err == nil || !strings.Contains(strings.ReplaceAll(err.Error(), "Config.", ""), " "+field) {
				t.Errorf("mistake %d in %s: got %v", i, field, err)
			}
		}
	}

	for want, handlers := range map[string][]consumer.Handler{
		"no handlers":        nil,
		"handler 2 is empty": {raw("t", refuseHeld), {}},
		"two handlers":       {raw("t", refuseHeld), raw("t", refuseHeld)},
		"function is nil":    {raw("t", nil)},
		"no spaces":          {raw("no spaces", refuseHeld)},
	} {
		_, err := consumer.New(valid, handlers...)
		wantErrorNaming(t, err, want)
	}
}

// The group's rebalance timeout is a sum of these, sent as 32-bit milliseconds.
func TestRebalanceTimeoutCoversTheLongestDrainAndHook(t *testing.T) {
	overFakesAtOnce(t, []mode{cooperative}, func(t *testing.T, w *world) {
		const week = 7 * 24 * time.Hour
		cfg := w.config()
		cfg.DrainTimeout, cfg.Rebalance.HookTimeout = week, week
		var millis atomic.Int32
		w.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.JoinGroup}, Observe: true, When: func(req kmsg.Request) bool {
			millis.Store(req.(*kmsg.JoinGroupRequest).RebalanceTimeoutMillis)
			return true
		}})
		w.start(cfg, raw(w.Topic(1), refuseHeld)).owns(1)
		if timeout := time.Duration(millis.Load()) * time.Millisecond; timeout < 2*week {
			t.Errorf("the rebalance timeout is %v", timeout)
		}
	})
}

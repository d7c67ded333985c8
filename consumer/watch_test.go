package consumer

import (
	"context"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/keyweir/keyweir"
)

func TestSustainedLagSkewIsReportedOnceWithItsRemedy(t *testing.T) {
	lags := func(skew, hottest float64, lags ...int64) Status {
		topic := TopicStatus{Name: "orders", LagSkew: skew, HottestKeyShare: hottest}
		for i, lag := range lags {
			topic.Partitions = append(topic.Partitions, PartitionStatus{Index: int32(i), Lag: lag})
		}
		return Status{Topics: []TopicStatus{topic}}
	}
	skewed, even := lags(1000, 0.1, 5, 5000, 5), lags(1, 0.1, 5000, 5000)
	for name, c := range map[string]struct {
		readings []Status // taken in turn, 15 s apart
		want     string
	}{
		"one partition far behind":      {[]Status{skewed}, "partition=1 lag=5000"},
		"one partition, with a hot key": {[]Status{lags(1, 0.8, 5000)}, "hottest_key_share=0.8"},
		"an even backlog":               {[]Status{even}, ""},
		"a small lag":                   {[]Status{lags(500, 0.9, 500, 0)}, ""},
		"bursts":                        {[]Status{skewed, skewed, skewed, even}, ""},
		"no partitions":                 {[]Status{lags(1, 1)}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			var log strings.Builder
			cluster := keyweir.Cluster{Brokers: []string{"127.0.0.1:1"}, Logger: slog.New(slog.NewTextHandler(&log, nil))}
			member, err := New(Config{Cluster: cluster, Group: "group"},
				Handle(keyweir.RawTopic("orders"), func(context.Context, Message[string, []byte]) error { return nil }))
			if err != nil {
				t.Fatal(err)
			}
			start := time.Now()
			for i := range 40 {
				member.notice(start.Add(time.Duration(i)*15*time.Second), c.readings[i%len(c.readings)])
				if want := c.want != "" && i >= 4; want != (log.Len() > 0) {
					t.Fatalf("after %d s the log is %q", i*15, &log)
				}
			}
			if text := log.String(); c.want != "" && (strings.Count(text, "\n") != 1 || !strings.Contains(text, c.want) || !strings.Contains(text, "keyweir keys")) {
				t.Errorf("the log is %q, want one line with %q and the remedy", text, c.want)
			}
		})
	}
}

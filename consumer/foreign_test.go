package consumer_test

import (
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir/internal/dev/testkafka"
	"github.com/keyweir/keyweir/internal/replay"
)

func TestOddTimestampMisleadsNeitherTheAgeNorItsMetric(t *testing.T) {
	overAtOnce(t, []mode{cooperative}, func(t *testing.T, w *world) {
		now := time.Now()
		// The first is true. The others count from their fetch.
		stamps := []time.Time{now.Add(-time.Hour), time.UnixMilli(-1), time.UnixMilli(0), time.UnixMilli(now.Unix()), now.AddDate(100, 0, 0)}
		topic := w.Topic(len(stamps), "message.timestamp.after.max.ms=9223372036854775807", "retention.ms=-1")
		for p, stamp := range stamps {
			w.Produce(&kgo.Record{Topic: topic, Partition: int32(p), Key: []byte("held"), Timestamp: stamp})
		}
		cfg, o := w.otelConfig()
		m := w.start(cfg, raw(topic, refuseHeld))
		o.reaches("waiting_keys", float64(len(stamps)))
		o.between("oldest_age", 3600, 3700, otelPartition(0))
		for p := 1; p < len(stamps); p++ {
			o.between("oldest_age", 1e-6, 100, otelPartition(p))
			if age := m.Status().Topics[0].Partitions[p].OldestAge; age <= 0 || age > time.Since(now)+time.Millisecond {
				t.Errorf("a record stamped %d has the age %v", stamps[p].UnixMilli(), age)
			}
		}
	})
}

func TestOnlyAnotherGroupsReplayIsPassedOver(t *testing.T) {
	t.Parallel()
	eachAtOnce(t, []string{"fetched", "read back"}, func(t *testing.T, way string) {
		w := newWorld(t, cooperative, testkafka.New(t))
		topic, j, cfg := w.Topic(1), w.journal(), w.config()
		cfg.BufferBytes = 256 << 10
		const n = 2000
		// Another group's, this group's, one that was forwarded from another topic, and none.
		headers := []kgo.RecordHeader{replay.For(topic, "other"), replay.For(topic, w.group), replay.For("elsewhere", "other"), {Key: "plain"}}
		w.fill(topic, n, kgo.NoCompression(), func(i int) kgo.Record {
			return kgo.Record{Key: fmt.Append(nil, "bad-", i%3), Value: make([]byte, 500), Headers: headers[i%4 : i%4+1]}
		})
		w.send(topic, 0, "last")
		var mended atomic.Bool
		mended.Store(way == "fetched")
		m := w.start(cfg, j.handle(topic, failBad(&mended)))
		j.await(1)
		mended.Store(true)
		w.awaitCommit(topic, 0, n+1)
		j.exactlyOnce(n/4*3 + 1)
		for _, m := range j.messages() {
			isReplay := func(h kgo.RecordHeader) bool { return h.Key == replay.Header }
			if m.Offset%4 == 0 && m.Offset < n || slices.ContainsFunc(m.Headers, isReplay) {
				t.Fatalf("the handler got offset %d, with the headers %q", m.Offset, m.Headers)
			}
		}
		if way == "read back" && m.Status().RereadBytes == 0 {
			t.Error("nothing was read back")
		}
	})
}

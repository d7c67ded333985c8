package share

import (
	"cmp"
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
)

// followLag asks for the group's lag. The question costs the brokers time for each
// partition, so it is asked less often where it takes long.
func (m *Member) followLag() {
	for {
		began := time.Now()
		lags := m.readLags()
		m.mu.Lock()
		for _, topic := range m.opts.Topics {
			if lag, known := lags[topic]; known {
				m.lags[topic] = lag
			} else {
				delete(m.lags, topic)
			}
		}
		m.mu.Unlock()
		select {
		case <-m.run.Stopping.Done():
			return
		case <-time.After(min(max(watchInterval, 50*time.Since(began)), 30*time.Second)):
		}
	}
}

// readLags leaves out the topics whose lag it cannot tell.
func (m *Member) readLags() map[string]int64 {
	ctx, cancel := context.WithTimeout(m.run.Stopping, 10*time.Second)
	defer cancel()
	admin := kadm.NewClient(m.own.cl.Load())
	described, err := admin.DescribeShareGroupOffsets(ctx, m.opts.Group)
	starts, startsErr := admin.ListStartOffsets(ctx, m.opts.Topics...)
	ends, endsErr := admin.ListEndOffsets(ctx, m.opts.Topics...)
	if cmp.Or(err, described[m.opts.Group].Err, startsErr, endsErr) != nil {
		return nil
	}
	lags, unknown := map[string]int64{}, map[string]bool{}
	ends.Each(func(end kadm.ListedOffset) {
		at, listed := described[m.opts.Group].Offsets.Lookup(end.Topic, end.Partition)
		start, _ := starts.Lookup(end.Topic, end.Partition)
		var lag int64
		switch {
		case cmp.Or(end.Err, start.Err, at.Err) != nil:
			unknown[end.Topic] = true
		case listed && at.Lag >= 0:
			lag = at.Lag
		case listed && at.StartOffset >= 0:
			lag = end.Offset - at.StartOffset
		case m.startsAtEarliest: // Kafka has no start offset until a record is acknowledged
			lag = end.Offset
		}
		lags[end.Topic] += max(0, min(lag, end.Offset-start.Offset))
	})
	for topic := range unknown {
		delete(lags, topic)
	}
	return lags
}

package inspect

import (
	"context"
	"maps"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/keyweir/keyweir/keying"
)

// partitioners lists the known partitioners, the likeliest first.
var partitioners = [...]keying.Partitioner{keying.Java, keying.Librdkafka, keying.Sarama}

// placement is a key and a partition that it was written to.
type placement struct {
	key       string
	partition int
}

type placements map[placement]struct{}

func (a placements) with(b placements) placements {
	both := placements{}
	maps.Copy(both, a)
	maps.Copy(both, b)
	return both
}

// verdict says how well a partitioner explains some placements.
type verdict int

const (
	unexplained verdict = iota // a custom partitioner, or several
	doubtful                   // it fits an earlier partition count, but so might chance or another
	grown                      // it fits if the topic once had fewer partitions
	current                    // it fits the topic as it is
)

// recentPlacements returns where the newest keys of each partition are.
func (c *Conn) recentPlacements(ctx context.Context, log *topicLog) (placements, error) {
	depth := int64(max(1000/len(log.spans), 4))
	found := placements{}
	var mu sync.Mutex // guards found
	reads, ctx := errgroup.WithContext(ctx)
	reads.SetLimit(parallelReads)
	for p, s := range log.spans {
		reads.Go(func() error {
			return c.read(ctx, log, int32(p), span{max(s.from, s.to-depth), s.to}, func(r *kgo.Record) error {
				if len(r.Key) > 0 {
					mu.Lock()
					defer mu.Unlock()
					found[placement{string(r.Key), p}] = struct{}{}
				}
				return nil
			})
		})
	}
	return found, reads.Wait()
}

// explainPlacements finds the partitioner that put every key where it is, with
// today's partition count or with one earlier count. It returns Java if none did.
func explainPlacements(seen placements, count int) (keying.Partitioner, verdict) {
	for _, p := range partitioners {
		if _, ok := fit(seen, p, count, count); ok {
			return p, current
		}
	}
	// Every partitioner and earlier count is another try at a lucky fit.
	convincing := 0.01 / float64(len(partitioners)*count)
	best, result, sure := keying.Java, unexplained, 0
	for _, p := range partitioners {
		for earlier := 1; earlier < count; earlier++ {
			chance, ok := fit(seen, p, earlier, count)
			if ok && chance < convincing {
				best = p
				sure++
				break
			}
			if ok {
				result = doubtful
			}
		}
	}
	switch {
	case sure == 1:
		return best, grown
	case sure > 1:
		return keying.Java, doubtful
	}
	return keying.Java, result
}

// fit reports whether p explains each placement with one of two partition
// counts, and how likely an unrelated rule would be to do as well.
func fit(seen placements, p keying.Partitioner, earlier, count int) (chance float64, ok bool) {
	chance = 1
	for at := range seen {
		key := []byte(at.key)
		if p.Partition(key, count) != at.partition && p.Partition(key, earlier) != at.partition {
			return 0, false
		}
		luck := 1 / float64(count)
		if at.partition < earlier {
			luck += (1 - luck) / float64(earlier)
		}
		chance *= luck
	}
	return chance, true
}

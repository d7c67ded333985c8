package inspect

import (
	"context"

	"github.com/twmb/franz-go/pkg/kgo"
)

// ListQuery says which dead letters to list.
type ListQuery struct {
	Topic  string
	Filter Filter
	// Originals reads the key and the value of a letter that has only headers
	// from its topic of origin. A filter by key does so too.
	Originals bool
}

// Letters visits the matching letters that a topic holds when the call starts,
// partition by partition. It stops at visit's first error, and returns it.
// undated counts the letters that a time filter left out for their odd timestamps.
func (c *Conn) Letters(ctx context.Context, q ListQuery, visit func(*Letter) error) (undated int64, err error) {
	log, err := c.openLog(ctx, q.Topic)
	if err != nil {
		return 0, err
	}
	filter, originals := q.Filter.withinRealTimes(), newOriginals(c)
	err = c.scan(ctx, "reading", log, log.spans, func(r *kgo.Record) error {
		l := parseLetter(r)
		if l.HeadersOnly && (q.Originals || filter.Key != "") && filter.mayMatch(&l) {
			if err := originals.fill(ctx, &l); err != nil {
				return err
			}
		}
		if filter.matches(&l) || (l.HeadersOnly && filter.mayMatch(&l)) {
			return visit(&l)
		}
		if filter.undated(&l) {
			undated++
		}
		return nil
	})
	return undated, err
}

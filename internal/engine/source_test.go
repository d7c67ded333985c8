package engine_test

import (
	"context"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// serve plays a broker that has one record of size bytes for each key. It fetches
// for the rig's topic while that has room, and reads parked keys' records back.
func (r *rig) serve(keys []string, size int) {
	const fetchTime = 2 * time.Millisecond
	value, each := make([]byte, size), max(1, 256<<10/size)
	fetch := func(from int) (records []*kgo.Record) {
		time.Sleep(fetchTime)
		for i := from; i < min(len(keys), from+each); i++ {
			records = append(records, &kgo.Record{Key: []byte(keys[i]), Value: value, Offset: int64(i)})
		}
		return records
	}
	ctx, cancel := context.WithCancel(context.Background())
	var serving sync.WaitGroup
	r.t.Cleanup(func() { cancel(); serving.Wait() })
	serving.Go(func() {
		for next := 0; next < len(keys) && ctx.Err() == nil; {
			if r.parts[rigTopic.Name()].Full() {
				time.Sleep(10 * fetchTime)
				continue
			}
			r.feed(rigTopic.Name(), fetch(next))
			next += each
		}
	})
	serving.Go(func() {
		for want, err := r.NextWant(ctx); err == nil; want, err = r.NextWant(ctx) {
			records := fetch(int(want.From))
			want.Deliver(want.From+int64(len(records)), records)
		}
	})
}

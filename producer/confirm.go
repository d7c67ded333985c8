package producer

import (
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"
)

// franz-go confirms a batch one record at a time. If each took Client.mu, the lock
// would pass between two processors for every record sent meanwhile, which halves
// a sender's pace. So confirmed records are collected, and settled together.

// settleStep is how many records are settled in one hold of Client.mu.
const settleStep = 64

type confirmations struct {
	_        [64]byte // keeps senders' fields out of this cache line
	mu       sync.Mutex
	records  []*Delivery
	settling bool
	_        [64]byte
}

// answered is the promise of every record. franz-go calls it from one goroutine
// at a time, in each partition's order.
func (c *Client) answered(r *kgo.Record, cause error) {
	d := deliveryOf(r)
	r.Value, r.Headers = nil, nil // A caller may keep the Delivery.
	if cause != nil || !d.async {
		c.settle(cause, d)
		return
	}
	q := &c.confirmed
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.records = append(q.records, d); !q.settling {
		q.settling = true
		c.workers.Go(c.settleConfirmed)
	}
}

func (c *Client) settleConfirmed() {
	q := &c.confirmed
	for records := []*Delivery(nil); ; clear(records) {
		q.mu.Lock()
		records, q.records = q.records, records[:0]
		if q.settling = len(records) > 0; !q.settling {
			q.mu.Unlock()
			return
		}
		q.mu.Unlock()
		for step := range slices.Chunk(records, settleStep) {
			c.settle(nil, step...)
		}
	}
}

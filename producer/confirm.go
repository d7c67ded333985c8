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

// confirmations are the asynchronous records that are confirmed but not yet settled.
type confirmations struct {
	_        [64]byte   // keeps senders' fields out of this cache line
	mu       sync.Mutex // guards the fields below; it may be taken under Client.mu
	records  []*Delivery
	total    uint64 // ever added
	settling bool   // settleConfirmed is running
	_        [64]byte
}

// answered is the promise of every record. franz-go calls it in each partition's order.
func (c *Client) answered(r *kgo.Record, cause error) {
	d := deliveryOf(r)
	if cause != nil {
		c.fail(d, cause)
		return
	}
	r.Value, r.Headers = nil, nil // A caller may keep the Delivery.
	if !d.async {
		c.settle(d)
		return
	}
	q := &c.confirmed
	q.mu.Lock()
	defer q.mu.Unlock()
	q.records = append(q.records, d)
	q.total++
	if !q.settling {
		q.settling = true
		c.workers.Go(c.settleConfirmed)
	}
}

func (c *Client) settleConfirmed() {
	q := &c.confirmed
	var records []*Delivery
	for {
		q.mu.Lock()
		records, q.records = q.records, records[:0]
		q.settling = len(records) > 0
		q.mu.Unlock()
		if len(records) == 0 {
			return
		}
		for step := range slices.Chunk(records, settleStep) {
			c.settle(step...)
		}
		clear(records)
	}
}

// settle ends confirmed records. It must not block, since recordContext.Done waits for it.
func (c *Client) settle(records ...*Delivery) {
	var weight int64
	ended := records[:0] // leaves out those that their deadline has already ended
	c.mu.Lock()
	for _, d := range records {
		d.topic.takeBack(d, nil)
		weight += int64(d.weight)
		if d.async {
			c.settled++
		}
		if !d.ended {
			c.end(d, nil, true)
			ended = append(ended, d)
		}
	}
	c.announceChange()
	c.mu.Unlock()

	c.space.Release(weight)
	for _, d := range ended {
		c.report(d)
	}
	c.buffered.Add(-len(records))
}

// awaitConfirmations releases Client.mu until the records confirmed so far are
// settled, so that none of them is then called unknown.
func (c *Client) awaitConfirmations() {
	c.confirmed.mu.Lock()
	total := c.confirmed.total
	c.confirmed.mu.Unlock()
	for c.settled < total {
		c.awaitChange(nil)
	}
}

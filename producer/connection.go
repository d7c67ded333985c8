package producer

import (
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir/internal/client"
)

// A franz-go client never recovers from a refused producer ID, and never sends to a
// topic that was recreated. Purging the topic would restart its sequence numbers under
// the same producer ID, and a broker could then drop new records as repeats. So such a
// client is replaced. Each topic moves to the new one when the old one holds none of its records.

// reconnectAfter spaces out replacements while their cause lasts.
const reconnectAfter = 250 * time.Millisecond

// connection is a franz-go client. Client.mu guards users and broken.
type connection struct {
	*kgo.Client
	made   time.Time
	users  int  // records and lookups
	broken bool // the next lookup must replace it
}

// hooks keeps franz-go's callbacks out of Client's exported methods.
type hooks struct{ c *Client }

func (c *Client) connect() (*connection, error) {
	kafka, err := client.New(c.cfg.Cluster, []kgo.Opt{kgo.ProducerLinger(0)},
		kgo.RequiredAcks(kgo.AllISRAcks()),
		kgo.RecordPartitioner(kgo.BasicConsistentPartitioner(c.partitionerOf)),
		kgo.RecordDeliveryTimeout(c.cfg.DeliveryTimeout),
		kgo.ProducerBatchMaxBytes(int32(c.cfg.MaxBatchBytes)),
		// Callers wait on Client.space instead, where their contexts cannot cancel a batch.
		kgo.MaxBufferedRecords(math.MaxInt32),
		kgo.MaxBufferedBytes(0),
		kgo.WithHooks(hooks{c}),
	)
	if err != nil {
		return nil, err
	}
	return &connection{Client: kafka, made: time.Now()}, nil
}

// replaceIfBroken replaces the current connection if it is broken.
func (c *Client) replaceIfBroken() error {
	c.mu.Lock()
	old, broken := c.kafka, c.kafka.broken
	c.mu.Unlock()
	if !broken {
		return nil
	}
	time.Sleep(reconnectAfter - time.Since(old.made))
	fresh, err := c.connect()
	if err != nil {
		return err
	}
	c.mu.Lock()
	if c.kafka == old && c.running.Err() == nil {
		c.kafka, c.replaced = fresh, append(c.replaced, old)
	} else {
		defer fresh.Close() // Another lookup, or Close, came first.
	}
	c.mu.Unlock()
	return nil
}

// closeReplaced closes the replaced connections that are no longer in use.
func (c *Client) closeReplaced() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.replaced = slices.DeleteFunc(c.replaced, func(old *connection) bool {
		if old.users == 0 {
			c.workers.Go(old.Close)
		}
		return old.users == 0
	})
}

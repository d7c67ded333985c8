package output

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

// Writer writes outputs at least once. It connects when it is first used.
type Writer struct {
	Topics *Topics

	shared    connection
	alone     connection // for one caller at a time, whose records then share a batch with no others
	aloneTurn sync.Mutex
}

// connection is a client that is replaced when it has to be.
type connection struct {
	mu     sync.Mutex // guards the fields below
	cl     *kgo.Client
	closed bool
}

// Write returns nil once the brokers have all the records, of which there must be
// at least one. After an error, any of them may have been written.
func (w *Writer) Write(ctx context.Context, records *Records) error {
	if err := w.Topics.Check(records); err != nil {
		return err
	}
	err := w.write(ctx, &w.shared, records)
	if invalid(err) { // or another caller's record is
		w.aloneTurn.Lock()
		defer w.aloneTurn.Unlock()
		if ctx.Err() == nil {
			err = w.write(ctx, &w.alone, records)
		}
	}
	return err
}

func (w *Writer) write(ctx context.Context, c *connection, records *Records) error {
	cl, err := c.client(w.Topics)
	if err != nil {
		return err
	}
	failed, err := produce(ctx, cl, []*Records{records}, func() {})
	// A client remembers a batch limit, a topic's ID and a refused producer ID for life.
	if failed != "" && !invalid(err) && errors.As(err, new(*kerr.Error)) {
		c.retire(cl, func() { w.Topics.learn(failed, err) })
	}
	return err
}

func (c *connection) client(topics *Topics) (_ *kgo.Client, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return nil, kgo.ErrClientClosed
	}
	if c.cl == nil {
		c.cl, err = topics.connect(kgo.RecordDeliveryTimeout(10*time.Second), kgo.AllowIdempotentProduceCancellation())
	}
	return c.cl, err
}

// retire takes cl out of use, unless another caller has. It calls learn before there can be a new client.
func (c *connection) retire(cl *kgo.Client, learn func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.cl == cl {
		learn()
		c.cl = nil
		cl.Close()
	}
}

// Close closes the connections.
func (w *Writer) Close() {
	for _, c := range []*connection{&w.shared, &w.alone} {
		c.mu.Lock()
		if c.closed = true; c.cl != nil {
			c.cl.Close()
		}
		c.mu.Unlock()
	}
}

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

	mu     sync.Mutex // guards the fields below
	cl     *kgo.Client
	closed bool
}

// Write returns nil once the brokers have all the records, of which there must be
// at least one. After an error, any of them may have been written.
func (w *Writer) Write(ctx context.Context, records []*kgo.Record) error {
	for _, r := range records {
		if err := w.Topics.Check(r); err != nil {
			return err
		}
	}
	cl, err := w.client()
	if err != nil {
		return err
	}
	failed, err := produce(ctx, cl, records, func() {})
	// A client remembers a batch limit, a topic's ID and a refused producer ID for life.
	if failed != nil && w.retire(cl, err) {
		w.Topics.learn(failed, err)
		cl.Close()
	}
	return err
}

func (w *Writer) client() (_ *kgo.Client, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.closed {
		return nil, kgo.ErrClientClosed
	}
	if w.cl == nil {
		w.cl, err = w.Topics.connect(kgo.RecordDeliveryTimeout(10*time.Second), kgo.AllowIdempotentProduceCancellation())
	}
	return w.cl, err
}

// retire reports whether this caller has taken cl out of use, after a broker's refusal.
func (w *Writer) retire(cl *kgo.Client, err error) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.cl != cl || !errors.As(err, new(*kerr.Error)) {
		return false
	}
	w.cl = nil
	return true
}

// Close closes the connections.
func (w *Writer) Close() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.closed = true; w.cl != nil {
		w.cl.Close()
	}
}

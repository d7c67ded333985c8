// Package deadletter writes records to a dead-letter topic. Its headers are
// stored data, and are documented in docs/formats.md.
package deadletter

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/internal/client"
	"github.com/keyweir/keyweir/internal/guard"
)

// The headers of Kafka's own dead-letter queue. All hold text.
const (
	TopicHeader     = "__dlq.errors.topic"
	PartitionHeader = "__dlq.errors.partition"
	OffsetHeader    = "__dlq.errors.offset"
	GroupHeader     = "__dlq.errors.group"
	CountHeader     = "__dlq.errors.delivery.count"
	MessageHeader   = "__dlq.errors.message"
)

const (
	maxMessage   = 1024
	writeTimeout = 10 * time.Second
)

// ErrUnsent matches the failures of letters that never left for a broker.
var ErrUnsent = errors.New("not sent")

// Letter is a record that cannot succeed.
type Letter struct {
	Key, Value []byte
	Headers    keyweir.Headers
	Topic      string
	Partition  int32
	Offset     int64
	Timestamp  time.Time
	Group      string
	Attempts   int
	Err        error
}

// headers replaces those of an earlier round, but keeps the first origin of a
// replayed record. An origin in another topic came with forwarded headers, and
// would send a replay to the wrong place.
func (l Letter) headers() keyweir.Headers {
	h := l.Headers
	if origin, _ := h.Get(TopicHeader); string(origin) != l.Topic {
		h = h.With(TopicHeader, []byte(l.Topic)).
			With(PartitionHeader, strconv.AppendInt(nil, int64(l.Partition), 10)).
			With(OffsetHeader, strconv.AppendInt(nil, l.Offset, 10))
	}
	return h.With(GroupHeader, []byte(l.Group)).
		With(CountHeader, strconv.AppendInt(nil, int64(l.Attempts), 10)).
		With(MessageHeader, []byte(oneLine(guard.Text(l.Err, maxMessage))))
}

// Record returns the letter as a record for topic. It has no timestamp, and so gets
// the present time: with the original's, retention could take it at once.
func (l Letter) Record(topic string) *kgo.Record {
	return &kgo.Record{Topic: topic, Key: l.Key, Value: l.Value, Headers: l.headers()}
}

// oneLine escapes control characters, within the same limit.
func oneLine(text string) string {
	var b strings.Builder
	for _, r := range text {
		piece := string(r)
		if !strconv.IsPrint(r) {
			piece = strings.Trim(strconv.QuoteRune(r), "'")
		}
		if b.Len()+len(piece) > maxMessage {
			break
		}
		b.WriteString(piece)
	}
	return b.String()
}

// Writer writes to one dead-letter topic.
type Writer struct {
	cluster keyweir.Cluster
	topic   string
	cl      atomic.Pointer[kgo.Client]
	alone   sync.RWMutex // held for writing by a letter that needs a batch to itself
}

func connect(cluster keyweir.Cluster) (*kgo.Client, error) {
	return client.New(cluster, nil,
		kgo.RequiredAcks(kgo.AllISRAcks()),
		kgo.RecordPartitioner(kgo.StickyKeyPartitioner(nil)), // by key, so that a key's letters stay in order
		kgo.ProducerLinger(0),
		kgo.ProducerBatchMaxBytes(64<<20), // the broker decides: franz-go's own cap is below what a source may hold
		kgo.RecordDeliveryTimeout(writeTimeout),
		kgo.AllowIdempotentProduceCancellation(),
		kgo.MaxBufferedRecords(math.MaxInt32), // the calls that wait for letters bound these
		kgo.MaxBufferedBytes(0),
	)
}

// Open connects, and checks that the topic can keep dead letters.
func Open(ctx context.Context, cluster keyweir.Cluster, topic string) (*Writer, error) {
	cl, err := connect(cluster)
	if err != nil {
		return nil, err
	}
	if _, err := client.Check(ctx, cl, topic); err != nil {
		cl.Close()
		return nil, fmt.Errorf("DeadLetter.Topic: %w", err)
	}
	// A login that may only write cannot check this, and should still start.
	if settings, _ := client.Settings(ctx, cl, kmsg.ConfigResourceTypeTopic, topic); strings.Contains(settings["cleanup.policy"].Value, "compact") {
		cl.Close()
		return nil, fmt.Errorf("DeadLetter.Topic: topic %q is compacted, so a key's later dead letters would erase its earlier ones: set its cleanup.policy to delete", topic)
	}
	// A client that knows only its seeds tries each one's idle connection in turn,
	// with a growing wait, so after a cut the first letter would take seconds.
	cl.ForceMetadataRefresh()
	w := &Writer{cluster: cluster, topic: topic}
	w.cl.Store(cl)
	return w, nil
}

// Close closes the connections.
func (w *Writer) Close() { w.cl.Swap(nil).Close() }

// Write returns nil once the broker has the letter.
func (w *Writer) Write(ctx context.Context, l Letter) error {
	cl := w.cl.Load()
	if cl == nil {
		return fmt.Errorf("%w: %w", ErrUnsent, kgo.ErrClientClosed)
	}
	w.alone.RLock()
	err := w.send(ctx, cl, l)
	w.alone.RUnlock()
	if tooLarge(err) { // or its batch was
		w.alone.Lock()
		err = w.send(ctx, cl, l)
		w.alone.Unlock()
	}
	switch {
	case err == nil:
		return nil
	case tooLarge(err):
		return fmt.Errorf("topic %q is too small for a record of %d bytes and its headers: "+
			"raise the topic's max.message.bytes, or kgo.BrokerMaxWriteBytes if it is set: %w", w.topic, len(l.Key)+len(l.Value), err)
	case errors.Is(err, kerr.UnknownTopicID), errors.Is(err, kerr.ClusterAuthorizationFailed):
		w.replace(cl)
	}
	return client.TopicError(w.topic, err)
}

// replace is the only cure for a recreated topic or a refused producer ID, which
// a client remembers for life.
func (w *Writer) replace(old *kgo.Client) {
	fresh, err := connect(w.cluster)
	if err != nil {
		return
	}
	if !w.cl.CompareAndSwap(old, fresh) {
		old = fresh
	}
	old.Close()
}

func tooLarge(err error) bool {
	return errors.Is(err, kerr.MessageTooLarge) || errors.Is(err, kerr.RecordListTooLarge)
}

func (w *Writer) send(ctx context.Context, cl *kgo.Client, l Letter) error {
	if ctx.Err() != nil {
		return fmt.Errorf("%w: %w", ErrUnsent, context.Cause(ctx))
	}
	result := make(chan error, 1)
	// The record does not get ctx, whose end would fail other letters too.
	cl.Produce(context.Background(), l.Record(w.topic), func(_ *kgo.Record, err error) { result <- err })
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

package consumer_test

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/internal/dev/testkafka"
)

// lateRequest is a member's first request of a kind. The member sees its
// connection close, while the request is still on its way to the broker.
type lateRequest struct {
	key   kmsg.Key
	taken atomic.Bool
	held  chan *lateConn

	beforeEnd func() // if set, it runs before each EndTxn is sent
}

func delayFirst(cfg *consumer.Config, key kmsg.Key) *lateRequest {
	late := &lateRequest{key: key, held: make(chan *lateConn, 1)}
	cfg.Cluster.Options = append(cfg.Cluster.Options, kgo.Dialer(func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return &lateConn{Conn: conn, late: late}, nil
	}))
	return late
}

// arrive returns once the broker has answered the request.
func (l *lateRequest) arrive(t *testing.T) {
	c := await(t, "a request to delay", l.held)
	defer func() { _ = c.Conn.Close() }()
	if _, err := c.Conn.Write(*c.request.Load()); err != nil {
		t.Fatal(err)
	}
	if _, err := c.Conn.Read(make([]byte, 1)); err != nil {
		t.Fatal(err)
	}
}

type lateConn struct {
	net.Conn
	late    *lateRequest
	request atomic.Pointer[[]byte]
}

func (c *lateConn) Write(p []byte) (int, error) {
	key := kmsg.Key(binary.BigEndian.Uint16(p[4:]))
	if key == kmsg.EndTxn && c.late.beforeEnd != nil {
		c.late.beforeEnd()
	}
	if key == c.late.key && !c.late.taken.Swap(true) {
		c.request.Store(new(slices.Clone(p)))
		c.late.held <- c
	}
	if c.request.Load() != nil {
		return len(p), nil
	}
	return c.Conn.Write(p)
}

func (c *lateConn) Read(p []byte) (int, error) {
	if c.request.Load() != nil {
		return 0, io.EOF
	}
	return c.Conn.Read(p)
}

func (c *lateConn) Close() error {
	if c.request.Load() != nil {
		return nil
	}
	return c.Conn.Close()
}

func TestCommitThatArrivesLateUndoesNoTransaction(t *testing.T) {
	overAtOnce(t, []mode{cooperative, kip848}, func(t *testing.T, w *world) {
		in, out, cfg := w.Topic(1), w.Topic(1), w.exactConfig()
		late := delayFirst(&cfg, kmsg.OffsetCommit)
		m := w.start(cfg, emitting(in, out))
		testkafka.Eventually(t, "a commit with no outputs", late.taken.Load)
		w.load(in, 1, 10, 50)
		w.awaitCommit(in, 0, 50)
		late.arrive(t)
		if offset, _ := w.committed(in, 0); offset != 50 {
			t.Errorf("the commit went back from 50 to %d, so a crash would repeat outputs", offset)
		}
		m.stop()
		w.wantReceipts(out, 50)
	})
}

// Before Kafka 4.0, a producer keeps its epoch from one transaction to the next.
func TestOffsetsThatArriveLateJoinNoLaterTransaction(t *testing.T) {
	t.Parallel()
	w := newWorld(t, cooperative, testkafka.New(t))
	in, out, cfg := w.Topic(1), w.Topic(1), w.exactConfig()
	cfg.Cluster.Options = append(cfg.Cluster.Options, kgo.MaxVersions(kversion.V3_9_0()))
	late := delayFirst(&cfg, kmsg.TxnOffsetCommit)
	var second atomic.Bool
	ending, arrived := make(chan struct{}), make(chan struct{})
	late.beforeEnd = func() {
		if second.Swap(false) {
			close(ending)
			_ = wait(t.Context(), arrived)
		}
	}
	w.send(in, 0, "a")
	m := w.start(cfg, emitting(in, out))
	w.awaitCommit(in, 0, 1)
	second.Store(true)
	w.send(in, 0, "a")
	await(t, "the second transaction's end", ending)
	late.arrive(t)
	close(arrived)
	w.wantReceipts(out, 2)
	stored, err := w.Admin.FetchOffsets(kadm.RequireStable(t.Context()), w.group)
	if now, _ := stored.Lookup(in, 0); err != nil || now.At != 2 {
		t.Errorf("two records' outputs are committed with offset %d, so a crash would repeat one: %v", now.At, err)
	}
	m.stop()
}

func TestTransactionThatRanOutOfTimeGetsLongerForItsNextTry(t *testing.T) {
	if testing.Short() {
		t.Skip("waits out the limit of a commit twice")
	}
	t.Parallel()
	w := newWorld(t, cooperative, testkafka.New(t))
	in, out, cfg := w.Topic(1), w.Topic(1), w.exactConfig()
	var slow atomic.Bool
	tap(&cfg, func(key kmsg.Key, _ int) fate {
		if slow.Load() && (key == kmsg.Produce || key == kmsg.AddOffsetsToTxn) {
			time.Sleep(2600 * time.Millisecond) // together, more than a commit usually gets
		}
		return delivered
	})
	slow.Store(true)
	w.send(in, 0, "a")
	m := w.start(cfg, emitting(in, out))
	w.awaitCommit(in, 0, 1)
	slow.Store(false)
	m.stop()
	w.wantReceipts(out, 1)
}

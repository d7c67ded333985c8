package producer

import (
	"context"
	"fmt"
	"math"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/keyweir/keyweir/internal/dev/testkafka"
)

var quickRetries = []kgo.Opt{kgo.MetadataMinAge(10 * time.Millisecond), kgo.RetryBackoffFn(func(int) time.Duration { return time.Millisecond })}

func TestRetriableFailuresKeepAKeyInOrder(t *testing.T) {
	t.Parallel()
	cfg := withOptions(quickRetries...)
	cfg.MaxBatchBytes = 1024
	f := setUp(t, testkafka.Fake(t), cfg)
	requests := 0
	fault := f.kafka.Fake.Fault(kfake.Fault{Keys: produceKey, Err: kerr.NotEnoughReplicas, Count: 4,
		When: func(kmsg.Request) bool { requests++; return requests%3 == 0 }})
	want := make([]string, 1000)
	for i := range want {
		want[i] = fmt.Sprint("a:", i)
		f.SendAsync(f.ctx, want[i])
	}
	succeeds(t, f.client.Flush(f.ctx))
	f.wantLog(want...)
	if fault.Hits() == 0 {
		t.Error("no request failed")
	}
}

// lossyConn drops the connection in place of the next answer, once armed.
type lossyConn struct {
	net.Conn
	armed *atomic.Bool
}

func (c lossyConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if c.armed.CompareAndSwap(true, false) {
		_ = c.Close()
		return 0, net.ErrClosed
	}
	return n, err
}

func lossyFixture(t *testing.T, kafka *testkafka.Cluster) (*fixture, *atomic.Bool) {
	armed := new(atomic.Bool)
	cfg := withOptions(append([]kgo.Opt{kgo.DisableClientMetrics(), kgo.Dialer(func(ctx context.Context, network, host string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, host)
		if err != nil {
			return nil, err
		}
		return lossyConn{conn, armed}, nil
	})}, quickRetries...)...)
	f := setUp(t, kafka, cfg)
	f.send("a:1")
	return f, armed
}

func TestLostAnswerLeavesOneCopy(t *testing.T) {
	t.Parallel()
	f, lose := lossyFixture(t, testkafka.New(t))
	lose.Store(true)
	f.send("a:2", "a:3")
	f.wantLog("a:1", "a:2", "a:3")
	if lose.Load() {
		t.Error("no answer was lost")
	}
}

func TestRefusedRetryOfAStoredBatchIsUnknown(t *testing.T) {
	for _, doubt := range []string{"lost answer", "timeout after append"} {
		t.Run(doubt, func(t *testing.T) {
			t.Parallel()
			f, lose := lossyFixture(t, testkafka.Fake(t))
			requests := map[kmsg.Request]bool{} // When is asked more than once about each.
			f.kafka.Fake.Fault(kfake.Fault{Keys: produceKey, Err: kerr.TopicAuthorizationFailed,
				When: func(r kmsg.Request) bool { requests[r] = true; return len(requests) == 2 }})
			if doubt == "lost answer" {
				lose.Store(true)
			} else {
				f.rejectNext(kerr.RequestTimedOut)
			}
			fails(t, f.Send(f.ctx, "a:2"), ErrUnknown, kerr.TopicAuthorizationFailed)
			f.send("a:3")
			f.wantLog("a:1", "a:2", "a:3")
		})
	}
}

func TestCancellationFailsNoOtherCallersRecord(t *testing.T) {
	f := setUp(t, testkafka.Fake(t), Config{})
	arrived, release := f.stall()
	ctx, cancel := context.WithCancel(f.ctx)
	result := make(chan error)
	go func() { result <- f.Send(ctx, "a:1") }()
	<-arrived
	f.SendAsync(ctx, "b:1") // first in the batch that waits
	f.SendAsync(f.ctx, "c:1")
	cancel()
	fails(t, <-result, ErrUnknown, context.Canceled)
	release()
	succeeds(t, f.client.Flush(f.ctx))
	f.send("a:2")
	f.wantLog("a:1", "b:1", "c:1", "a:2")
}

func TestFullBufferWaitsAndACancelledWaitBlocksTheKey(t *testing.T) {
	f := setUp(t, testkafka.Fake(t), Config{MaxBufferedBytes: 2048})
	arrived, release := f.stall()
	large := "a:" + strings.Repeat("x", 1500)
	first := f.SendAsync(f.ctx, large)
	<-arrived
	ctx, cancel := context.WithTimeout(f.ctx, 20*time.Millisecond)
	defer cancel()
	f.SendAsync(ctx, "a:2")
	release()
	succeeds(t, first.Wait(f.ctx))
	f.SendAsync(f.ctx, "a:3")
	fails(t, f.client.Flush(f.ctx), ErrNotWritten, context.DeadlineExceeded, ErrEarlierFailure)
	f.wantLog(large)
}

func TestTimeLimitEndsASendWithTheBrokersGone(t *testing.T) {
	t.Parallel()
	f := setUp(t, testkafka.Fake(t), Config{DeliveryTimeout: time.Second})
	f.send("a:1")
	f.kafka.Fake.Close()
	d := f.SendAsync(f.ctx, "b:1")
	mentions(t, f.Send(f.ctx, "a:2"), "check that the brokers are up")
	mentions(t, d.Wait(f.ctx), ErrTimeout.Error())
	succeeds(t, f.client.Close(f.ctx))
}

func TestTimedOutRecordThatArrivesLateKeepsItsPlace(t *testing.T) {
	t.Parallel()
	f := setUp(t, testkafka.Fake(t), Config{DeliveryTimeout: time.Second})
	_, release := f.stall()
	fails(t, f.Send(f.ctx, "a:1"), ErrUnknown, ErrTimeout)
	next := f.SendAsync(f.ctx, "a:2")
	release()
	succeeds(t, next.Wait(f.ctx))
	f.wantLog("a:1", "a:2")
}

func TestAsynchronousRecordConfirmedAfterItsTimeLimitIsReportedOnce(t *testing.T) {
	t.Parallel()
	f := setUp(t, testkafka.Fake(t), Config{DeliveryTimeout: time.Second})
	_, release := f.stall()
	late := f.SendAsync(f.ctx, "a:1")
	fails(t, f.client.Flush(f.ctx), ErrUnknown, ErrTimeout)
	release()
	f.send("a:2")
	succeeds(t, f.client.Close(f.ctx))
	fails(t, late.Wait(f.ctx), ErrUnknown, ErrTimeout)
	f.wantLog("a:1", "a:2")
}

func TestLongestTimeLimitDoesNotOverflow(t *testing.T) {
	f := setUp(t, testkafka.Fake(t), Config{DeliveryTimeout: math.MaxInt64})
	f.send("a:1")
	f.wantLog("a:1")
}

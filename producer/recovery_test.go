package producer

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/keyweir/keyweir/internal/dev/testkafka"
)

func uncompressed() Config {
	return withOptions(kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.ProducerLinger(20*time.Millisecond))
}

// sendBurst sends n values of about 1 kB on 7 keys, and returns them.
func (f *fixture) sendBurst(n int) []string {
	values := make([]string, n)
	for i := range values {
		values[i] = fmt.Sprintf("%d:%d/%s", i%7, i, strings.Repeat("x", 1000))
		f.SendAsync(f.ctx, values[i])
	}
	return values
}

func TestBatchesFitALimitThatTheLoginMayNotRead(t *testing.T) {
	f := setUp(t, testkafka.New(t), uncompressed(), "max.message.bytes=262144")
	if f.kafka.Fake != nil {
		f.kafka.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.DescribeConfigs}, Err: kerr.TopicAuthorizationFailed, Count: -1})
	}
	want := f.sendBurst(4000)
	succeeds(t, f.client.Close(f.ctx))
	f.wantLog(want...)
}

func TestBatchesFitRedpandasDefaultLimit(t *testing.T) {
	f := setUp(t, testkafka.New(t), uncompressed(), "max.message.bytes=1048576")
	half := "a:" + strings.Repeat("x", 524_246) // Two make a batch of 1,048,581 bytes, which is within Kafka's default.
	f.send("a:1")
	succeeds(t, f.SendMany(f.ctx, []string{half, half}))
	f.wantLog("a:1", half, half)
}

func TestSendsFollowALimitThatChangesWhileRunning(t *testing.T) {
	f := setUp(t, testkafka.New(t), uncompressed())
	probe, probes := &kgo.Record{Topic: f.name, Value: make([]byte, 100_000)}, 0
	random := rand.NewChaCha8([32]byte{})
	_, _ = random.Read(probe.Value)
	setLimit := func(limit string, fits bool) {
		_, err := f.kafka.Admin.AlterTopicConfigs(f.ctx, []kadm.AlterConfig{{Name: "max.message.bytes", Value: &limit}}, f.name)
		succeeds(t, err)
		testkafka.Eventually(t, "the new limit", func() bool {
			written := f.kafka.Client.ProduceSync(f.ctx, probe).FirstErr() == nil
			if written {
				probes++
			}
			return written == fits
		})
	}
	large := "a:" + strings.Repeat("x", 100_000)
	f.send(large)
	setLimit("20000", false)
	want := append([]string{large}, f.sendBurst(500)...)
	succeeds(t, f.client.Flush(f.ctx))
	fails(t, f.Send(f.ctx, large), ErrNotWritten, ErrTooLarge)
	setLimit("200000", true)
	f.send(large)
	got := slices.DeleteFunc(f.logged(), func(v string) bool { return v == string(probe.Value) })
	if want = append(want, large); !slices.Equal(got, want) {
		t.Errorf("the log has %d records besides %d probes, want %d in order", len(got), probes, len(want))
	}
}

func TestRecordOverTheTopicsLimitFailsOnlyItsKey(t *testing.T) {
	f := setUp(t, testkafka.New(t), uncompressed(), "max.message.bytes=2000")
	got := failuresOf(t, f.SendMany(f.ctx, []string{"a:1", "b:1", "a:" + strings.Repeat("x", 3000), "b:2", "a:3", "b:3"}))
	if len(got.Records) != 2 {
		t.Fatalf("got %v, want two failures", got.Records)
	}
	fails(t, got.Records[0], ErrNotWritten, ErrTooLarge)
	fails(t, got.Records[1], ErrNotWritten, ErrEarlierFailure)
	f.wantLog("a:1", "b:1", "b:2", "b:3")
}

func TestQueuedRecordEndsAtItsDeadlineOrOnClose(t *testing.T) {
	for cause, end := range map[error]func(*Client){
		ErrTimeout: func(c *Client) { c.expire(time.Now().Add(time.Hour)) },
		ErrClosed:  func(c *Client) { _ = c.Close(cancelled()) },
	} {
		f := setUp(t, testkafka.Fake(t), Config{})
		f.rejectNext(kerr.MessageTooLarge)
		f.send("a:1")
		arrived, _ := f.stall()
		sent := f.SendAsync(f.ctx, "a:2")
		<-arrived
		waiting := f.SendAsync(f.ctx, "a:3")
		end(f.client)
		fails(t, sent.Wait(f.ctx), ErrUnknown, cause)
		fails(t, waiting.Wait(f.ctx), ErrNotWritten, cause)
	}
}

func (f *fixture) recreate(partitions int) {
	_, err := f.kafka.Admin.DeleteTopic(f.ctx, f.name)
	succeeds(f.t, err)
	f.kafka.Create(f.name, partitions)
}

// noticeRecreation makes franz-go refresh its metadata, as it does every 30 seconds.
func (f *fixture) noticeRecreation() {
	f.client.kafka.ForceMetadataRefresh()
	f.kafka.Log.Wait("deleted and recreated")
}

func TestFirstSendsToARecreatedTopicAreWritten(t *testing.T) {
	for _, noticed := range []bool{false, true} {
		t.Run(fmt.Sprint("noticed=", noticed), func(t *testing.T) {
			t.Parallel()
			f := setUp(t, testkafka.New(t), Config{})
			if !noticed && !sendsByTopicID(f.ctx, f.kafka.Client) {
				t.Skip("these brokers take records by their topic's name")
			}
			other := For(f.client, textTopic(f.kafka.Topic(1)))
			f.send("a:old")
			succeeds(t, other.Send(f.ctx, "a:1"))
			f.recreate(1)
			if noticed {
				f.noticeRecreation()
			}
			want := f.sendBurst(50)
			succeeds(t, other.Send(f.ctx, "a:2"))
			succeeds(t, f.client.Close(f.ctx))
			f.wantLog(want...)
			if n := f.kafka.Count(other.state.name); n != 2 {
				t.Errorf("the other topic has %d records, want 2", n)
			}
		})
	}
}

// A record sent by name reaches the new topic with sequence number 0. If the next one
// had the same producer ID and number, the broker would drop it as a repeat.
func TestRecreatedTopicLosesNothingOnBrokersThatTakeTopicNames(t *testing.T) {
	t.Parallel()
	versions := kversion.Stable()
	versions.SetMaxKeyVersion(kmsg.Produce.Int16(), 11)
	f := setUp(t, testkafka.New(t, kfake.NumBrokers(1)), withOptions(kgo.MaxVersions(versions)))
	f.recreate(2)
	if f.state.partitioner.Partition([]byte("a"), 2) == f.state.partitioner.Partition([]byte("d"), 2) {
		t.Fatal("the test needs keys in different partitions")
	}
	f.send("d:old")
	f.recreate(2)
	f.send("a:1")
	f.noticeRecreation()
	f.send("a:2")
	f.wantLog("a:1", "a:2")
}

func TestRecordThatMayBeInARecreatedTopicIsNotSentTwice(t *testing.T) {
	t.Parallel()
	versions := kversion.Stable()
	versions.SetMaxKeyVersion(kmsg.Produce.Int16(), 11)
	f := setUp(t, testkafka.Fake(t, kfake.NumBrokers(1)), withOptions(kgo.MaxVersions(versions)))
	f.send("a:old")
	f.recreate(1)
	arrived, release := f.stall()
	d := f.SendAsync(f.ctx, "a:1")
	<-arrived
	f.noticeRecreation()
	err := d.Wait(f.ctx)
	fails(t, err, ErrUnknown)
	mentions(t, err, "deleted and created again")
	release()
	f.send("a:2")
}

func TestClientGoesOnAfterItsProducerIDWasRefused(t *testing.T) {
	for _, refusal := range []*kerr.Error{kerr.ClusterAuthorizationFailed, kerr.UnknownServerError} {
		t.Run(refusal.Message, func(t *testing.T) {
			t.Parallel()
			f := setUp(t, testkafka.Fake(t), Config{})
			fault := f.kafka.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.InitProducerID}, Err: refusal, Count: -1})
			for range 2 {
				fails(t, f.Send(f.ctx, "a:1"), ErrNotWritten, refusal)
			}
			fault.Remove()
			f.send("a:2")
			f.wantLog("a:2")
			testkafka.Eventually(t, "the old connections to close", func() bool {
				f.client.mu.Lock()
				defer f.client.mu.Unlock()
				return len(f.client.replaced) == 0
			})
		})
	}
}

const manyKeys = 17_000

func TestSenderThatNeverWaitsRecoversFromAMissingTopic(t *testing.T) {
	t.Parallel()
	var failures atomic.Int64
	f := setUp(t, testkafka.New(t), Config{OnFailure: func(*Error) { failures.Add(1) }})
	name := testkafka.Name("missing")
	missing := For(f.client, textTopic(name))
	for i := range manyKeys {
		missing.SendAsync(f.ctx, fmt.Sprint(i))
	}
	if failures.Load() != manyKeys {
		t.Fatalf("the callback had %d failures, want %d", failures.Load(), manyKeys)
	}
	f.send("0:1")
	f.kafka.Create(name, 1)
	succeeds(t, missing.SendMany(f.ctx, []string{"0", fmt.Sprint(manyKeys - 1)}))
	if got := failuresOf(t, f.client.Flush(f.ctx)); got.NotWritten != manyKeys {
		t.Errorf("Flush returned %v, want every failure", got)
	}
}

// pausableConn writes nothing while network is locked.
type pausableConn struct {
	net.Conn
	network *sync.RWMutex
}

func (c pausableConn) Write(p []byte) (int, error) {
	c.network.RLock()
	defer c.network.RUnlock()
	return c.Conn.Write(p)
}

func TestSenderThatNeverWaitsRecoversFromAnOutage(t *testing.T) {
	t.Parallel()
	var failures atomic.Int64
	proceed := make(chan struct{})
	var network sync.RWMutex
	cfg := withOptions(kgo.Dialer(func(ctx context.Context, protocol, host string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, protocol, host)
		if err != nil {
			return nil, err
		}
		return pausableConn{conn, &network}, nil
	}))
	cfg.OnFailure = func(*Error) {
		<-proceed
		failures.Add(1)
	}
	f := setUp(t, testkafka.New(t), cfg)
	f.send("a:1")
	network.Lock()
	for i := range manyKeys {
		f.SendAsync(f.ctx, fmt.Sprint(i))
	}
	f.client.expire(time.Now().Add(time.Hour))
	network.Unlock()
	err := f.Send(f.ctx, "0:2")
	close(proceed)
	fails(t, err, ErrNotWritten, ErrEarlierFailure) // The callback had not returned.
	testkafka.Eventually(t, "a send to succeed", func() bool { return f.blockedKeys() == 0 && f.Send(f.ctx, "0:3") == nil })
	if failures.Load() != manyKeys {
		t.Errorf("the callback had %d failures, want %d", failures.Load(), manyKeys)
	}
}

// contextChecker notes what a record's context says before the record is placed, and after its answer.
type contextChecker struct {
	t         *testing.T
	cancelled atomic.Int64
}

type firstDone struct{}

func (*contextChecker) OnProduceRecordBuffered(r *kgo.Record) {
	r.Context = context.WithValue(r.Context, firstDone{}, r.Context.Done())
}

func (h *contextChecker) OnProduceRecordUnbuffered(r *kgo.Record, err error) {
	if !errors.Is(err, context.Canceled) {
		return
	}
	h.cancelled.Add(1)
	if done := r.Context.Done(); done != r.Context.Value(firstDone{}) || r.Context.Err() == nil {
		h.t.Error("Done changed its channel, or Err is nil after the cancellation")
	}
}

func TestRecordContextKeepsTheContractOfAContext(t *testing.T) {
	checker := &contextChecker{t: t}
	news := &lateNews{failed: make(chan struct{}), release: make(chan struct{})}
	f := setUp(t, testkafka.Fake(t), withOptions(kgo.WithHooks(checker, news)))
	f.rejectNext(kerr.MessageTooLarge)
	f.SendAsync(f.ctx, "a:1")
	<-news.failed
	f.SendAsync(f.ctx, "a:2")
	testkafka.Eventually(t, "the next batch to wait", f.someoneWaits)
	close(news.release)
	succeeds(t, f.client.Flush(f.ctx))
	f.wantLog("a:1", "a:2")
	if checker.cancelled.Load() != 1 {
		t.Errorf("%d records were cancelled, want the second", checker.cancelled.Load())
	}
}

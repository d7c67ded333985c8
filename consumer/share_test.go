package consumer_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/internal/client"
	"github.com/keyweir/keyweir/internal/dev/testkafka"
)

const shortLock = time.Second

// shareWorld has locks of shortLock, unless longLocks is set.
func shareWorld(t *testing.T, longLocks bool) *world {
	t.Parallel()
	if longLocks {
		return newWorld(t, shared, testkafka.New(t))
	}
	millis := strconv.Itoa(int(shortLock.Milliseconds()))
	w := newWorld(t, shared, testkafka.New(t, kfake.BrokerConfigs(map[string]string{"group.share.record.lock.duration.ms": millis})))
	if testkafka.Real() { // kfake ignores the group's own setting
		w.setShareGroup("share.record.lock.duration.ms", millis)
	}
	return w
}

func (w *world) setShareGroup(name, value string) {
	w.t.Helper()
	req := kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: w.group,
		Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: name, Value: &value}},
	}}}
	resp, err := req.RequestWith(testkafka.Context(w.t), w.Client)
	if err != nil || resp.Resources[0].ErrorCode != 0 {
		w.t.Fatalf("setting %s: %v, %+v", name, err, resp)
	}
	for _, broker := range w.Client.DiscoveredBrokers() {
		testkafka.Eventually(w.t, "the setting to reach the broker", func() bool {
			settings, _ := client.Settings(testkafka.Context(w.t), broker, kmsg.ConfigResourceTypeGroupConfig, w.group)
			return settings[name].Value == value
		})
	}
}

// mortal is a member whose death, as the brokers see it, is a SIGKILL's:
// its connections close, and it never says another word.
type mortal struct {
	mu    sync.Mutex
	conns []net.Conn
	dead  bool
	*member
	died chan struct{}
}

func (w *world) startMortal(cfg consumer.Config, handler func(*mortal) consumer.Handler) *mortal {
	p := w.prepareMortal(cfg, handler)
	p.run()
	return p
}

func (w *world) prepareMortal(cfg consumer.Config, handler func(*mortal) consumer.Handler) *mortal {
	p := &mortal{died: make(chan struct{})}
	cfg.DrainTimeout = time.Millisecond
	cfg.Cluster.Options = []kgo.Opt{kgo.RequestRetries(0), kgo.Dialer(func(ctx context.Context, network, host string) (net.Conn, error) {
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.dead {
			return nil, net.ErrClosed
		}
		conn, err := new(net.Dialer).DialContext(ctx, network, host)
		if err == nil {
			p.conns = append(p.conns, conn)
		}
		return conn, err
	})}
	p.member = w.prepare(cfg, handler(p))
	p.seen = true
	return p
}

func (p *mortal) run() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.member.run()
	p.t.Cleanup(func() { p.cancel(); _ = p.result() }) // the dead cannot stop cleanly
}

// cutConnections is a blip, after which it reconnects.
func (p *mortal) cutConnections() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, conn := range p.conns {
		_ = conn.Close() // some are closed already
	}
}

func (p *mortal) hasDied() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.dead
}

func (p *mortal) kill() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.dead {
		return
	}
	p.dead = true
	for _, conn := range p.conns {
		_ = conn.Close() // some are closed already
	}
	p.cancel()
	close(p.died)
}

func TestShareRecordsOfAKilledMemberGoToAnother(t *testing.T) {
	w := shareWorld(t, false)
	topic, j := w.Topic(1), w.journal()
	w.load(topic, 1, 10, 100)
	cfg := w.config()
	cfg.Concurrency = 8 // and a quarter more waiting
	var taken sync.WaitGroup
	taken.Add(8)
	a := w.startMortal(cfg, func(*mortal) consumer.Handler {
		return j.handle(topic, func(ctx context.Context, m message) error {
			if m.Offset < 100 {
				return nil
			}
			taken.Done()
			return wait(ctx, nil)
		})
	})
	j.await(100)
	w.load(topic, 1, 10, 10)
	taken.Wait()

	w.start(w.config(), j.handle(topic, nil))
	testkafka.Eventually(t, "A to hold ten records", func() bool { return a.Status().Held == 10 })
	w.load(topic, 1, 10, 10)
	j.await(110)
	a.kill()
	j.exactlyOnce(120)
	for i, m := range j.messages()[100:] {
		if early := i < 10; early != (m.Offset >= 110) || !early && m.Attempt < 2 {
			t.Errorf("B's call %d had offset %d on attempt %d, want 110 to 119 and then 100 to 109 redelivered", i, m.Offset, m.Attempt)
		}
	}
}

func TestShareMembersOutnumberPartitionsAndAllWork(t *testing.T) {
	w := shareWorld(t, true)
	const members, each = 8, 4
	topic, j := w.Topic(3), w.journal()
	w.load(topic, 3, 30, 600)
	cfg := w.config()
	cfg.Concurrency = each
	var working atomic.Int32
	all := make(chan struct{})
	for range members {
		first := sync.OnceFunc(func() {
			if working.Add(1) == members {
				close(all)
			}
		})
		w.start(cfg, j.handle(topic, func(ctx context.Context, _ message) error {
			first()
			return wait(ctx, all) // which only works if no member hoards
		}))
	}
	j.exactlyOnce(600)
}

func TestShareCallOfThreeLockPeriodsIsDeliveredOnce(t *testing.T) {
	w := shareWorld(t, false)
	topic, j := w.Topic(1), w.journal()
	var calls atomic.Int32
	started, finish := make(chan struct{}), make(chan struct{})
	handler := j.handle(topic, func(ctx context.Context, m message) error {
		if m.Key != "slow" {
			return nil
		}
		if calls.Add(1) == 1 {
			close(started)
		}
		return wait(ctx, finish)
	})
	w.send(topic, 0, "slow")
	a := w.start(w.config(), handler)
	await(t, "the slow call", started)
	over := time.After(3 * shortLock)
	w.load(topic, 1, 10, 500)
	j.await(500) // the slow call does not keep its member from taking more
	b := w.start(w.config(), handler)
	<-over
	close(finish)
	j.exactlyOnce(501)
	a.stop()
	b.stop()
	if s := a.Status(); calls.Load() != 1 || s.Renewals < 3 || s.LocksLost+s.AckFailures+s.Redeliveries+b.Status().Redeliveries != 0 {
		t.Errorf("%d calls for the slow record, and status %+v", calls.Load(), s)
	}
}

func TestShareTenRestartsInARowLoseAndRepeatNothing(t *testing.T) {
	w := shareWorld(t, true)
	const total = 1500
	topic, j := w.Topic(2), w.journal()
	w.load(topic, 2, 50, total)
	cfg := w.config()
	cfg.Concurrency = 8
	for round := range 10 {
		// Calls are running when the stop begins, and succeed during it.
		stopping, busy := make(chan struct{}), make(chan struct{})
		goal, isBusy := j.count()+40, sync.OnceFunc(func() { close(busy) })
		m := w.start(cfg, j.handle(topic, func(ctx context.Context, _ message) error {
			if j.count() < goal {
				return nil
			}
			isBusy()
			return wait(ctx, stopping)
		}))
		await(t, fmt.Sprint("member ", round, " to be busy"), busy)
		m.cancel()
		testkafka.Eventually(t, "the stop to begin", func() bool { return m.Status().State == consumer.StateStopping })
		close(stopping)
		m.stop()
	}
	w.start(cfg, j.handle(topic, nil))
	j.exactlyOnce(total)
}

func TestShareRetriesOutlastTheDeliveryLimit(t *testing.T) {
	w := shareWorld(t, true)
	topic, j := w.Topic(1), w.journal()
	w.send(topic, 0, "stubborn")
	m := w.start(w.config(), j.handle(topic, func(_ context.Context, m message) error {
		if m.Attempt < 9 {
			return errors.New("not yet")
		}
		return nil
	}))
	j.exactlyOnce(1)
	if s := m.Status(); s.Redeliveries != 0 || s.Topics[0].Retries != 8 {
		t.Errorf("status %+v, want 8 retries within one delivery", s)
	}
}

func TestShareGroupStartsAtTheEarliestAndReadsOnlyCommitted(t *testing.T) {
	w := shareWorld(t, true)
	topic, j := w.Topic(1), w.journal()
	writer, err := client.New(w.Cluster.Cluster, nil, kgo.TransactionalID(testkafka.Name("txn")))
	if err != nil {
		t.Fatal(err)
	}
	defer writer.Close()
	ctx := testkafka.Context(t)
	for _, key := range []string{"first", "aborted", "last"} {
		err := errors.Join(writer.BeginTransaction(),
			writer.ProduceSync(ctx, &kgo.Record{Topic: topic, Key: []byte(key), Value: []byte("v")}).FirstErr(),
			writer.EndTransaction(ctx, key != "aborted"))
		if err != nil {
			t.Fatal(err)
		}
	}
	m := w.start(w.config(), j.handle(topic, nil))
	j.await(2)
	m.stop()
	j.exactlyOnce(2)
	if slices.ContainsFunc(j.messages(), func(m message) bool { return m.Key == "aborted" }) {
		t.Error("an aborted record was handled")
	}
}

func TestShareGroupKeepsItsOwnSettingsAndSaysSo(t *testing.T) {
	w := shareWorld(t, true)
	topic, j := w.Topic(1), w.journal()
	w.send(topic, 0, "old")
	w.setShareGroup("share.auto.offset.reset", "latest")
	w.start(w.config(), j.handle(topic, nil))
	w.Log.Wait("keeping the group's own setting", "kafka-configs.sh", "share.auto.offset.reset=earliest")
	testkafka.Eventually(t, "a new record to be handled", func() bool {
		w.send(topic, 0, "new")
		return j.count() > 0
	})
	if slices.ContainsFunc(j.messages(), func(m message) bool { return m.Key == "old" }) {
		t.Error("the group did not start at the latest record")
	}
}

package producer

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/internal/dev/testkafka"
)

func TestBadConfigNamesTheField(t *testing.T) {
	cluster := keyweir.Cluster{Brokers: []string{"127.0.0.1:9092"}}
	with := func(opt kgo.Opt) Config {
		return Config{Cluster: keyweir.Cluster{Brokers: cluster.Brokers, Options: []kgo.Opt{opt}}}
	}
	for want, cfg := range map[string]Config{
		"Cluster.Brokers":                    {},
		"Config.DeliveryTimeout":             {Cluster: cluster, DeliveryTimeout: 30},
		"Config.MaxBufferedBytes is -1":      {Cluster: cluster, MaxBufferedBytes: -1},
		"Config.MaxBufferedBytes is 2000":    {Cluster: cluster, MaxBufferedBytes: 2000, MaxBatchBytes: 4000},
		"Config.MaxBatchBytes":               {Cluster: cluster, MaxBatchBytes: 1 << 30},
		"DisableIdempotentWrite":             with(kgo.DisableIdempotentWrite()),
		"AllowIdempotentProduceCancellation": with(kgo.AllowIdempotentProduceCancellation()),
	} {
		_, err := New(cfg)
		mentions(t, err, want)
	}
}

func TestSendsDoNotLingerByDefault(t *testing.T) {
	f := setUp(t, testkafka.New(t), Config{})
	if linger := f.client.kafka.OptValue(kgo.ProducerLinger); linger != time.Duration(0) {
		t.Errorf("the linger is %v", linger)
	}
}

func TestMissingTopicIsNamedAndWorksOnceCreated(t *testing.T) {
	t.Parallel()
	f := setUp(t, testkafka.New(t), Config{})
	name := testkafka.Name("missing")
	missing := For(f.client, textTopic(name))
	for i := range 100 {
		missing.SendAsync(f.ctx, fmt.Sprint(i))
	}
	err := f.client.Flush(f.ctx)
	fails(t, err, ErrNotWritten, kerr.UnknownTopicOrPartition)
	mentions(t, err, "create it")
	f.kafka.Create(name, 1)
	succeeds(t, missing.Send(f.ctx, "1"))
}

func TestUnreachableBrokerIsNamed(t *testing.T) {
	t.Parallel()
	f := setUp(t, testkafka.Fake(t), Config{})
	f.kafka.Fake.Close()
	err := f.SendMany(f.ctx, []string{"a:1", "b:1"})
	fails(t, err, ErrNotWritten)
	mentions(t, err, "check Cluster.Brokers")
}

func TestRefusedLoginIsNamed(t *testing.T) {
	t.Parallel()
	fake, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "t"), kfake.EnableSASL(), kfake.Superuser("PLAIN", "user", "right"))
	succeeds(t, err)
	t.Cleanup(fake.Close)
	send := func(password string) error {
		return For(newClient(t, Config{Cluster: keyweir.Cluster{
			Brokers: fake.ListenAddrs(),
			SASL:    plain.Auth{User: "user", Pass: password}.AsMechanism(),
			Logger:  slog.New(slog.DiscardHandler),
		}}), textTopic("t")).Send(testkafka.Context(t), "a:1")
	}
	succeeds(t, send("right"))
	mentions(t, send("wrong"), "Cluster.SASL")
}

func TestCloseFlushesAndRefusesLaterSends(t *testing.T) {
	f := setUp(t, testkafka.New(t), Config{})
	f.SendAsync(f.ctx, "a:1")
	f.SendAsync(f.ctx, "a:2")
	succeeds(t, f.client.Close(f.ctx))
	fails(t, f.Send(f.ctx, "a:3"), ErrNotWritten, ErrClosed)
	succeeds(t, f.client.Close(f.ctx))
	f.wantLog("a:1", "a:2")
}

func TestFlushAndCloseReportWhatIsUnanswered(t *testing.T) {
	t.Parallel()
	f := setUp(t, testkafka.Fake(t), Config{})
	arrived, _ := f.stall()
	f.SendAsync(f.ctx, "a:1")
	<-arrived
	d := f.SendAsync(f.ctx, "b:1")
	fails(t, d.Wait(cancelled()), ErrUnknown, context.Canceled)
	err := f.client.Flush(cancelled())
	fails(t, err, ErrUnknown, context.Canceled)
	mentions(t, err, "2 unanswered")

	err = f.client.Close(cancelled())
	fails(t, err, ErrUnknown, ErrClosed)
	if got := failuresOf(t, err); got.Unknown != 2 || len(got.Records) != 2 {
		t.Errorf("got %v, want both records", got)
	}
}

func TestCloseDuringSendsLosesNoConfirmedRecord(t *testing.T) {
	f := setUp(t, testkafka.New(t), Config{MaxBufferedBytes: 4096})
	var (
		sending   sync.WaitGroup
		confirmed atomic.Int64
	)
	for i := range 32 {
		sending.Go(func() {
			for f.Send(f.ctx, fmt.Sprint(i%4)) == nil {
				confirmed.Add(1)
			}
		})
	}
	testkafka.Eventually(t, "some sends", func() bool { return confirmed.Load() > 200 })
	succeeds(t, f.client.Close(f.ctx))
	sending.Wait()
	if got := f.kafka.Count(f.name); got != int(confirmed.Load()) {
		t.Errorf("%d sends were confirmed, and the log has %d", confirmed.Load(), got)
	}
}

func TestAsynchronousTombstoneKeepsItsPlace(t *testing.T) {
	t.Parallel()
	f := setUp(t, testkafka.New(t), Config{})
	f.SendAsync(f.ctx, "k:1")
	f.DeleteAsync(f.ctx, "k")
	f.SendAsync(f.ctx, "k:2")
	succeeds(t, f.client.Flush(f.ctx))
	for i, r := range f.kafka.Read(f.name, 3) {
		if string(r.Key) != "k" || (r.Value == nil) != (i == 1) {
			t.Errorf("record %d is %q=%q", i, r.Key, r.Value)
		}
	}
}

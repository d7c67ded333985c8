package deadletter

import (
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/keyweir/keyweir/internal/dev/testkafka"
)

// notingListener keeps the broker's end of each connection.
type notingListener struct {
	net.Listener
	conns *sync.Map
}

func (l notingListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err == nil {
		l.conns.Store(conn, nil)
	}
	return conn, err
}

func TestFirstLetterAfterACutDoesNotWaitOutEachSeed(t *testing.T) {
	var conns sync.Map
	c := testkafka.Fake(t, kfake.NumBrokers(5), kfake.ListenFn(func(network, address string) (net.Listener, error) {
		l, err := net.Listen(network, address)
		return notingListener{l, &conns}, err
	}))
	topic := c.Topic(1)
	c.Fake.ControlKey(int16(kmsg.Metadata), func(req kmsg.Request) (kmsg.Response, error, bool) {
		if c.Fake.KeepControl(); req.(*kmsg.MetadataRequest).Topics == nil {
			t.Error("all of the cluster's topics were asked for")
		}
		return nil, nil, false
	})
	var waits atomic.Int32
	c.Options = append(c.Options, kgo.RetryBackoffFn(func(int) time.Duration { waits.Add(1); return time.Millisecond }))
	w, err := Open(testkafka.Context(t), c.Cluster, topic)
	if err != nil {
		t.Fatal(err)
	}
	defer w.Close()
	testkafka.Eventually(t, "the writer to know the brokers", func() bool { return len(w.cl.Load().DiscoveredBrokers()) == 5 })
	for conn := range conns.Range {
		_ = conn.(net.Conn).Close()
	}
	waits.Store(0)
	if err := w.Write(testkafka.Context(t), Letter{Err: errors.New("no")}); err != nil || waits.Load() > 1 {
		t.Errorf("got %v after %d waits", err, waits.Load())
	}
}

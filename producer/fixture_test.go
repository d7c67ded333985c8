package producer

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/goleak"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/internal/dev/testkafka"
	"github.com/keyweir/keyweir/keying"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	entity      = keying.String[string]("thing")
	errBadValue = errors.New("cannot encode the secret value")
	produceKey  = []kmsg.Key{kmsg.Produce}
)

// textCodec sends values like "key:rest" as they are, and refuses "key:bad".
type textCodec struct{}

func (textCodec) Encode(_ context.Context, v string, h keyweir.Headers) ([]byte, keyweir.Headers, error) {
	switch _, rest, _ := strings.Cut(v, ":"); rest {
	case "bad":
		return nil, nil, errBadValue
	case "nothing":
		return nil, h, nil
	}
	return []byte(v), h, nil
}

func (textCodec) Decode(_ context.Context, data []byte, _ keyweir.Headers) (string, error) {
	return string(data), nil
}

func textTopic(name string) keyweir.Topic[string, string] {
	return keyweir.NewTopic(name, entity, func(v string) string {
		key, _, _ := strings.Cut(v, ":")
		return key
	}).WithCodec(textCodec{})
}

// fixture is a client with a sender for a topic of one partition.
type fixture struct {
	*Sender[string, string]
	t     *testing.T
	ctx   context.Context
	kafka *testkafka.Cluster
	name  string
}

func setUp(t *testing.T, kafka *testkafka.Cluster, cfg Config, topicConfigs ...string) *fixture {
	t.Helper()
	options := cfg.Cluster.Options
	cfg.Cluster = kafka.Cluster
	cfg.Cluster.Options = slices.Concat(cfg.Cluster.Options, options)
	name := kafka.Topic(1, topicConfigs...)
	return &fixture{For(newClient(t, cfg), textTopic(name)), t, testkafka.Context(t), kafka, name}
}

func newClient(t testing.TB, cfg Config) *Client {
	t.Helper()
	c, err := New(cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = c.Close(cancelled()) })
	return c
}

func cancelled() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}

func (f *fixture) send(values ...string) {
	f.t.Helper()
	for _, v := range values {
		succeeds(f.t, f.Send(f.ctx, v))
	}
}

func (f *fixture) logged() (values []string) {
	for _, r := range f.kafka.Read(f.name, f.kafka.Count(f.name)) {
		values = append(values, string(r.Value))
	}
	return values
}

func (f *fixture) wantLog(want ...string) {
	f.t.Helper()
	if got := f.logged(); !slices.Equal(got, want) {
		f.t.Fatalf("the log holds %.40q, want %.40q", got, want)
	}
}

func (f *fixture) rejectNext(err *kerr.Error) {
	f.kafka.Fake.Fault(kfake.Fault{Keys: produceKey, Err: err})
}

// stall makes the broker sit on the next produce request until release is called.
func (f *fixture) stall() (arrived <-chan struct{}, release func()) {
	seen, released := make(chan struct{}), make(chan struct{})
	f.kafka.Fake.ControlKey(kmsg.Produce.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		f.kafka.Fake.DropControl()
		close(seen)
		f.kafka.Fake.SleepControl(func() { <-released })
		return nil, nil, false
	})
	release = sync.OnceFunc(func() { close(released) })
	f.t.Cleanup(release)
	return seen, release
}

func (f *fixture) someoneWaits() bool {
	f.client.mu.Lock()
	defer f.client.mu.Unlock()
	return f.client.changed != nil
}

func (f *fixture) blockedKeys() (n int) {
	f.client.mu.Lock()
	defer f.client.mu.Unlock()
	for _, keys := range f.client.unreported.topics {
		n += len(keys.byHash)
	}
	return n
}

func succeeds(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// fails checks that err matches all of want, and no outcome besides.
func fails(t testing.TB, err error, want ...error) {
	t.Helper()
	for _, target := range want {
		if !errors.Is(err, target) {
			t.Fatalf("got %v, want it to match %q", err, target)
		}
	}
	for _, outcome := range []error{ErrNotWritten, ErrUnknown} {
		if errors.Is(err, outcome) && !slices.Contains(want, outcome) {
			t.Fatalf("got %v, which should not match %q", err, outcome)
		}
	}
}

func mentions(t testing.TB, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %v, want an error that mentions %q", err, text)
	}
}

func failuresOf(t testing.TB, err error) *Failures {
	t.Helper()
	f, ok := errors.AsType[*Failures](err)
	if !ok {
		t.Fatalf("got %v, want a *Failures", err)
	}
	return f
}

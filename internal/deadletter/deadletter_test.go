package deadletter_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/internal/deadletter"
	"github.com/keyweir/keyweir/internal/dev/testkafka"
)

func open(t *testing.T, c *testkafka.Cluster, configs ...string) (*deadletter.Writer, string) {
	t.Helper()
	topic := c.Topic(1, configs...)
	w, err := deadletter.Open(testkafka.Context(t), c.Cluster, topic)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(w.Close)
	return w, topic
}

func write(t *testing.T, w *deadletter.Writer, letters ...deadletter.Letter) {
	t.Helper()
	for _, l := range letters {
		if err := w.Write(testkafka.Context(t), l); err != nil {
			t.Fatal(err)
		}
	}
}

func headerLines(r *kgo.Record) string {
	var b strings.Builder
	for _, h := range r.Headers {
		fmt.Fprintf(&b, "%s=%s\n", h.Key, h.Value)
	}
	return b.String()
}

func noise(n int) []byte {
	b := make([]byte, n)
	rand.Read(b)
	return b
}

func TestHeadersOfFirstReplayedAndForwardedRecords(t *testing.T) {
	c := testkafka.New(t)
	w, topic := open(t, c)
	write(t, w, deadletter.Letter{
		Headers: keyweir.Headers{{Key: "tenant", Value: []byte("t-1")}},
		Topic:   "orders", Partition: 3, Offset: 1 << 40, Group: "billing", Attempts: 10, Err: errors.New("first"),
	})
	first := c.Read(topic, 1)[0].Headers
	write(t, w,
		deadletter.Letter{Headers: first, Topic: "orders", Partition: 4, Offset: 9, Group: "audit", Attempts: 1, Err: errors.New("replayed")},
		deadletter.Letter{Headers: first, Topic: "invoices", Partition: 4, Offset: 9, Group: "audit", Attempts: 1, Err: errors.New("forwarded")})

	const golden = `tenant=t-1
__dlq.errors.topic=orders
__dlq.errors.partition=3
__dlq.errors.offset=1099511627776
__dlq.errors.group=billing
__dlq.errors.delivery.count=10
__dlq.errors.message=first

tenant=t-1
__dlq.errors.topic=orders
__dlq.errors.partition=3
__dlq.errors.offset=1099511627776
__dlq.errors.group=audit
__dlq.errors.delivery.count=1
__dlq.errors.message=replayed

tenant=t-1
__dlq.errors.topic=invoices
__dlq.errors.partition=4
__dlq.errors.offset=9
__dlq.errors.group=audit
__dlq.errors.delivery.count=1
__dlq.errors.message=forwarded
`
	letters := c.Read(topic, 3)
	if got := headerLines(letters[0]) + "\n" + headerLines(letters[1]) + "\n" + headerLines(letters[2]); got != golden {
		t.Errorf("got:\n%s\nwant:\n%s", got, golden)
	}
	if age := time.Since(letters[0].Timestamp); age > time.Minute {
		t.Errorf("the letter is already %v old", age)
	}
}

func TestErrorTextIsOnePrintableLineOfAtMostAKilobyte(t *testing.T) {
	c := testkafka.New(t)
	w, topic := open(t, c)
	cases := []struct{ text, start string }{
		{"it's \"é\"", "it's \"é\""},
		{"a\r\nb\x1b[2J\x00\u202e\xff", `a\r\nb\x1b[2J\x00\u202e?`},
		{strings.Repeat("\x00", 10_000), `\x00\x00`},
		{strings.Repeat("𝄞", 10_000), "𝄞𝄞"},
	}
	for _, each := range cases {
		write(t, w, deadletter.Letter{Topic: "orders", Err: errors.New(each.text)})
	}
	for i, r := range c.Read(topic, len(cases)) {
		got, _ := keyweir.Headers(r.Headers).Get(deadletter.MessageHeader)
		if len(got) > 1024 || !utf8.Valid(got) || !strings.HasPrefix(string(got), cases[i].start) {
			t.Errorf("got %d bytes, %.60q; want them to start with %q", len(got), got, cases[i].start)
		}
	}
}

func TestOnlyLettersThatAreTooLargeByThemselvesAreRefused(t *testing.T) {
	c := testkafka.New(t)
	w, topic := open(t, c, "max.message.bytes=10000")
	var writers sync.WaitGroup
	for i := range 40 {
		writers.Go(func() {
			size := 6000
			if i%10 == 0 {
				size = 10_000
			}
			err := w.Write(testkafka.Context(t), deadletter.Letter{Topic: "orders", Offset: int64(i), Value: noise(size)})
			if size == 6000 && err != nil || size > 6000 && !strings.Contains(fmt.Sprint(err), "raise the topic's max.message.bytes") {
				t.Errorf("a letter of %d bytes: %v", size, err)
			}
		})
	}
	writers.Wait()
	if n := c.Count(topic); n != 36 {
		t.Errorf("the topic has %d letters, want 36", n)
	}
}

func TestLetterMayBeAsLargeAsItsTopicAllows(t *testing.T) {
	c := testkafka.New(t)
	w, topic := open(t, c, "max.message.bytes=4000000")
	write(t, w, deadletter.Letter{Topic: "orders", Value: noise(3 << 20)})
	if n := len(c.Read(topic, 1)[0].Value); n != 3<<20 {
		t.Errorf("the letter has %d bytes", n)
	}
}

func TestLoginThatMayNotReadSettingsCanStillWrite(t *testing.T) {
	c := testkafka.Fake(t)
	c.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.DescribeConfigs}, Err: kerr.TopicAuthorizationFailed, Count: -1})
	w, topic := open(t, c)
	if write(t, w, deadletter.Letter{Topic: "orders"}); c.Count(topic) != 1 {
		t.Error("the letter is not in the topic")
	}
}

func TestCancelledWriteReturnsAtOnceAndFailsNoOther(t *testing.T) {
	c := testkafka.Fake(t)
	w, _ := open(t, c)
	ctx, cancel := context.WithCancelCause(t.Context())
	revoked, answer := errors.New("revoked"), make(chan struct{})
	c.Fake.ControlKey(int16(kmsg.Produce), func(kmsg.Request) (kmsg.Response, error, bool) {
		c.Fake.DropControl()
		cancel(revoked)
		c.Fake.SleepControl(func() { <-answer })
		return nil, nil, false
	})
	if err := w.Write(ctx, deadletter.Letter{Topic: "orders"}); !errors.Is(err, revoked) {
		t.Errorf("got %v, want the context's cause", err)
	}
	close(answer)
	write(t, w, deadletter.Letter{Topic: "orders", Offset: 1})
}

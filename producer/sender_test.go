package producer

import (
	"fmt"
	"os/exec"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/internal/dev/testkafka"
	"github.com/keyweir/keyweir/keying"
)

func TestTombstoneIsDistinctFromEmptyAndInOrder(t *testing.T) {
	f := setUp(t, testkafka.New(t), Config{})
	f.send("a:1")
	succeeds(t, f.Delete(f.ctx, "a"))
	f.send("a:nothing")
	f.SendAsync(f.ctx, "a:2")
	succeeds(t, f.Delete(f.ctx, "a"))
	succeeds(t, f.SendMany(f.ctx, []string{"a:nothing", "a:3"}))

	want := [][]byte{[]byte("a:1"), nil, {}, []byte("a:2"), nil, {}, []byte("a:3")}
	for i, r := range f.kafka.Read(f.name, len(want)) {
		if string(r.Key) != "a" || !reflect.DeepEqual(r.Value, want[i]) {
			t.Errorf("record %d is %q=%#v, want a=%#v", i, r.Key, r.Value, want[i])
		}
	}
}

func TestHeadersAndTimestampArrive(t *testing.T) {
	f := setUp(t, testkafka.New(t), Config{})
	at := time.Now().Add(-time.Hour).Truncate(time.Millisecond)
	succeeds(t, f.Send(f.ctx, "a:1", WithHeader("h", []byte("1")), WithTimestamp(at), WithHeader("h", []byte("2"))))
	r := f.kafka.Read(f.name, 1)[0]
	want := []kgo.RecordHeader{{Key: "h", Value: []byte("1")}, {Key: "h", Value: []byte("2")}}
	if !r.Timestamp.Equal(at) || !reflect.DeepEqual(r.Headers, want) {
		t.Errorf("got %v and %q, want %v and %q", r.Timestamp, r.Headers, at, want)
	}
	for _, seconds := range []int64{-1, at.UnixMilli()} {
		mentions(t, f.Send(f.ctx, "a:2", WithTimestamp(time.Unix(seconds, 0))), "out of range")
	}
}

func TestEachTopicOfAClientUsesItsOwnPartitioner(t *testing.T) {
	kafka, ctx := testkafka.New(t), testkafka.Context(t)
	c := newClient(t, Config{Cluster: kafka.Cluster})
	values := make([]string, 50)
	for i := range values {
		values[i] = fmt.Sprint("key-", i)
	}
	for _, p := range []keying.Partitioner{keying.Java, keying.Librdkafka, keying.Sarama} {
		topic := textTopic(kafka.Topic(7)).WithPartitioner(p)
		succeeds(t, For(c, topic).SendMany(ctx, values))
		for _, r := range kafka.Read(topic.Name(), len(values)) {
			if want := p.Partition(r.Key, 7); int(r.Partition) != want {
				t.Errorf("%v put %q in partition %d, want %d", p, r.Key, r.Partition, want)
			}
		}
		mentions(t, For(c, topic.WithPartitioner((p+1)%3)).Send(ctx, "a"), "declare the topic once")
	}
}

func TestUnusableTopicsAndEmptyIDsAreRefused(t *testing.T) {
	f := setUp(t, testkafka.New(t), Config{})
	mentions(t, For(f.client, keyweir.RawTopic(f.name)).Send(f.ctx, []byte("v")), "can only be read")
	mentions(t, For(f.client, keyweir.ExternalTopic[string](f.name, entity)).Delete(f.ctx, "a"), "can only be read")
	mentions(t, For(f.client, keyweir.Topic[string, string]{}).Send(f.ctx, "a"), "no name")
	mentions(t, For(f.client, textTopic(f.name).WithPartitioner(9)).Send(f.ctx, "a"), "Partitioner(9)")
	fails(t, f.Send(f.ctx, ":1"), ErrNotWritten, keying.ErrEmptyID)
	fails(t, f.Delete(f.ctx, ""), ErrNotWritten, keying.ErrEmptyID)
	f.SendAsync(f.ctx, ":2")
	fails(t, f.client.Flush(f.ctx), ErrNotWritten, keying.ErrEmptyID)
	f.send("a:1")
	f.wantLog("a:1")
}

func TestAnotherEntitysIDDoesNotCompile(t *testing.T) {
	t.Parallel()
	out, err := exec.Command("go", "build", "./testdata/wrongid").CombinedOutput()
	if err == nil || strings.Count(string(out), "wrongid.go:") != 1 || !strings.Contains(string(out), `cannot use UserID("u-1")`) {
		t.Fatalf("want one type error, about the UserID; got %v:\n%s", err, out)
	}
}

package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/keyweir/keyweir/internal/dev/testkafka"
	"github.com/keyweir/keyweir/keying"
)

// letter returns the dead letter of a record whose value is its offset.
func letter(dlq, origin string, partition, offset int, key, message string) *kgo.Record {
	return &kgo.Record{Topic: dlq, Key: []byte(key), Value: fmt.Append(nil, offset), Headers: headers(
		"__dlq.errors.topic", origin, "__dlq.errors.partition", fmt.Sprint(partition), "__dlq.errors.offset", fmt.Sprint(offset),
		"__dlq.errors.group", "g", "__dlq.errors.message", message)}
}

// holds checks all the values of a topic with one partition.
func (k tool) holds(topic, want string) {
	k.t.Helper()
	var values []string
	for _, r := range k.Read(topic, k.Count(topic)) {
		values = append(values, string(r.Value))
	}
	if got := strings.Join(values, " "); got != want {
		k.t.Errorf("the topic holds %q, want %q", got, want)
	}
}

// onPlan is standard output for a replay. It calls act between the plan and the first send.
func onPlan(act func()) io.Writer {
	return writerFunc(func(text string) {
		if strings.Contains(text, " to send,") {
			act()
		}
	})
}

func TestReplayKeepsUserHeadersAndTheFirstOriginWithoutGrowth(t *testing.T) {
	t.Parallel()
	k := newTool(t)
	topic, dlq := k.Topic(1), k.Topic(1)
	letters := foreignLetters(dlq, topic)
	letters[1].Value = nil
	k.Produce(letters...)
	for round := range 3 {
		k.run(0, "dlq", "replay", dlq, "--for-group", fmt.Sprint("group", round))
		for i, r := range k.Read(topic, 4*round+4)[4*round:] {
			want := headers("mine", "1", "mine", "2", "__dlq.errors.topic", topic, "__dlq.errors.partition", "0", "__dlq.errors.offset", fmt.Sprint(i+1),
				"keyweir.replay", fmt.Sprint("1:", topic, ":group", round))
			if !reflect.DeepEqual(r.Headers, want) || !reflect.DeepEqual(r.Value, letters[i].Value) {
				t.Fatalf("round %d: got %q with %q, want %q", round, r.Value, r.Headers, want)
			}
			k.Produce(&kgo.Record{Topic: dlq, Key: r.Key, Value: r.Value, Headers: append(r.Headers,
				headers("__connect.errors.topic", topic, "__connect.errors.partition", "0", "__connect.errors.offset", "99")...)})
		}
	}
}

func TestReplaySendsEachLetterOnceWhateverTheFilters(t *testing.T) {
	t.Parallel()
	k := newTool(t)
	topic, scratch, dlq := k.Topic(1), k.Topic(1), k.Topic(1)
	for i, message := range []string{"red", "green", "blue", "red", "green"} {
		k.Produce(letter(dlq, topic, 0, i, fmt.Sprint("k", i), message))
	}
	mustHold(t, k.run(0, "dlq", "replay", dlq, "--dry-run").stdout, "5 to send")
	k.run(exitFailed, "lag", "keyweir-replay."+dlq)
	k.run(0, "dlq", "replay", dlq, "--to", scratch)
	k.holds(scratch, "0 1 2 3 4")
	k.holds(topic, "")
	for _, filter := range []string{"--error=green", "--key=k3", "--error=green", "--error=re", "--quiet", "--quiet"} {
		k.run(0, "dlq", "replay", dlq, filter)
	}
	k.holds(topic, "1 4 3 0 2")
	k.run(0, "dlq", "replay", dlq, "--again", "--error=blue")
	k.holds(topic, "1 4 3 0 2 2")
	k.run(0, "dlq", "replay", dlq)
	k.holds(topic, "1 4 3 0 2 2")
}

func TestReplayStopsAtTheEndItSawAtItsStart(t *testing.T) {
	t.Parallel()
	k := newTool(t)
	topic, dlq := k.Topic(1), k.Topic(1)
	k.Produce(letter(dlq, topic, 0, 0, "a", ""))
	run(testkafka.Context(t), k.args("dlq", "replay", dlq), onPlan(func() { k.Produce(letter(dlq, topic, 0, 1, "a", "")) }), io.Discard)
	k.holds(topic, "0")
	k.run(0, "dlq", "replay", dlq)
	k.holds(topic, "0 1")
}

func TestReplayResumesAfterAnInterruptWithAnotherFilter(t *testing.T) {
	t.Parallel()
	k := tool{testkafka.Fake(t), t}
	topic, dlq := k.Topic(1, "max.message.bytes=2000"), k.Topic(1)
	for i := range 100 {
		k.Produce(letter(dlq, topic, 0, i, fmt.Sprint("k", i%2), []string{"even", "odd"}[i%2]))
	}
	ctx, interrupt := context.WithCancel(testkafka.Context(t))
	defer interrupt()
	var requests atomic.Int32
	k.Fake.ControlKey(int16(kmsg.Produce), func(kmsg.Request) (kmsg.Response, error, bool) {
		if requests.Add(1) == 3 {
			interrupt()
		}
		return nil, nil, false
	})
	r := invoke(ctx, k.args("dlq", "replay", dlq, "--error=odd")...)
	if sent := k.Count(topic); r.code != exitInterrupted || sent == 0 || sent >= 50 {
		t.Fatalf("sent %d: %+v", sent, r)
	}
	k.run(0, "dlq", "replay", dlq)
	next := map[string]int{"k0": 0, "k1": 1}
	for _, r := range k.Read(topic, k.Count(topic)) {
		if want := fmt.Sprint(next[string(r.Key)]); string(r.Value) != want {
			t.Fatalf("key %s: got %s, want %s", r.Key, r.Value, want)
		}
		next[string(r.Key)] += 2
	}
	if next["k0"] != 100 || next["k1"] != 101 {
		t.Errorf("letters are missing from %v on", next)
	}
}

func TestARejectedLetterIsNeitherSkippedNorOvertaken(t *testing.T) {
	t.Parallel()
	k := newTool(t)
	topic, dlq := k.Topic(1, "max.message.bytes=2000"), k.Topic(1)
	large := letter(dlq, topic, 0, 1, "a", "")
	for range 200 {
		large.Value = append(large.Value, rand.Text()...)
	}
	k.Produce(letter(dlq, topic, 0, 0, "a", ""), large, letter(dlq, topic, 0, 2, "a", ""))
	for range 2 {
		mustHold(t, k.run(exitFailed, "dlq", "replay", dlq).stderr, "offset 1", "MESSAGE_TOO_LARGE")
		k.holds(topic, "0")
	}
}

func TestReplayRestoresAKeysOrder(t *testing.T) {
	t.Parallel()
	k := newTool(t)
	topic, dlq := k.Topic(1), k.Topic(2)
	for i, offset := range []int{4, 1, 3, 0, 2} {
		l := letter(dlq, topic, 0, offset, "a", "")
		l.Partition = int32(i % 2)
		k.Produce(l)
	}
	k.run(0, "dlq", "replay", dlq)
	k.holds(topic, "0 1 2 3 4")
}

func TestUnsafeReplaysAreRefusedBeforeAnythingIsSent(t *testing.T) {
	t.Parallel()
	k := newTool(t)
	topic, dlq, group := k.Topic(1), k.Topic(1), testkafka.Name("group")
	k.Produce(letter(dlq, topic, 0, 0, "a", "red"), letter(dlq, topic, 0, 1, "a", "green"), &kgo.Record{Topic: dlq})
	k.commit(group, dlq, 1, "")
	for flag, want := range map[string]string{
		"--error=green": "--allow-reorder", "--quiet": "no topic of origin", "--to=" + dlq: "itself", "--progress-group=" + group: "unused group",
	} {
		mustHold(t, k.run(exitRefused, "dlq", "replay", dlq, flag).stderr, want)
	}
	k.holds(topic, "")
	k.run(0, "dlq", "replay", dlq, "--error=green", "--allow-reorder")
	k.holds(topic, "1")
}

func TestReplayGoesWhereTheKeysNewRecordsGo(t *testing.T) {
	t.Parallel()
	by := func(p keying.Partitioner, count int) func([]byte) int {
		return func(key []byte) int { return p.Partition(key, count) }
	}
	custom := func(key []byte) int { return int(key[len(key)-1]) % 6 }
	for name, test := range map[string]struct {
		then, now func([]byte) int
		flags     []string
	}{
		"foreign":       {then: by(keying.Librdkafka, 6), now: by(keying.Librdkafka, 6)},
		"custom":        {then: custom, now: custom},
		"grown":         {then: by(keying.Java, 4), now: by(keying.Java, 6)},
		"grown foreign": {then: by(keying.Sarama, 3), now: by(keying.Sarama, 6)},
		"asked":         {then: custom, now: by(keying.Sarama, 6), flags: []string{"--partitioner=sarama"}},
		"asked to stay": {then: by(keying.Java, 4), now: by(keying.Java, 4), flags: []string{"--partitioner=Origin"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			k := newTool(t)
			topic, dlq := k.Topic(6), k.Topic(1)
			var records []*kgo.Record
			for i := range 60 {
				key := fmt.Append(nil, "key-", i)
				records = append(records, &kgo.Record{Topic: topic, Partition: int32(test.then(key)), Key: key})
				if i%6 == 0 {
					records = append(records, letter(dlq, topic, test.then(key), i, string(key), ""))
				}
			}
			k.Produce(records...)
			k.run(0, append([]string{"dlq", "replay", dlq}, test.flags...)...)
			for _, r := range slices.DeleteFunc(k.Read(topic, 70), func(r *kgo.Record) bool { return r.Value == nil }) {
				if want := test.now(r.Key); int(r.Partition) != want {
					t.Errorf("key %s went to partition %d, want %d", r.Key, r.Partition, want)
				}
			}
		})
	}
}

func TestReplayNamesTheGroupsWhenThereAreSeveral(t *testing.T) {
	t.Parallel()
	k := newTool(t)
	topic, dlq := k.Topic(1), k.Topic(1)
	for i, group := range []string{"billing", "mail"} {
		r := letter(dlq, topic, 0, i, "k", "")
		r.Headers = append(r.Headers, headers("__dlq.errors.group", group)...)
		k.Produce(r)
	}
	mustHold(t, k.run(0, "dlq", "replay", dlq, "--dry-run", "--group=mial").stdout, `["billing" "mail"]`)
}

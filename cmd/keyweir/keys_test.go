package main

import (
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/keyweir/keyweir/internal/client"
	"github.com/keyweir/keyweir/internal/dev/testkafka"
	"github.com/keyweir/keyweir/keying"
)

type keysDocument struct {
	Records    int64
	Skew       float64
	HotKeys    []struct{ Key any } `json:"hot_keys"`
	Prediction struct {
		Partitioner string
		Fields      []struct {
			Field string
			Skew  float64
		}
	}
}

func within10Percent(t *testing.T, what string, got, want float64) {
	t.Helper()
	if math.Abs(got-want) > want/10 {
		t.Errorf("%s is %.3f, want %.3f within 10%%", what, got, want)
	}
}

func TestKeysNamesTheHeavyUserAndPredictsTheSkewByUpload(t *testing.T) {
	t.Parallel()
	k := newTool(t)
	topic := k.Topic(3)
	var records []*kgo.Record
	byUser, byUpload := make([]int64, 3), make([]int64, 3)
	for i := range 21_000 {
		user, upload := "heavy", fmt.Sprint("upload-", i)
		if i%105 >= 100 {
			user = fmt.Sprint("user-", i%53)
		}
		r := keyed(topic, keying.Java, 3, user, fmt.Sprintf(`{"user":%q,"upload":%q}`, user, upload))
		records = append(records, r)
		byUser[r.Partition]++
		byUpload[keying.Java.Partition([]byte(upload), 3)]++
	}
	k.Produce(records...)

	for sample, want := range map[string]int64{"200k": 21_000, "7000": 7000} {
		var d keysDocument
		k.decode(&d, "keys", topic, "--sample", sample)
		if best := d.Prediction.Fields[0]; d.HotKeys[0].Key != "heavy" || best.Field != "upload" || d.Records > want+3 || d.Records < want-3 {
			t.Fatalf("--sample %s: %+v", sample, d)
		}
		within10Percent(t, "the skew by user", d.Skew, keying.Skew(byUser))
		within10Percent(t, "the predicted skew by upload", d.Prediction.Fields[0].Skew, keying.Skew(byUpload))
	}
	mustHold(t, k.run(exitOverLimit, "keys", topic, "--max-skew", "2").stdout, "Key heavy alone is 95.2%", "Partitioner: java.", "####")
}

func TestKeysJoinsNoGroup(t *testing.T) {
	t.Parallel()
	k := tool{testkafka.Fake(t), t}
	topic := k.Topic(1)
	k.Produce(keyed(topic, keying.Java, 1, "a", ""))
	k.Fake.ControlKey(int16(kmsg.FindCoordinator), func(kmsg.Request) (kmsg.Response, error, bool) {
		t.Error("keys looked for a coordinator")
		return nil, nil, false
	})
	mustHold(t, k.run(0, "keys", topic).stdout, "sampled 1 of 1")
}

func TestKeysSeesSkewThatRetentionBySizeHides(t *testing.T) {
	t.Parallel()
	k := newTool(t)
	topic := k.Topic(2)
	start := time.Now().Add(-30 * time.Minute)
	var records []*kgo.Record
	for i := range 1000 {
		at := start.Add(time.Duration(i) * time.Second)
		records = append(records, &kgo.Record{Topic: topic, Timestamp: at})
		if i%10 == 0 {
			records = append(records, &kgo.Record{Topic: topic, Partition: 1, Timestamp: at})
		}
	}
	k.Produce(records[:990]...)
	k.Produce(records[990:]...)
	k.deleteBelow(topic, 900) // Both partitions now hold 100 records.
	var d keysDocument
	k.decode(&d, "keys", topic)
	within10Percent(t, "the skew", d.Skew, 10)
}

func (k tool) deleteBelow(topic string, offset int64) {
	k.t.Helper()
	var below kadm.Offsets
	below.AddOffset(topic, 0, offset, -1)
	if deleted, err := k.Admin.DeleteRecords(testkafka.Context(k.t), below); err != nil || deleted.Error() != nil {
		k.t.Fatal(err, deleted.Error())
	}
}

func TestKeysNamesTheWritersPartitioners(t *testing.T) {
	t.Parallel()
	k := newTool(t)
	topic := k.Topic(4)
	mustHold(t, k.run(0, "keys", topic).stdout, "no records")
	write := func(p keying.Partitioner) {
		var records []*kgo.Record
		for i := range 100 {
			records = append(records, keyed(topic, p, 4, fmt.Sprint("key-", i), ""))
		}
		k.Produce(records...)
	}
	write(keying.Librdkafka)
	mustHold(t, k.run(0, "keys", topic).stdout, "Partitioner: librdkafka.", "and the librdkafka partitioner")
	write(keying.Java)
	mustHold(t, k.run(0, "keys", topic).stdout, "several (java, librdkafka)")
}

func TestHostileBytesPrintSafely(t *testing.T) {
	t.Parallel()
	k := newTool(t)
	topic := k.Topic(1)
	const hostile = "\x1b[2J\u009b\u202e\x7f\t"
	r := keyed(topic, keying.Java, 1, hostile, `{"\u001b[2J":1}`)
	r.Headers = headers("__dlq.errors.topic", hostile, "__dlq.errors.group", hostile, "__dlq.errors.message", hostile+"\xff")
	k.Produce(r, keyed(topic, keying.Java, 1, "\xff\xfe", ""))
	for _, args := range [][]string{{"keys", topic}, {"dlq", "list", topic, "--show-keys", "--show-values"}} {
		text, document := k.run(0, args...).stdout, k.run(0, append(args, "--json")...).stdout
		if strings.ContainsFunc(strings.ReplaceAll(text+document, "\n", ""), unprintable) {
			t.Errorf("%q printed %q", args, text+document)
		}
		mustHold(t, text, `"\xff\xfe"`)
		mustHold(t, document, `{"base64":"//4="}`, `\u202e`)
	}
}

func TestReadsEndWhereTheLastOffsetsHoldNoRecord(t *testing.T) {
	t.Parallel()
	k := newTool(t)
	topic, ctx := k.Topic(1), testkafka.Context(t)
	k.Produce(keyed(topic, keying.Java, 1, "kept", ""))
	cl, err := client.New(k.Cluster.Cluster, nil, kgo.TransactionalID(testkafka.Name("txn")))
	if err != nil {
		t.Fatal(err)
	}
	defer cl.Close()
	if err := cl.BeginTransaction(); err != nil {
		t.Fatal(err)
	}
	if err := cl.ProduceSync(ctx, keyed(topic, keying.Java, 1, "aborted", "")).FirstErr(); err != nil {
		t.Fatal(err)
	}
	mustHold(t, k.run(0, "keys", topic).stdout, "sampled 1 of 1")
	if err := cl.EndTransaction(ctx, kgo.TryAbort); err != nil {
		t.Fatal(err)
	}
	testkafka.Eventually(t, "the abort marker", func() bool { return strings.Contains(k.run(0, "keys", topic).stdout, "sampled 1 of 3") })
}

func TestKeysShowsThePartOfAKeyThatDiffers(t *testing.T) {
	t.Parallel()
	k := newTool(t)
	topic := k.Topic(1)
	schema := `{"schema":{"type":"struct","name":"` + strings.Repeat("n", 300) + `"},"payload":`
	prefix := strings.Repeat("é", 50)
	k.Produce(keyed(topic, keying.Java, 1, schema+`{"id":41}}`, schema+`{"after":{"id":41}}}`), keyed(topic, keying.Java, 1, schema+`{"id":42}}`, ""),
		keyed(topic, keying.Java, 1, prefix+"-north", ""), keyed(topic, keying.Java, 1, prefix+"-south", ""))

	text := k.run(0, "keys", topic).stdout
	mustHold(t, text, `{"id":41}`, `{"id":42}`, "shown as its payload", "...é", "é-north", "é-south", "payload.after.id")
	if strings.Contains(text, "schema") {
		t.Errorf("the schema is shown:\n%s", text)
	}
	mustHold(t, k.run(0, "keys", topic, "--json").stdout, `"payload":"{\"id\":42}"`, `"payload":null`)
}

func TestOddTimestampsDoNotMisleadKeys(t *testing.T) {
	t.Parallel()
	k := newTool(t)
	now := time.Now()
	for name, odd := range map[string]time.Time{
		"-1": time.UnixMilli(-1), "0": time.UnixMilli(0), "seconds": time.UnixMilli(now.Unix()), "far future": now.AddDate(200, 0, 0),
	} {
		// The busy partition's writer stamps its records wrongly.
		topic := k.Topic(2, "retention.ms=-1", "message.timestamp.after.max.ms=9223372036854775807")
		var records []*kgo.Record
		for range 200 {
			records = append(records, &kgo.Record{Topic: topic, Timestamp: odd})
		}
		for range 10 {
			records = append(records, &kgo.Record{Topic: topic, Partition: 1, Timestamp: now})
		}
		k.Produce(records...)
		check := func(want string, args ...string) {
			t.Helper()
			t.Log(name, args)
			mustHold(t, k.run(exitOverLimit, append([]string{"keys", topic, "--max-skew", "2"}, args...)...).stdout, want, "Some timestamps are")
		}
		check("sampled 210 of 210 records in the topic. Skew 20.00", "--since", "10m")
		k.deleteBelow(topic, 100) // Retention makes the window start at that partition's first record.
		check("sampled 110 of 110 records in the topic. Skew 10.00")
		mustHold(t, k.run(0, "keys", topic, "--json").stdout, `"odd_timestamps":true`, `"since":null`)
	}
}

func TestKeysLeavesOutRecordsBeforeSince(t *testing.T) {
	t.Parallel()
	k := newTool(t)
	topic := k.Topic(2)
	old := time.Now().Add(-2 * time.Hour)
	k.Produce(&kgo.Record{Topic: topic, Timestamp: old}, &kgo.Record{Topic: topic, Partition: 1, Timestamp: old})
	k.Produce(&kgo.Record{Topic: topic})
	mustHold(t, k.run(0, "keys", topic, "--since", "1h").stdout, "sampled 1 of 1 records since")
}

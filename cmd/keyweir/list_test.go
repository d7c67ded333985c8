package main

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
)

func headers(pairs ...string) (list []kgo.RecordHeader) {
	for i := 0; i < len(pairs); i += 2 {
		list = append(list, kgo.RecordHeader{Key: pairs[i], Value: []byte(pairs[i+1])})
	}
	return list
}

// foreignLetters holds one letter in each format, from offsets 1 to 4 of origin.
func foreignLetters(dlq, origin string) (records []*kgo.Record) {
	for _, h := range [][]string{
		{"__dlq.errors.topic", origin, "__dlq.errors.partition", "0", "__dlq.errors.offset", "1",
			"__dlq.errors.group", "billing", "__dlq.errors.delivery.count", "5", "__dlq.errors.message", "Timeout"},
		{"__connect.errors.topic", origin, "__connect.errors.partition", "0", "__connect.errors.offset", "2",
			"__connect.errors.exception.message", "bad schema", "__connect.errors.stage", "VALUE_CONVERTER"},
		{"kafka_dlt-original-topic", origin, "kafka_dlt-original-partition", "\x00\x00\x00\x00", "kafka_dlt-original-offset", "\x00\x00\x00\x00\x00\x00\x00\x03",
			"kafka_dlt-original-consumer-group", "mail", "kafka_dlt-exception-message", "listener failed"},
		{"kafka_original-topic", origin, "kafka_original-partition", "\x00\x00\x00\x00", "kafka_original-offset", "\x00\x00\x00\x00\x00\x00\x00\x04",
			"kafka_original-topic", origin + "-retry", "kafka_exception-message", "gave up", "retry_topic-attempts", "\x03"},
	} {
		records = append(records, &kgo.Record{
			Topic: dlq, Key: []byte("secret-key"), Value: []byte("secret-value"), Headers: headers(append([]string{"mine", "1", "mine", "2"}, h...)...),
		})
	}
	return records
}

func TestListReadsEveryFormatAndPrintsDataOnlyWhenAsked(t *testing.T) {
	t.Parallel()
	k := newTool(t)
	dlq := k.Topic(1)
	k.Produce(append(foreignLetters(dlq, "orders"), &kgo.Record{Topic: dlq})...)
	text, lines := k.run(0, "dlq", "list", dlq).stdout, k.run(0, "dlq", "list", dlq, "--json").stdout
	mustHold(t, text, "orders/0@1 billing 5 Timeout", "orders/0@2 - - bad schema", "orders/0@3 mail - listener failed", "orders/0@4 - - gave up", "0@4 ")
	if strings.Contains(text+lines, "secret") || strings.Count(lines, "\n") != 5 {
		t.Errorf("want five letters without keys or values:\n%s%s", text, lines)
	}
	mustHold(t, k.run(0, "dlq", "list", dlq, "--limit", "1", "--show-keys", "--show-values").stdout, "secret-key Timeout secret-value", "and 4 more")
	for filter, want := range map[string]int{
		"--error=TIMEOUT": 1, "--group=mail": 1, "--topic=orders": 4, "--key=secret-key": 4, `--key=""`: 1, "--since=1h": 5, "--until=1h": 0, "--limit=2": 2,
	} {
		if got := strings.Count(k.run(0, "dlq", "list", dlq, filter, "--json").stdout, "\n"); got != want {
			t.Errorf("%s selects %d letters, want %d", filter, got, want)
		}
	}
}

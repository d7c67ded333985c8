package main

import (
	"context"
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/keyweir/keyweir/internal/dev/testkafka"
	"github.com/keyweir/keyweir/keying"
)

// tool runs the command against one cluster.
type tool struct {
	*testkafka.Cluster
	t *testing.T
}

func newTool(t *testing.T) tool { return tool{testkafka.New(t), t} }

type result struct {
	code           int
	stdout, stderr string
}

func invoke(ctx context.Context, args ...string) result {
	var stdout, stderr strings.Builder
	code := run(ctx, args, &stdout, &stderr)
	return result{code, stdout.String(), stderr.String()}
}

func (k tool) args(args ...string) []string {
	return append([]string{"--brokers", strings.Join(k.Brokers, ",")}, args...)
}

func (k tool) run(code int, args ...string) result {
	k.t.Helper()
	r := invoke(testkafka.Context(k.t), k.args(args...)...)
	if r.code != code {
		k.t.Fatalf("keyweir %q exited with %d, want %d\n%s%s", args, r.code, code, r.stdout, r.stderr)
	}
	return r
}

func (k tool) decode(into any, args ...string) {
	k.t.Helper()
	if err := json.Unmarshal([]byte(k.run(0, append(args, "--json")...).stdout), into); err != nil {
		k.t.Fatal(err)
	}
}

func mustHold(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(strings.Join(strings.Fields(text), " "), part) {
			t.Errorf("no %q in:\n%s", part, text)
		}
	}
}

func keyed(topic string, p keying.Partitioner, partitions int, key, value string) *kgo.Record {
	return &kgo.Record{Topic: topic, Partition: int32(p.Partition([]byte(key), partitions)), Key: []byte(key), Value: []byte(value)}
}

func TestHelpHasExamples(t *testing.T) {
	for _, line := range []string{"", "--help", "help keys", "lag -h", "DLQ List --HELP", "dlq replay --help", "Skip -h", "help rewind"} {
		r := invoke(t.Context(), strings.Fields(line)...)
		if r.code != 0 || r.stderr != "" || !strings.Contains(r.stdout, "Examples:") {
			t.Errorf("keyweir %s: %+v", line, r)
		}
	}
}

func TestBadUsageNamesItsCause(t *testing.T) {
	t.Setenv("KEYWEIR_BROKERS", "")
	t.Setenv("KEYWEIR_PASSWORD", "")
	for line, want := range map[string]string{
		"keys":                           "<topic>",
		"keys t":                         "--brokers",
		"kyes t":                         `"keys"`,
		"keys t --sample 0":              "--sample",
		"keys t --sample 1,5":            "not a count",
		"keys t --partitions 0":          "--partitions",
		"keys t --since 01/02/2026":      "not a time",
		"keys t --max-skew nan":          "not a skew",
		"keys t --sasl gssapi":           "unknown --sasl",
		"keys t --sasl plain --user u":   "KEYWEIR_PASSWORD",
		"lag g --interval 5":             "unit",
		"skip g --topic t --partition 0": "--offset",
		"skip g --topic t --partition 0 --offset 5k": "not a whole number",
		"rewind g":                           "--to",
		"rewind g --to latest":               "no time or offset",
		"dlq replay d --key=":                "empty",
		"dlq replay d --topic=":              "empty",
		"dlq replay d --partitioner x":       "origin",
		"dlq list d --since 1h --until 2h":   "earlier",
		"keys t --tls-ca main_test.go":       "no PEM certificate",
		"keys t --tls-ca no-such-file.pem":   "no-such-file.pem",
		"keys t --tls-key main_test.go":      "--tls-cert",
		"keys t --tls-cert main_test.go":     "unencrypted key",
		"keys t --brokers 127.0.0.1:9999999": "--brokers",
	} {
		if r := invoke(t.Context(), strings.Fields(line)...); r.code != exitUsage || !strings.Contains(r.stderr, want) {
			t.Errorf("keyweir %s: got %+v, want exit 2 and %q", line, r, want)
		}
	}
}

func TestFlagsAndValuesAsPeopleTypeThem(t *testing.T) {
	t.Parallel()
	k := newTool(t)
	topic := k.Topic(2)
	k.Produce(keyed(topic, keying.Java, 2, "a", `{"x":1,"y":2}`))
	r := k.run(0, "KEYS", " "+topic+" ", "--Sample", " 10 K", "--since=2 Days ago", "--PARTITIONER", " CRC-32 ",
		"--partitions", "1,000", "--fields", "x, y", "--max_skew", "2X")
	mustHold(t, r.stdout, "sampled 1 of 1", "1000 partitions and the librdkafka", "x 1.00 1 100.0%", "y 1.00 1 100.0%")
}

func TestTimesAreReadInEveryForm(t *testing.T) {
	want := time.Date(2026, 3, 1, 14, 30, 0, 0, time.UTC)
	for _, text := range []string{"2026-03-01T14:30:00Z", " 2026-03-01 14:30z ", "2026-03-01t16:30:00+02:00", want.Local().Format(time.DateTime)} {
		var m moment
		if err := m.UnmarshalText([]byte(text)); err != nil || !m.at.Equal(want) {
			t.Errorf("%q: got %v, %v", text, m.at, err)
		}
	}
	for _, text := range []string{"36h", "1d12h", "1 Day 12 hours", "2160 min"} {
		var p period
		if err := p.UnmarshalText([]byte(text)); err != nil || time.Duration(p) != 36*time.Hour {
			t.Errorf("%q: got %v, %v", text, p, err)
		}
	}
}

func TestAPrintedKeyCanBePassedBack(t *testing.T) {
	for _, key := range []string{"plain", "", " padded ", "(none)", `"q"`, "\x00\xff\x1b[2J", "\u202eabc", "größe", `a\n`} {
		var back recordKey
		printed := show(key, keyWidth)
		if err := back.UnmarshalText([]byte(printed)); err != nil || string(back) != key || strings.ContainsFunc(printed, unprintable) {
			t.Errorf("%q printed as %q and came back as %q, %v", key, printed, back, err)
		}
	}
}

func TestMissingTopicOrGroupFails(t *testing.T) {
	t.Parallel()
	k := newTool(t)
	mustHold(t, k.run(exitFailed, "lag", "no-such-group").stderr, `"no-such-group" does not exist`)
	mustHold(t, k.run(exitFailed, "keys", "no-such-topic").stderr, `"no-such-topic" does not exist`, "--brokers")
}

func TestAQuotaIsMentioned(t *testing.T) {
	t.Parallel()
	k := tool{testkafka.Fake(t), t}
	k.Fake.ControlKey(int16(kmsg.ListGroups), func(req kmsg.Request) (kmsg.Response, error, bool) {
		resp := req.ResponseKind().(*kmsg.ListGroupsResponse)
		resp.ThrottleMillis = 1
		return resp, nil, true
	})
	mustHold(t, k.run(exitFailed, "lag", "no-such-group").stderr, "quota is throttling")
}

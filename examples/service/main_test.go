package main

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	collector "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	"google.golang.org/protobuf/proto"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/internal/dev/testkafka"
)

func noEnvironment(string) string { return "" }

// start runs the service until stop is called, and returns its address.
func start(t *testing.T, args ...string) (url string, stop func()) {
	s, err := parseSettings(args, noEnvironment, io.Discard)
	listener, listenErr := net.Listen("tcp", "127.0.0.1:0")
	if err := errors.Join(err, listenErr); err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	result := make(chan error, 1)
	go func() { result <- serve(ctx, s, listener, slog.New(slog.NewTextHandler(t.Output(), nil))) }()
	stop = sync.OnceFunc(func() {
		cancel()
		if err := <-result; err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(stop)
	return "http://" + listener.Addr().String(), stop
}

// fetch waits until the page is served with status 200 and matches each pattern.
func fetch(t *testing.T, url string, patterns ...string) (page string) {
	t.Helper()
	testkafka.Eventually(t, url+" to match "+strings.Join(patterns, " and "), func() bool {
		response, err := (&http.Client{Timeout: testkafka.Patience}).Get(url)
		if err != nil {
			t.Fatal(err)
		}
		body, err := io.ReadAll(response.Body)
		page = string(body)
		return errors.Join(err, response.Body.Close()) == nil && response.StatusCode == http.StatusOK &&
			!slices.ContainsFunc(patterns, func(p string) bool { return !regexp.MustCompile(p).MatchString(page) })
	})
	return page
}

// collect points the OTLP exporter at a collector, whose function returns what it has decoded.
func collect(t *testing.T) func() string {
	var mu sync.Mutex
	var spans strings.Builder
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		var request collector.ExportTraceServiceRequest
		body, err := io.ReadAll(r.Body)
		if err := errors.Join(err, proto.Unmarshal(body, &request)); err != nil {
			t.Error(err)
		}
		mu.Lock()
		defer mu.Unlock()
		spans.WriteString(request.String())
	}))
	t.Cleanup(server.Close)
	t.Setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", server.URL)
	return func() string {
		mu.Lock()
		defer mu.Unlock()
		return spans.String()
	}
}

func TestTheRulesUseOnlyNamesThatAreExported(t *testing.T) {
	spans := collect(t)
	url, stop := start(t)
	fetch(t, url+"/readyz", "idle|working")
	fetch(t, url+"/status", "<h2>orders")
	fetch(t, url+"/livez", "idle|working")
	page := fetch(t, url+"/metrics", `dead_letters_total\{.*\} [1-9]`, `keyweir_consumer_lag\{`, `rebalance_duration_seconds_bucket\{.*le="10"`, "messaging_client_sent_messages_total")

	file, err := os.ReadFile("alerts.yml")
	if err != nil {
		t.Fatal(err)
	}
	// Recorded series have colons in their names, and carry the labels of their source.
	text := regexp.MustCompile(`(?m)^\s*#.*`).ReplaceAllString(string(file), "")
	rules := regexp.MustCompile(`- (?:alert|record): `).Split(text, -1)[1:]
	sources := map[string][]string{}
	for _, rule := range rules {
		name, body, _ := strings.Cut(rule, "\n")
		var labels []string
		for _, word := range regexp.MustCompile(`[\w:]*_[\w:]*`).FindAllString(body, -1) {
			switch {
			case word == "clamp_min", word == "last_over_time":
			case sources[word] != nil:
				sources[name] = append(sources[name], sources[word]...)
			case strings.HasPrefix(word, "keyweir_consumer_"):
				sources[name] = append(sources[name], word)
			default:
				labels = append(labels, word)
			}
		}
		if len(sources[name]) == 0 {
			t.Errorf("%s uses no metric", name)
		}
		for _, metric := range sources[name] {
			if metric == "keyweir_consumer_paused" || metric == "keyweir_consumer_share_lag" {
				continue // a healthy consumer group exports neither
			}
			series := regexp.MustCompile(`(?m)^` + metric + `\{.*`).FindString(page)
			if series == "" || slices.ContainsFunc(labels, func(label string) bool { return !regexp.MustCompile(`[{,]` + label + `="`).MatchString(series) }) {
				t.Errorf("%s uses %s with %v, and the service exports %q", name, metric, labels, series)
			}
		}
	}
	if len(rules) == 0 {
		t.Error("found no rules")
	}

	stop()
	for _, name := range []string{"send orders", "process orders", "send orders.dlq"} {
		if !strings.Contains(spans(), `"`+name+`"`) {
			t.Errorf("no span named %q was sent by the end", name)
		}
	}
}

func TestBytesThatAreNotUTF8StillExport(t *testing.T) {
	spans, kafka := collect(t), testkafka.New(t)
	metrics, flush, err := export(t.Context(), &kafka.Cluster)
	if err != nil {
		t.Fatal(err)
	}
	page := httptest.NewServer(metrics)
	defer page.Close()
	topic := kafka.Topic(1)
	kafka.Produce(&kgo.Record{Topic: topic, Key: []byte("secret\xff"), Value: []byte("secret\xff")}, &kgo.Record{Topic: topic, Key: []byte("secret")})
	c, err := consumer.New(consumer.Config{Cluster: kafka.Cluster, Group: testkafka.Name("group"), DeadLetter: consumer.DeadLetter{Topic: kafka.Topic(1)}},
		consumer.Handle(keyweir.RawTopic(topic), func(context.Context, consumer.Message[string, []byte]) error {
			return consumer.Permanent(errors.New("caf\xe9 closed"))
		}))
	if err != nil {
		t.Fatal(err)
	}
	ctx, stop := context.WithCancel(t.Context())
	result := make(chan error, 1)
	go func() { result <- c.Run(ctx) }()
	scraped := fetch(t, page.URL, `dead_letters_total\{.*\} 2`, `error_type="permanent"`)
	stop()
	if err := <-result; err != nil {
		t.Error(err)
	}
	if flush(); !strings.Contains(spans(), " closed") || strings.Contains(spans()+scraped, "secret") {
		t.Errorf("want the error's text and no key or value, got %s", spans())
	}
}

func TestGivenBrokersItConsumesTheNamedTopic(t *testing.T) {
	kafka := testkafka.New(t)
	topic, letters := kafka.Topic(1), kafka.Topic(1)
	kafka.Produce(&kgo.Record{Topic: topic, Key: []byte("a"), Value: []byte(`{"id":"a","cents":-1}`)})
	_, stop := start(t, "-brokers", strings.Join(kafka.Brokers, ","), "-topic", topic, "-dead-letters", letters, "-group", testkafka.Name("group"))
	letter := kafka.Read(letters, 1)[0]
	if stop(); string(letter.Key) != "a" || kafka.Count(topic) != 1 {
		t.Errorf("the dead letter is for %q, and the topic has %d records", letter.Key, kafka.Count(topic))
	}
}

func TestFlagsWinOverVariablesAndMistakesAreNamed(t *testing.T) {
	env := map[string]string{"SERVICE_GROUP": "ignored", "SERVICE_DEAD_LETTERS": " letters\r\n", "SERVICE_DRAIN": "3s"}
	getenv := func(name string) string { return env[name] }
	s, err := parseSettings([]string{"-group", "chosen"}, getenv, io.Discard)
	if err != nil || s.group != "chosen" || s.deadLetters != "letters" || s.drain != 3*time.Second || s.listen != "127.0.0.1:9464" {
		t.Errorf("got %+v, %v", s, err)
	}
	env["SERVICE_DRAIN"] = "3"
	for want, args := range map[string][]string{"SERVICE_DRAIN": nil, `"b:2"`: {"-brokers", "a:1", "b:2"}, "-listen": {"-listen="}, "-nope": {"-nope"}} {
		if _, err := parseSettings(args, getenv, io.Discard); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want an error that names %s", args, err, want)
		}
	}
}

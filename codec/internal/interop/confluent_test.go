// Package interop_test runs the registry codecs against a real registry and
// Confluent's own serializers. The command in internal/dev/registry provides both.
package interop_test

import (
	"crypto/rand"
	"encoding/json"
	"os"
	"os/exec"
	"testing"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/keyweir/keyweir/codec/registry"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// confluent is a Python process that serializes for one new topic.
type confluent struct {
	t       *testing.T
	topic   string
	client  *sr.Client
	asks    *json.Encoder
	answers *json.Decoder
}

// A request is described in testdata/confluent.py.
type request map[string]any

func start(t *testing.T) *confluent {
	url, python := os.Getenv("KEYWEIR_TEST_REGISTRY"), os.Getenv("KEYWEIR_TEST_PYTHON")
	if url == "" || python == "" {
		t.Skip("needs a real registry: go run ./internal/dev/registry go test ./codec/...")
	}
	cmd := exec.CommandContext(t.Context(), python, "testdata/confluent.py", url)
	cmd.Stderr = os.Stderr
	c := &confluent{t: t, topic: rand.Text(), client: must(sr.NewClient(sr.URLs(url)))}
	c.asks, c.answers = json.NewEncoder(must(cmd.StdinPipe())), json.NewDecoder(must(cmd.StdoutPipe()))
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cmd.Wait() }) // The end of the test's context has killed it.
	return c
}

func (c *confluent) config(field string) registry.Config {
	return registry.Config{Client: c.client, Subject: c.topic + "-" + field, Register: true}
}

func (c *confluent) ask(r request, answer any) {
	c.t.Helper()
	r["topic"] = c.topic
	if err := c.asks.Encode(r); err != nil {
		c.t.Fatal(err)
	}
	if err := c.answers.Decode(answer); err != nil {
		c.t.Fatalf("Confluent's client failed on %v: %v", r, err)
	}
}

func (c *confluent) write(r request) (data []byte) {
	c.t.Helper()
	c.ask(r, &data)
	return data
}

// read returns the value as compact JSON with sorted keys.
func (c *confluent) read(r request) string {
	c.t.Helper()
	var value any
	c.ask(r, &value)
	return string(must(json.Marshal(value)))
}

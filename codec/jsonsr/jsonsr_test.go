package jsonsr_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/codec/jsonsr"
	"github.com/keyweir/keyweir/codec/registry"
)

const schema = `{"type":"object","properties":{"id":{"type":"string","pattern":"^o-"}},"additionalProperties":false}`

type order struct {
	ID string `json:"id"`
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// config has schema as ID 1 and an Avro schema as ID 2 in its subject, and ID 3 in another.
func config(t *testing.T) registry.Config {
	server := srfake.New()
	t.Cleanup(server.Close)
	server.SeedSchema("s", 1, 1, sr.Schema{Type: sr.TypeJSON, Schema: schema})
	server.SeedSchema("s", 2, 2, sr.Schema{Type: sr.TypeAvro, Schema: `"string"`})
	server.SeedSchema("other", 1, 3, sr.Schema{Type: sr.TypeJSON, Schema: `{}`})
	return registry.Config{Client: must(sr.NewClient(sr.URLs(server.URL()))), Subject: "s"}
}

func TestRecordIsReadRefusedOrHeld(t *testing.T) {
	codec := must(jsonsr.New[order](config(t), ""))
	for data, want := range map[string]string{
		"\x00\x00\x00\x00\x01" + `{"id":"o-1","new":1}`: "o-1",
		"\x00\x00\x00\x00\x03" + `{"id":"o-2"}`:         "o-2",
		"\x00\x00\x00\x00\x01" + `null`:                 "refused",
		"\x00\x00\x00\x00\x01" + `{"id":1}`:             "refused",
		"\x00\x00\x00\x00\x01" + `{"id":`:               "refused",
		"\x00\x00\x00\x00\x02" + `{"id":"o-1"}`:         "refused",
		`{"id":"o-1"}`:                                  "refused",
		"\x00\x00\x00\x00\x09" + `{"id":"o-1"}`:         "held",
	} {
		value, err := codec.Decode(t.Context(), []byte(data), nil)
		got := value.ID
		if errors.Is(err, keyweir.ErrUnavailable) {
			got = "held"
		} else if err != nil {
			got = "refused"
		}
		if got != want {
			t.Errorf("%q: got %s (%v), want %s", data, got, err, want)
		}
	}
}

func TestRefusalToWriteHoldsNoPartOfTheValue(t *testing.T) {
	codec := must(jsonsr.New[map[string]string](config(t), "\ufeff"+schema))
	for _, value := range []map[string]string{{"id": "private"}, {"private": ""}} {
		_, _, err := codec.Encode(t.Context(), value, nil)
		if err == nil || errors.Is(err, keyweir.ErrUnavailable) || strings.Contains(err.Error(), "private") {
			t.Errorf("%v: got %v", value, err)
		}
	}
}

func TestBadSchemaIsRefusedAtOnce(t *testing.T) {
	cfg, file := config(t), filepath.Join(t.TempDir(), "other.json")
	if err := os.WriteFile(file, []byte("{}"), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, bad := range []string{`{`, `{"type":"record"}`, `{"$ref":"other.json"}`, `{"$ref":"file://` + filepath.ToSlash(file) + `"}`} {
		if _, err := jsonsr.New[order](cfg, bad); err == nil || !strings.Contains(err.Error(), "bad schema") {
			t.Errorf("%s: got %v", bad, err)
		}
	}
}

func TestKeyMustFitItsIDExactly(t *testing.T) {
	entity := must(jsonsr.NewEntity[order]("order", config(t), schema))
	key := must(entity.Encode(order{"o-1"}))
	if got := must(entity.Decode(key)); got.ID != "o-1" || string(key) != "\x00\x00\x00\x00\x01"+`{"id":"o-1"}` {
		t.Errorf("%q was read as %v", key, got)
	}
	if got, err := entity.Decode(append(key[:5], `{"id":"o-1","tenant":2}`...)); err == nil {
		t.Errorf("a key with a further field was read as %v", got)
	}
}

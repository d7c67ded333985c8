package avrosr_test

import (
	"errors"
	"testing"

	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/codec/avrosr"
	"github.com/keyweir/keyweir/codec/registry"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func start(t *testing.T) (*srfake.Registry, registry.Config) {
	server := srfake.New()
	t.Cleanup(server.Close)
	return server, registry.Config{Client: must(sr.NewClient(sr.URLs(server.URL()))), Subject: "orders-value", Register: true}
}

func frame(id byte, payload string) []byte { return append([]byte{0, 0, 0, 0, id}, payload...) }

type order struct {
	ID       string `avro:"id"`
	Note     string `avro:"note"`
	State    string `avro:"state"`
	Currency string `avro:"currency"`
}

const (
	v1 = `{"type":"record","name":"Order","fields":[{"name":"id","type":"string"},{"name":"note","type":"string","default":"none"},
		{"name":"state","type":{"type":"enum","name":"State","symbols":["OTHER","PAID"],"default":"OTHER"}}]}`
	v2 = `{"type":"record","name":"Order","fields":[{"name":"currency","type":"string","default":"EUR"},
		{"name":"state","type":{"type":"enum","name":"State","symbols":["PAID","HELD","OTHER"]}},{"name":"id","type":"string"}]}`
)

func TestSchemaEvolvesBothWays(t *testing.T) {
	_, cfg := start(t)
	older, newer := must(avrosr.New[order](cfg, v1)), must(avrosr.New[order](cfg, v2))
	for name, c := range map[string]struct {
		writer, reader keyweir.Codec[order]
		sent, want     order
	}{
		"old writer": {older, newer, order{"1", "hi", "PAID", ""}, order{"1", "", "PAID", "EUR"}},
		"new writer": {newer, older, order{"2", "", "HELD", "CHF"}, order{"2", "none", "OTHER", ""}},
	} {
		data, _, err := c.writer.Encode(t.Context(), c.sent, nil)
		if err != nil {
			t.Fatal(err)
		}
		if got, err := c.reader.Decode(t.Context(), data, nil); err != nil || got != c.want {
			t.Errorf("%s: got %v, %v, want %v", name, got, err, c.want)
		}
	}
}

func TestWriterWithReferencesAliasAndPromotionIsRead(t *testing.T) {
	server, cfg := start(t)
	server.SeedSchema("unit", 1, 1, sr.Schema{Schema: `{"type":"enum","name":"Unit","symbols":["G","KG"]}`})
	unit := sr.SchemaReference{Name: "Unit", Subject: "unit", Version: 1}
	server.SeedSchema("mass", 1, 2, sr.Schema{Schema: `{"type":"record","name":"Mass","fields":[{"name":"u","type":"Unit"}]}`, References: []sr.SchemaReference{unit}})
	server.SeedSchema(cfg.Subject, 1, 3, sr.Schema{
		Schema:     `{"type":"record","name":"Order","fields":[{"name":"m","type":"Mass"},{"name":"u","type":"Unit"},{"name":"n","type":"int"}]}`,
		References: []sr.SchemaReference{{Name: "Mass", Subject: "mass", Version: 1}, unit},
	})
	codec := must(avrosr.New[map[string]any](cfg, `{"type":"record","name":"Order","fields":[{"name":"count","aliases":["n"],"type":"double"}]}`))
	if got, err := codec.Decode(t.Context(), []byte{0, 0, 0, 0, 3, 2, 0, 14}, nil); err != nil || got["count"] != 7.0 {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestRecordOfAnotherTypeIsUndecodableOnlyInTheRightRegistry(t *testing.T) {
	server, cfg := start(t)
	server.SeedSchema(cfg.Subject, 1, 1, sr.Schema{Schema: v1})
	server.SeedSchema(cfg.Subject, 2, 2, sr.Schema{Schema: `"int"`})
	server.SeedSchema("other", 1, 3, sr.Schema{Schema: `"long"`})
	codec := must(avrosr.New[order](cfg, v1))
	for _, c := range []struct {
		name  string
		data  []byte
		waits bool
	}{
		{"a version of the subject", frame(2, "\x02"), false},
		{"another subject's, with no record read yet", frame(3, "\x02"), true},
		{"", frame(1, "\x00\x00\x00"), false},
		{"another subject's, after a record is read", frame(3, "\x02"), false},
		{"no value of the schema that this registry has under the ID", frame(3, "\x00\x00\x00"), true},
	} {
		_, err := codec.Decode(t.Context(), c.data, nil)
		if errors.Is(err, keyweir.ErrUnavailable) != c.waits || errors.Is(err, registry.ErrUnknownSchema) != (c.name != "") {
			t.Errorf("%s: got %v", c.name, err)
		}
	}
}

func TestReferencesAreLookedUpInTheirContext(t *testing.T) {
	server, cfg := start(t)
	cfg.Subject = ":.staging:orders-value"
	server.SeedSchema("state", 1, 1, sr.Schema{Schema: `{"type":"enum","name":"State","symbols":["OTHER"]}`})
	server.SeedSchema(":.staging:state", 1, 1, sr.Schema{Schema: `{"type":"enum","name":"State","symbols":["PAID"]}`})
	server.SeedSchema(cfg.Subject, 1, 2, sr.Schema{
		Schema:     `{"type":"record","name":"Order","fields":[{"name":"id","type":"string"},{"name":"state","type":"State"}]}`,
		References: []sr.SchemaReference{{Name: "State", Subject: "state", Version: 1}},
	})
	if got, err := must(avrosr.New[order](cfg, v1)).Decode(t.Context(), frame(2, "\x00\x00"), nil); err != nil || got.State != "PAID" {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestBareBytesHaveNoLength(t *testing.T) {
	_, cfg := start(t)
	codec := must(avrosr.New[[]byte](cfg, `{"type":"bytes"}`))
	data, _, err := codec.Encode(t.Context(), []byte("abc"), nil)
	if err != nil || string(data) != "\x00\x00\x00\x00\x01abc" {
		t.Fatalf("got % x, %v", data, err)
	}
	if got, err := codec.Decode(t.Context(), data, nil); err != nil || string(got) != "abc" {
		t.Errorf("got %q, %v", got, err)
	}
}

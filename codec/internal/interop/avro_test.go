package interop_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"math/big"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/codec/avrosr"
	"github.com/keyweir/keyweir/codec/registry"
)

// sameBothWays checks that both clients write the same bytes, and read each other's.
func sameBothWays[V any](c *confluent, schema string, value V, asJSON string) {
	c.t.Helper()
	codec := must(avrosr.New[V](c.config("value"), schema))
	ours, _, err := codec.Encode(c.t.Context(), value, nil)
	if err != nil {
		c.t.Fatal(err)
	}
	theirs := c.write(request{"avro": schema, "value": json.RawMessage(asJSON)})
	if !bytes.Equal(ours, theirs) {
		c.t.Errorf("keyweir wrote % x, and Confluent % x", ours, theirs)
	}
	if got, err := codec.Decode(c.t.Context(), theirs, nil); err != nil || !reflect.DeepEqual(got, value) {
		c.t.Errorf("keyweir read %v, %v, want %v", got, err, value)
	}
	if got := c.read(request{"data": ours}); got != asJSON {
		c.t.Errorf("Confluent read %s, want %s", got, asJSON)
	}
}

func TestAvroBytesEqualConfluents(t *testing.T) {
	type order struct {
		ID    int64             `avro:"id"`
		Note  *string           `avro:"note"`
		Paid  bool              `avro:"paid"`
		Rates []float64         `avro:"rates"`
		State string            `avro:"state"`
		Tags  map[string]string `avro:"tags"`
	}
	const schema = `{"type":"record","name":"Order","namespace":"shop","fields":[{"name":"id","type":"long"},
		{"name":"note","type":["null","string"],"default":null},{"name":"paid","type":"boolean"},
		{"name":"rates","type":{"type":"array","items":"double"}},
		{"name":"state","type":{"type":"enum","name":"State","symbols":["NEW","PAID"]}},
		{"name":"tags","type":{"type":"map","values":"string"}}]}`
	c := start(t)
	sameBothWays(c, schema, order{-1 << 40, new("größe"), true, []float64{0.5, -2.25}, "PAID", map[string]string{"a": "b"}},
		`{"id":-1099511627776,"note":"größe","paid":true,"rates":[0.5,-2.25],"state":"PAID","tags":{"a":"b"}}`)
	sameBothWays(c, `{"type":"string"}`, "text", `"text"`)
	sameBothWays(c, `{"type":"bytes"}`, []byte("bare"), `"bare"`)
}

func TestConfluentReadsTimesAndDecimals(t *testing.T) {
	type payment struct {
		At     time.Time `avro:"at"`
		Amount *big.Rat  `avro:"amount"`
	}
	c := start(t)
	codec := must(avrosr.New[payment](c.config("value"), `{"type":"record","name":"Payment","fields":[
		{"name":"at","type":{"type":"long","logicalType":"timestamp-micros"}},
		{"name":"amount","type":{"type":"bytes","logicalType":"decimal","precision":9,"scale":2}}]}`))
	data, _, err := codec.Encode(t.Context(), payment{time.UnixMicro(1_000_001), big.NewRat(-1999, 100)}, nil)
	if err != nil {
		t.Fatal(err)
	}
	if got := c.read(request{"data": data}); got != `{"amount":"-19.99","at":"1970-01-01 00:00:01.000001+00:00"}` {
		t.Errorf("got %s", got)
	}
}

func TestOnlyRecordsThatUseAWritersNewBranchFail(t *testing.T) {
	type order struct {
		Note  string `avro:"note"`
		State string `avro:"state"`
	}
	const older = `{"type":"record","name":"Order","fields":[{"name":"note","type":"string"},
		{"name":"state","type":{"type":"enum","name":"State","symbols":["PAID"]}}]}`
	newer := strings.NewReplacer(`"string"`, `["null","string"]`, `"PAID"`, `"HELD","PAID"`).Replace(older)
	c := start(t)
	for value, readable := range map[string]bool{
		`{"note":"hi","state":"PAID"}`: true, `{"note":null,"state":"PAID"}`: false, `{"note":"hi","state":"HELD"}`: false,
	} {
		data := c.write(request{"avro": newer, "value": json.RawMessage(value)})
		got, err := must(avrosr.New[order](c.config("value"), older)).Decode(t.Context(), data, nil)
		if readable != (err == nil) || readable != (got == order{"hi", "PAID"}) || errors.Is(err, keyweir.ErrUnavailable) {
			t.Errorf("%s: got %v, %v", value, got, err)
		}
	}
}

func TestRegisteredSchemaWithAReferenceIsRead(t *testing.T) {
	c := start(t)
	cfg := c.config("value")
	c.ask(request{"subject": c.topic, "register": `{"type":"enum","name":"Unit","symbols":["G","KG"]}`}, new(int))
	var id int
	c.ask(request{
		"subject":    cfg.Subject,
		"register":   `{"type":"record","name":"Item","fields":[{"name":"unit","type":"Unit"},{"name":"note","type":"string"}]}`,
		"references": []sr.SchemaReference{{Name: "Unit", Subject: c.topic, Version: 1}},
	}, &id)
	data := append(must(new(sr.ConfluentHeader).AppendEncode(nil, id, nil)), "\x02\x04hi"...)
	codec := must(avrosr.New[map[string]any](cfg, `{"type":"record","name":"Item","fields":[{"name":"note","type":"string"}]}`))
	if _, err := codec.Decode(t.Context(), data[:6], nil); err == nil || errors.Is(err, keyweir.ErrUnavailable) {
		t.Errorf("a record that is cut short: got %v", err)
	}
	if got, err := codec.Decode(t.Context(), data, nil); err != nil || got["note"] != "hi" {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestRegistrysAnswersSayWhoseFaultAnErrorIs(t *testing.T) {
	c := start(t)
	ours := c.write(request{"avro": `"string"`, "value": "a"})
	foreign := c.write(request{"avro": `"boolean"`, "value": true, "field": "key"})
	for name, k := range map[string]struct {
		field string
		data  []byte
		waits bool
	}{
		"an unreadable version of the subject": {"value", ours, false},
		"another subject's schema":             {"value", foreign, true},
		"an unknown subject":                   {"typo", ours, true},
		"an unknown ID":                        {"value", []byte{0, 0x7f, 0, 0, 0, 0}, true},
	} {
		_, err := must(avrosr.New[int](c.config(k.field), `"int"`)).Decode(t.Context(), k.data, nil)
		if !errors.Is(err, registry.ErrUnknownSchema) || errors.Is(err, keyweir.ErrUnavailable) != k.waits {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestAvroKeysEqualConfluents(t *testing.T) {
	type key struct {
		ID int64 `avro:"id"`
	}
	const schema = `{"type":"record","name":"Key","namespace":"shop.public.orders","fields":[{"name":"id","type":"long"}]}`
	c := start(t)
	theirs := c.write(request{"avro": schema, "value": request{"id": 42}, "field": "key"})
	entity := must(avrosr.NewEntity[key]("order", c.config("key"), schema))
	if id, err := entity.Decode(theirs); err != nil || id.ID != 42 {
		t.Errorf("got %v, %v", id, err)
	}
	if ours, err := entity.Encode(key{42}); err != nil || !bytes.Equal(ours, theirs) {
		t.Errorf("keyweir wrote % x, %v, and Confluent % x", ours, err, theirs)
	}
}

package avrosr_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/codec/avrosr"
	"github.com/keyweir/keyweir/codec/registry"
)

type orderKey struct {
	ID int64 `avro:"id"`
}

func keySchema(fields string) string {
	return `{"type":"record","name":"Key","fields":[` + fields + `]}`
}

type captured struct {
	Topic      string
	Key, Value []byte
}

// debezium returns a registry with the schemas in testdata, and one table's records.
func debezium(t *testing.T, table string) (keys, values registry.Config, records []captured) {
	server, cfg := start(t)
	for i, subject := range []string{"orders-key", "io.debezium.connector.postgresql.Source", "orders-value", "lines-key", "lines-value"} {
		var schema sr.Schema
		if err := json.Unmarshal(must(os.ReadFile(fmt.Sprintf("testdata/debezium/schema-%d.json", i+1))), &schema); err != nil {
			t.Fatal(err)
		}
		server.SeedSchema(subject, 1, i+1, schema)
	}
	for line := range bytes.Lines(must(os.ReadFile("testdata/debezium/records.jsonl"))) {
		var r captured
		if err := json.Unmarshal(line, &r); err != nil {
			t.Fatal(err)
		}
		if r.Topic == "shop.public."+table {
			records = append(records, r)
		}
	}
	keys, values = cfg, cfg
	keys.Subject, values.Subject = table+"-key", table+"-value"
	return keys, values, records
}

func TestDebeziumsKeysAndValuesAreRead(t *testing.T) {
	type change struct {
		Op    string `avro:"op"`
		After *struct {
			Customer string   `avro:"customer"`
			Total    *big.Rat `avro:"total"`
		} `avro:"after"`
	}
	keys, values, records := debezium(t, "orders")
	entity := must(avrosr.NewEntity[orderKey]("order", keys, keySchema(`{"name":"id","type":"long"}`)))
	codec := must(avrosr.New[change](values, `{"type":"record","name":"Envelope","fields":[{"name":"op","type":"string"},
		{"name":"after","type":["null",{"type":"record","name":"Value","fields":[{"name":"customer","type":"string"},
			{"name":"total","type":["null",{"type":"bytes","logicalType":"decimal","precision":10,"scale":2}]}]}]}]}`))
	var got []string
	for _, r := range records {
		line := "no key"
		if id, err := entity.Decode(r.Key); err == nil {
			line = fmt.Sprint(id.ID)
		}
		if r.Value != nil {
			c := must(codec.Decode(t.Context(), r.Value, nil))
			if line += " " + c.Op; c.After != nil {
				line += " " + c.After.Customer + " " + c.After.Total.FloatString(2)
			}
		}
		got = append(got, line)
	}
	if want := []string{"41 r Ann 5.00", "42 c Bo 19.99", "42 u Bö 19.99", "42 d", "42", "no key t"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestKeyOfTwoColumnsIsReadAndWrittenAsDebeziumDoes(t *testing.T) {
	type lineKey struct {
		Order int64 `avro:"order_id"`
		Line  int   `avro:"line"`
	}
	keys, _, records := debezium(t, "lines")
	entity := must(avrosr.NewEntity[lineKey]("line", keys, must(keys.Client.SchemaByID(t.Context(), 4)).Schema))
	if id, err := entity.Decode(records[0].Key); err != nil || id != (lineKey{42, 1}) {
		t.Errorf("got %v, %v", id, err)
	}
	if key, err := entity.Encode(lineKey{42, 1}); err != nil || !bytes.Equal(key, records[0].Key) {
		t.Errorf("got % x, %v, want % x", key, err, records[0].Key)
	}
}

func TestKeyOfAnotherShapeNeverBecomesAnID(t *testing.T) {
	const (
		id       = `{"name":"id","type":"long","default":0}` // as Debezium declares a serial column
		nullable = `{"name":"id","type":["null","long"]}`
		tenant   = `{"name":"tenant","type":"int"}`
	)
	for name, c := range map[string]struct {
		writer, reader, payload string
		want                    int64 // or 0 for an error
	}{
		"the same":                  {id, id, "\x54", 42},
		"a narrower column":         {`{"name":"id","type":"int"}`, id, "\x54", 42},
		"a nullable column":         {nullable, id, "\x02\x54", 42},
		"another column":            {tenant, id, "\x54", 0},
		"no column":                 {"", id, "", 0},
		"a further column":          {id + "," + tenant, id, "\x54\x02", 0},
		"a column that Go lacks":    {id + "," + tenant, id + "," + tenant, "\x54\x02", 0},
		"text":                      {`{"name":"id","type":"string"}`, id, "\x0442", 0},
		"null":                      {nullable, id, "\x00", 0},
		"null that Go cannot hold":  {nullable, nullable, "\x00", 0},
		"a number that would round": {id, `{"name":"id","type":"double"}`, "\x54", 0},
		"bytes after the key":       {id, id, "\x54\x00", 0},
	} {
		server, cfg := start(t)
		server.SeedSchema(cfg.Subject, 1, 1, sr.Schema{Schema: keySchema(c.writer)})
		got, err := must(avrosr.NewEntity[orderKey]("order", cfg, keySchema(c.reader))).Decode(frame(1, c.payload))
		if got.ID != c.want || (err == nil) != (c.want != 0) || errors.Is(err, keyweir.ErrUnavailable) {
			t.Errorf("%s: got %v, %v", name, got, err)
		}
	}
}

func TestKeyIsUnavailableWhileTheRegistryIsDown(t *testing.T) {
	server, cfg := start(t)
	server.Close()
	entity := must(avrosr.NewEntity[int64]("order", cfg, `"long"`))
	if _, err := entity.Decode(frame(1, "\x54")); !errors.Is(err, keyweir.ErrUnavailable) {
		t.Errorf("got %v", err)
	}
	if _, err := entity.Decode([]byte("42")); err == nil || errors.Is(err, keyweir.ErrUnavailable) {
		t.Errorf("a key with no schema ID: got %v", err)
	}
}

func TestKeySchemaWithAMapIsRefused(t *testing.T) {
	_, cfg := start(t)
	_, err := avrosr.NewEntity[map[string]int]("tags", cfg, `{"type":"map","values":"int"}`)
	if err == nil || !strings.Contains(err.Error(), "cannot hold a map") {
		t.Errorf("got %v", err)
	}
}

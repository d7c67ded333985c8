package avrobin_test

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/keyweir/keyweir/codec/internal/avrobin"
	"github.com/keyweir/keyweir/codec/internal/malformed"
)

func record(fields ...string) string {
	return `{"type":"record","name":"R","fields":[` + strings.Join(fields, ",") + `]}`
}

func field(name, kind string, more ...string) string {
	return fmt.Sprintf(`{"name":%q,"type":%s}`, name, strings.Join(append([]string{kind}, more...), ","))
}

func enum(symbols string) string { return `{"type":"enum","name":"E","symbols":[` + symbols + `]}` }
func array(items string) string  { return `{"type":"array","items":` + items + `}` }
func mapOf(values string) string { return `{"type":"map","values":"` + values + `"}` }
func long(n int64) string        { return string(binary.AppendVarint(nil, n)) }

func logical(kind, name string) string {
	return fmt.Sprintf(`{"type":%q,"logicalType":%q}`, kind, name)
}

func decimal(kind string, scale int) string {
	return fmt.Sprintf(`{"type":%s,"logicalType":"decimal","precision":4,"scale":%d}`, kind, scale)
}

func newReader(t *testing.T, writer, reader string) *avrobin.Reader[any] {
	t.Helper()
	own, err := avrobin.Parse[any](reader)
	if err != nil {
		t.Fatal(err)
	}
	r, err := own.Reader(writer, nil)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func TestOnlyValuesThatTheReaderCannotTakeFail(t *testing.T) {
	const fails, bytes, fixed = "fails", `"bytes"`, `"fixed","name":"F","size":2`
	a, b := field("a", `"int"`), field("b", `"string"`)
	millis, micros := logical("long", "timestamp-millis"), logical("long", "timestamp-micros")
	withDefault := field("a", array(`["null","int"]`), `"default":[1,null]`)
	named := func(name string) string { return strings.Replace(record(a), `"R"`, name, 1) }
	list := func(number string) string { return record(field("next", `["null","R"]`), field("n", number)) }
	for name, c := range map[string]struct{ writer, reader, data, want string }{
		"new symbol, unused":       {enum(`"NEW","A"`), enum(`"A"`), "\x02", "A"},
		"new symbol, used":         {enum(`"NEW","A"`), enum(`"A"`), "\x00", fails},
		"now nullable, set":        {`["null","string"]`, `"string"`, "\x02\x02x", "x"},
		"now nullable, null":       {`["null","string"]`, `"string"`, "\x00", fails},
		"new branch, unused":       {`["null","int","string"]`, `["string","null"]`, "\x04\x02x", "x"},
		"new branch, used":         {`["null","int","string"]`, `["string","null"]`, "\x02\x02", fails},
		"branches swapped":         {`["int","null"]`, `["null","long"]`, "\x00\x0e", "7"},
		"reader now nullable":      {`"int"`, `["null","double"]`, "\x0e", "7"},
		"other items, none":        {array(`"string"`), array(`"int"`), "\x00", "[]"},
		"other items, one":         {array(`"string"`), array(`"int"`), "\x02\x00\x00", fails},
		"blocks with sizes":        {array(`"int"`), array(`"float"`), "\x03\x04\x02\x04\x02\x06\x00", "[1 2 3]"},
		"map values promoted":      {mapOf("float"), mapOf("double"), "\x02\x02k\x00\x00\xc0\x3f\x00", "map[k:1.5]"},
		"fields swapped":           {record(b, a), record(a, b), "\x02x\x0e", "map[a:7 b:x]"},
		"last field dropped":       {record(a, b), record(a), "\x0e\x02x", "map[a:7]"},
		"field missing":            {record(a), record(a, b), "\x0e", fails},
		"nullable field missing":   {record(a), record(a, field("b", `["null","int"]`)), "\x0e", "map[a:7 b:<nil>]"},
		"default before a field":   {record(b), record(withDefault, b), "\x02x", "map[a:[1 <nil>] b:x]"},
		"record alias":             {named(`"x.Old"`), named(`"R","aliases":["x.Old"]`), "\x0e", "map[a:7]"},
		"another record":           {named(`"Other"`), record(a), "\x0e", fails},
		"one of several events":    {`["string",` + record(a) + `]`, record(a), "\x02\x0e", "map[a:7]"},
		"type that holds itself":   {list(`"int"`), list(`"double"`), "\x02\x00\x02\x04", "map[n:2 next:map[n:1 next:<nil>]]"},
		"finer time":               {micros, millis, long(1_500_999), "1970-01-01 00:00:01.5 +0000 UTC"},
		"finer time before 1970":   {micros, millis, long(-1), "1969-12-31 23:59:59.999 +0000 UTC"},
		"coarser time":             {millis, micros, long(1500), "1970-01-01 00:00:01.5 +0000 UTC"},
		"time out of range":        {millis, micros, long(1 << 60), fails},
		"date as a timestamp":      {logical("int", "date"), millis, long(1), "1970-01-02 00:00:00 +0000 UTC"},
		"time of day as timestamp": {logical("long", "time-micros"), micros, long(1), fails},
		"smaller scale":            {decimal(bytes, 1), decimal(bytes, 3), "\x02\xf1", "-3/2"},
		"larger scale, exact":      {decimal(fixed, 2), decimal(fixed, 1), "\xff\x6a", "-3/2"},
		"larger scale, inexact":    {decimal(bytes, 2), decimal(bytes, 1), "\x02\x0f", fails},
		"too wide for its fixed":   {decimal(fixed, 0), decimal(fixed, 3), "\x00\x7f", fails},
		"more precision":           {strings.Replace(decimal(bytes, 1), "4", "9", 1), decimal(bytes, 1), "\x02\x0f", "3/2"},
	} {
		t.Run(name, func(t *testing.T) {
			got, err := newReader(t, c.writer, c.reader).Decode([]byte(c.data))
			if c.want == fails && (err == nil || errors.Is(err, malformed.Err)) || c.want != fails && (err != nil || fmt.Sprint(got) != c.want) {
				t.Errorf("got %v, %v, want %s", got, err, c.want)
			}
		})
	}
}

// People copy a writer's schema, so each must also work as the program's own.
func TestSchemasThatJavaTakesAreRead(t *testing.T) {
	a := field("a", `"int"`)
	for name, odd := range map[string]string{
		"null default for a string":  field("x", `"string"`, `"default":null`),
		"text default for an int":    field("x", `"int"`, `"default":"none"`),
		"default out of range":       field("x", `"int"`, `"default":99999999999`),
		"default of no branch":       field("x", `["null","string"]`, `"default":0`),
		"default of a later branch":  field("x", `["null","string"]`, `"default":"a"`),
		"text default for a list":    field("x", array(`"int"`), `"default":"[]"`),
		"incomplete record default":  field("x", `{"type":"record","name":"I","fields":[`+a+`]}`, `"default":{}`),
		"unknown symbol as default":  field("x", enum(`"A"`), `"default":"B"`),
		"bad default of an enum":     field("x", `{"type":"enum","name":"E","symbols":["A"],"default":"B"}`),
		"short default of a fixed":   field("x", `{"type":"fixed","name":"F","size":1}`, `"default":""`),
		"odd field name":             field("größe $-1", `"int"`),
		"odd symbols and namespace":  field("x", `{"type":"enum","name":"E","namespace":"my-db.1","symbols":["in-use","2"]}`),
		"odd aliases":                field("x", `"int"`, `"aliases":["old-name"]`),
		"null doc and namespace":     field("x", `{"type":"fixed","name":"F","namespace":null,"doc":null,"size":1}`, `"doc":null`),
		"order in capitals":          field("x", `"int"`, `"order":"IGNORE"`),
		"decimal with no precision":  field("x", `{"type":"bytes","logicalType":"decimal"}`),
		"scale above the precision":  field("x", decimal(`"bytes"`, 9)),
		"decimal too wide for fixed": field("x", decimal(`"fixed","name":"F","size":1`, 0)),
		"misplaced logical type":     field("x", logical("string", "timestamp-millis")),
		"unknown logical type":       field("x", logical("int", "varchar")),
		"Java's string property":     field("x", `{"type":"string","avro.java.string":"String"}`),
		"error type":                 field("x", `{"type":"error","name":"Oops","fields":[`+a+`]}`),
		"comments":                   "/* why */" + field("x", `"int"`) + "// and more\n",
	} {
		t.Run(name, func(t *testing.T) {
			writer := "\ufeff" + record(odd, a)
			for _, reader := range []string{record(a), writer} {
				got, err := newReader(t, writer, reader).Decode([]byte("\x00\x0e"))
				if fields, _ := got.(map[string]any); err != nil || fields["a"] != int32(7) {
					t.Errorf("got %v, %v", got, err)
				}
			}
		})
	}
}

func TestWritersNamesAreFoundAsJavaFindsThem(t *testing.T) {
	a := field("a", `"int"`)
	own, err := avrobin.Parse[any](record(a))
	if err != nil {
		t.Fatal(err)
	}
	inSpace := func(fields ...string) string { return strings.Replace(record(fields...), `"R"`, `"shop.R"`, 1) }
	for name, c := range map[string]struct {
		writer  string
		imports []string
	}{
		"in no namespace":      {inSpace(field("x", `"E"`), a), []string{enum(`"A"`)}},
		"imported and defined": {record(field("x", enum(`"A"`)), a), []string{enum(`"A"`), enum(`"A"`)}},
		"defined later":        {record(field("x", `["null","E"]`), a, field("y", `{"type":"record","name":"E","fields":[]}`)), nil},
		"nothing but a name":   {`"shop.R"`, []string{inSpace(field("x", `"int"`), a)}},
	} {
		r, err := own.Reader(c.writer, c.imports)
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		if got, err := r.Decode([]byte("\x00\x0e")); err != nil || fmt.Sprint(got) != "map[a:7]" {
			t.Errorf("%s: got %v, %v", name, got, err)
		}
	}
}

func TestCorruptOrEndlessValuesOfAnotherVersionFailQuickly(t *testing.T) {
	fields := []string{
		field("next", `["null","R"]`), field("nulls", array(`"null"`)), field("e", enum(`"A","B"`)),
		field("tags", `{"type":"map","values":"string"}`), field("d", decimal(`"bytes"`, 1)),
	}
	r := newReader(t, record(fields...), record(field("d", decimal(`"bytes"`, 2)), fields[3], fields[2], fields[0]))
	good := []byte("\x02\x00\x00\x00\x00\x00\x02\x00\x02\x02\x02k\x02v\x00\x02\x0f")
	if _, err := r.Decode(good); err != nil {
		t.Fatal(err)
	}
	for n := range good {
		if _, err := r.Decode(good[:n]); !errors.Is(err, malformed.Err) {
			t.Errorf("cut to %d bytes: got %v", n, err)
		}
	}
	for _, data := range []string{"\x00" + long(1<<60), "\x00" + long(-1<<63) + "\x00", strings.Repeat("\x02", 1<<20)} {
		if _, err := r.Decode([]byte(data)); err == nil || len(err.Error()) > 1000 {
			t.Errorf("% .20x: got %.100v", data, err)
		}
	}
	if _, err := newReader(t, record(field("self", `"R"`)), record()).Decode(nil); err == nil {
		t.Error("a record that always holds itself was read")
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range 3000 {
		data := slices.Clone(good)
		data[random.IntN(len(data))], data[random.IntN(len(data))] = byte(random.IntN(8)), byte(random.Uint32())
		if got, err := r.Decode(data); (err == nil) == (got == nil) {
			t.Fatalf("% x: got %v, %v", data, got, err)
		}
	}
}

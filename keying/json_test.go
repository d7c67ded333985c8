package keying_test

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/keyweir/keyweir/keying"
)

type (
	row  struct{ ID int64 }
	line struct {
		Order int64 `json:"order"`
		Line  int8  `json:"line,omitempty"`
	}
	// versioned writes a member that it does not read.
	versioned struct{ ID int64 }
)

func (v versioned) MarshalJSON() ([]byte, error) {
	return fmt.Appendf(nil, `{"v":1,"ID":%d}`, v.ID), nil
}

func envelope(payload string) string {
	return `{"schema":{"type":"struct","optional":false},"payload":` + payload + `}`
}

// reads checks each key as it is, after a byte-order mark, and in Connect's envelope.
func reads[K any](t *testing.T, want K, keys ...string) {
	t.Helper()
	for _, bare := range keys {
		for _, key := range []string{bare, "\uFEFF" + bare + "\r\n", envelope(bare), "\uFEFF" + envelope(bare)} {
			if got, err := keying.JSON[K]("e").Decode([]byte(key)); err != nil || !reflect.DeepEqual(got, want) {
				t.Errorf("%q: got %v, %v; want %v", key, got, err, want)
			}
		}
	}
}

func refuses[K any](t *testing.T, why string, keys ...string) {
	t.Helper()
	for _, bare := range keys {
		for _, key := range []string{bare, envelope(bare)} {
			got, err := keying.JSON[K]("e").Decode([]byte(key))
			if err == nil || !strings.Contains(err.Error(), why) || strings.Contains(err.Error(), "777") {
				t.Errorf("%.80q as %T: got %v, %v; want an error with %q, and without the key", key, got, got, err, why)
			}
		}
	}
}

func TestEverySpellingOfAJSONKeyGivesItsID(t *testing.T) {
	reads(t, row{42}, `{"ID":42}`, `{"id":42}`, ` { "Id" : 42 } `, `{"\u0069d":42}`)
	reads(t, &row{0}, `{"id":0}`)
	reads(t, line{7, 1}, `{"order":7,"line":1}`, `{"line":1,"order":7}`)
	reads(t, line{7, 0}, `{"order":7}`, `{"order":7,"line":0}`)
	reads(t, order{"é😀\uFFFD", "<"}, `{"tenant":"\u00e9\ud83d\ude00\ufffd","number":"\u003c"}`)
	reads(t, "u-17", `"u-17"`)
	reads(t, int64(9007199254740993), `9007199254740993`)
	reads(t, 1500.0, `1500`, `1500.00`, `1.5E+3`, `0.15e4`)
	reads(t, struct{ Region *string }{}, `{"region":null}`)
	reads(t, struct{ At time.Time }{time.Date(2026, 3, 1, 0, 0, 0, 0, time.UTC)}, `{"at":"2026-03-01T00:00:00.000000Z"}`)
	reads(t, struct{ ID uuid.UUID }{uuid.UUID{0: 0xAB}}, `{"id":"AB000000-0000-0000-0000-000000000000"}`)
	reads(t, map[string]int{"a": 1, "A": 2}, `{"a":1,"A":2}`)
	reads(t, struct{ Payload string }{"a"}, `{"payload":"a"}`)
	reads(t, versioned{42}, `{"v":1,"ID":42}`)
}

func TestAnIDCanSpellOutConnectsEnvelope(t *testing.T) {
	key := []byte(envelope(`{"id":42}`))
	if got, err := keying.JSON[struct{ Payload row }]("e").Decode(key); err != nil || got.Payload.ID != 42 {
		t.Errorf("got %v, %v", got, err)
	}
	type whole struct {
		Schema  json.RawMessage
		Payload row
	}
	if got, err := keying.JSON[whole]("e").Decode(key); err != nil || got.Payload.ID != 42 || got.Schema == nil {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestAKeyOfAnotherShapeNeverBecomesAnID(t *testing.T) {
	refuses[row](t, "type lacks", `{"order_id":777}`, `{"id":1,"777":2}`, `{"id":1,"shard":0}`, `{"id":1,"shard":null}`)
	refuses[row](t, "no ID", `null`, `{}`, `{ }`)
	refuses[*row](t, "no ID", `null`)
	refuses[int](t, "no ID", `null`)
	refuses[row](t, "null where", `{"id":null}`)
	refuses[row](t, "twice", `{"id":1,"id":1}`, `{"id":1,"ID":1}`)
	refuses[row](t, "cannot unmarshal", `{"id":777.5}`, `{"id":7779223372036854775808}`, `{"id":"777"}`, `777`, `[777]`)
	refuses[row](t, "", ``, ` `, `{"id":1}{"id":2}`, `{"id":1}x`, `{"id":1`, "\x00\x00\x00\x00\x01T", `{"id":1,"id":2}`, `{"id":1,"ID":2}`)
	refuses[row](t, "", `{"payload":{"id":1},"schema":"v1"}`, `{"schema":null,"payload":{"id":1},"payload":{"id":2}}`)
	refuses[line](t, "lacks a field", `{"line":1}`)
	refuses[line](t, "", `{"order":1,"line":128}`, `{"order":1,"line":5,"LINE":0}`)
	refuses[struct{ Of line }](t, "lacks a field", `{"of":{"line":1}}`)
	refuses[[2]int](t, "length", `[1]`, `[1,2,3]`)
	refuses[[]int](t, "null where", `[1,null]`)
	refuses[float64](t, "round", `9007199254740993`, `1e-999999999999`)
	refuses[map[string]any](t, "round", `{"id":9007199254740993}`)
	refuses[map[string]int](t, "twice", `{"a":1,"a":1}`)
	refuses[string](t, "not Unicode", "\"a\xff\"", `"\ud800"`, `"\udc00\ud800"`)
	refuses[[]any](t, "nested", strings.Repeat("[ ", 5000)+strings.Repeat("]", 5000))
}

func TestOtherEntitiesRefuseKeysOfAnotherShape(t *testing.T) {
	const id = "123e4567-e89b-12d3-a456-426614174000"
	for _, key := range []string{"", "null", `{"id":42}`, envelope("42"), "42.5", "42 43", "0x2a", "4_2", "1" + id + "2", id + "00"} {
		for i, err := range []error{
			second(keying.Decimal[int64]("e").Decode([]byte(key))),
			second(keying.Int64[int64]("e").Decode([]byte(key))),
			second(keying.UUID[uuid.UUID]("e").Decode([]byte(key))),
		} {
			if err == nil {
				t.Errorf("entity %d read %q", i, key)
			}
		}
	}
	for _, key := range []string{"{" + id + "}", `"` + id + `"`} {
		if got, err := keying.UUID[uuid.UUID]("e").Decode([]byte(key)); err != nil || got.String() != id {
			t.Errorf("%s: got %v, %v", key, got, err)
		}
	}
}

func FuzzAJSONKeyThatDecodesHoldsItsID(f *testing.F) {
	f.Add([]byte(envelope(`{"order":7,"line":1}`)))
	f.Add([]byte(`{"LINE":0,"order":-0}`))
	entity := keying.JSON[line]("e")
	f.Fuzz(func(t *testing.T, key []byte) {
		if id, err := entity.Decode(key); err == nil && !strings.Contains(string(key), fmt.Sprint(id.Order)) {
			t.Errorf("%q became %v", key, id)
		}
	})
}

type appendsOnly int

func (appendsOnly) AppendText(b []byte) ([]byte, error) { return append(b, 'x'), nil }

func TestJSONRefusesTypesWhoseKeysDependOnTheGoVersion(t *testing.T) {
	type oddName struct {
		Price int `json:"€"`
	}
	type embeds struct {
		Order order `json:",embed"`
	}
	for i, err := range []error{
		keying.JSON[[]oddName]("e").Validate(), keying.JSON[*embeds]("e").Validate(), keying.JSON[map[string]appendsOnly]("e").Validate(),
	} {
		if err == nil || !strings.Contains(err.Error(), "MarshalJSON") {
			t.Errorf("case %d: got %v, want a refusal with its remedy", i, err)
		}
	}
}

func TestJSONKeepsARealReplacementCharacter(t *testing.T) {
	pins(t, keying.JSON[order]("e"), order{"\ufffd", "\u2028"}, "{\"tenant\":\"\ufffd\",\"number\":\"\\u2028\"}")
}

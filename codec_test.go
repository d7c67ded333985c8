package keyweir_test

import (
	"encoding/json"
	"errors"
	"math"
	"reflect"
	"strings"
	"testing"

	"github.com/keyweir/keyweir"
)

func TestJSONRoundTripsAndKeepsHeaders(t *testing.T) {
	codec, sent := keyweir.JSON[Payment](), Payment{"a", math.MaxInt64}
	data, headers, err := codec.Encode(t.Context(), sent, keyweir.Headers{{Key: "h"}})
	if err != nil || len(headers) != 1 || string(data) != `{"account":"a","cents":9223372036854775807}` {
		t.Fatalf("got %s, %v, %v", data, headers, err)
	}
	if got, err := codec.Decode(t.Context(), data, nil); err != nil || got != sent {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestJSONIgnoresUnknownFields(t *testing.T) {
	got, err := keyweir.JSON[Payment]().Decode(t.Context(), []byte(`{"account":"a","new":1}`+"\r\n"), nil)
	if err != nil || got != (Payment{Account: "a"}) {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestBadJSONIsAPlainError(t *testing.T) {
	for _, data := range []string{"", "{", "{}{}", `{"cents":"1"}`, strings.Repeat("[", 1<<20)} {
		_, err := keyweir.JSON[Payment]().Decode(t.Context(), []byte(data), nil)
		if err == nil || errors.Is(err, keyweir.ErrUnavailable) || errors.Is(err, keyweir.ErrSkip) {
			t.Errorf("%.20q: got %v", data, err)
		}
	}
	if _, _, err := keyweir.JSON[float64]().Encode(t.Context(), math.NaN(), nil); err == nil {
		t.Error("NaN was encoded")
	}
}

func TestNilValuesAreNotTombstones(t *testing.T) {
	if data, _, err := keyweir.JSON[*Payment]().Encode(t.Context(), nil, nil); err != nil || string(data) != "null" {
		t.Errorf("JSON: got %q, %v", data, err)
	}
	if data, _, err := keyweir.Raw().Encode(t.Context(), nil, nil); err != nil || data == nil || len(data) != 0 {
		t.Errorf("Raw: got %#v, %v", data, err)
	}
}

func TestRawDoesNotCopy(t *testing.T) {
	sent := []byte{0xff, 0}
	data, headers, _ := keyweir.Raw().Encode(t.Context(), sent, keyweir.Headers{{Key: "h"}})
	if got, err := keyweir.Raw().Decode(t.Context(), data, nil); err != nil || len(got) != 2 || &got[0] != &sent[0] || len(headers) != 1 {
		t.Errorf("got %v, %v, %v", got, headers, err)
	}
}

func envelope(payload string) string {
	return `{"schema":{"type":"struct","optional":false},"payload":` + payload + `}`
}

func decodes[V any](t *testing.T, data string, want V) {
	t.Helper()
	if got, err := keyweir.JSON[V]().Decode(t.Context(), []byte(data), nil); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("%q: got %+v, %v; want %+v", data, got, err, want)
	}
}

func refuses[V any](t *testing.T, data, why string) {
	t.Helper()
	if got, err := keyweir.JSON[V]().Decode(t.Context(), []byte(data), nil); err == nil || !strings.Contains(err.Error(), why) {
		t.Errorf("%q: got %+v, %v; want an error with %q", data, got, err, why)
	}
}

// lenient decodes itself and knows of no envelope; unwrapping expects one.
type (
	lenient    Payment
	unwrapping Payment
)

func (l *lenient) UnmarshalJSON(data []byte) error { return json.Unmarshal(data, (*Payment)(l)) }

func (u *unwrapping) UnmarshalJSON(data []byte) error {
	return json.Unmarshal(data, &struct{ Payload *Payment }{(*Payment)(u)})
}

func TestJSONAfterAByteOrderMarkDecodes(t *testing.T) {
	decodes(t, "\uFEFF"+`{"account":"a"}`, Payment{Account: "a"})
	decodes(t, "\uFEFF"+envelope(`{"account":"a"}`), Payment{Account: "a"})
	decodes(t, "\uFEFF7\r\n", 7)
}

func TestJSONTakesAValueOutOfConnectsEnvelope(t *testing.T) {
	const payment = `{"account":"a"}`
	decodes(t, envelope(payment), Payment{Account: "a"})
	decodes(t, envelope(payment), &Payment{Account: "a"})
	decodes(t, envelope(payment), struct{ Payment }{Payment{Account: "a"}})
	decodes(t, envelope(payment), lenient{Account: "a"})
	decodes(t, "{\n  \"payload\": "+payment+",\n  \"schema\": null\n}", Payment{Account: "a"})
	decodes(t, envelope(`"text"`), "text")
	decodes(t, envelope(`{"id":1,"payload":"p","schema":"s"}`), struct {
		ID              int
		Payload, Schema string
	}{1, "p", "s"})
	refuses[Payment](t, envelope(`{"cents":"1"}`), "cannot unmarshal")
}

func TestJSONKeepsTheEnvelopeForATypeThatHoldsIt(t *testing.T) {
	data := envelope(`{"account":"a"}`)
	decodes(t, data, struct{ Payload Payment }{Payment{Account: "a"}})
	decodes(t, data, struct {
		Payload Payment
		Seen    bool
	}{Payload: Payment{Account: "a"}})
	decodes(t, data, json.RawMessage(data))
	decodes(t, data, unwrapping{Account: "a"})
	refuses[unwrapping](t, envelope(`{"cents":"1"}`), "cannot unmarshal")
	decodes(t, `{"schema":null,"payload":1}`, map[string]any{"schema": nil, "payload": 1.0})
	decodes[any](t, `{"schema":null,"payload":1}`, map[string]any{"schema": nil, "payload": 1.0})
	decodes(t, `{"schema":null,"payload":{"account":"b"},"account":"a"}`, Payment{Account: "a"})
}

func TestJSONNullIsNeverAZeroValue(t *testing.T) {
	for _, data := range []string{"null", " null\n", envelope("null")} {
		refuses[Payment](t, data, "read it as *keyweir_test.Payment")
		refuses[lenient](t, data, "null")
		refuses[int](t, data, "null")
		decodes[*Payment](t, data, nil)
		decodes[*lenient](t, data, nil)
		decodes[[]int](t, data, nil)
	}
	decodes(t, "null", json.RawMessage("null"))
	decodes[any](t, "null", nil)
}

func TestJSONRefusesAChangeEventOnlyForATypeThatWouldMissItsRow(t *testing.T) {
	const event = `{"before":null,"after":{"account":"a","op":"x"},"source":{"connector":"mysql"},"op":"c"}`
	refuses[Payment](t, event, "debezium.Change[keyweir_test.Payment]")
	refuses[lenient](t, event, "debezium.Change")
	refuses[struct{ Account, Op string }](t, envelope(event), "debezium.Change")
	decodes(t, event, struct{ After Payment }{Payment{Account: "a"}})
	decodes(t, event, struct{ Op string }{"c"})
	decodes(t, `{"before":1,"after":2,"account":"a"}`, Payment{Account: "a"})
}

package keyweir_test

import (
	"errors"
	"math"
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

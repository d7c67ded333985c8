package keyweir_test

import (
	"reflect"
	"testing"

	"github.com/keyweir/keyweir"
)

func TestGetFindsTheLastHeaderWithTheExactName(t *testing.T) {
	headers := keyweir.Headers{{Key: "a", Value: []byte("1")}, {Key: "null"}, {Key: "a", Value: []byte("2")}}
	if value, ok := headers.Get("a"); !ok || string(value) != "2" {
		t.Errorf("a: got %q, %v", value, ok)
	}
	if value, ok := headers.Get("null"); !ok || value != nil {
		t.Errorf("null: got %q, %v", value, ok)
	}
	if _, ok := headers.Get("A"); ok {
		t.Error("found A")
	}
}

func TestWithReplacesRepeatsAndSharesNoSpareCapacity(t *testing.T) {
	base := append(make(keyweir.Headers, 0, 8), keyweir.Headers{{Key: "a"}, {Key: "b"}, {Key: "a"}}...)
	replaced, added := base.With("a", []byte("1")), base.With("c", nil)
	base.With("d", nil)
	got := []keyweir.Headers{base, replaced, added}
	want := []keyweir.Headers{
		{{Key: "a"}, {Key: "b"}, {Key: "a"}},
		{{Key: "b"}, {Key: "a", Value: []byte("1")}},
		{{Key: "a"}, {Key: "b"}, {Key: "a"}, {Key: "c"}},
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

package avro_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/keyweir/keyweir/codec/avro"
)

type holder[T any] struct {
	X T `avro:"x"`
}

func withX(kind string) string {
	return `{"type":"record","name":"R","fields":[{"name":"x","type":` + kind + `}]}`
}

// readAs writes value with schema, and returns what a reader of type V makes of it.
func readAs[V any](t *testing.T, schema string, value any) string {
	t.Helper()
	got, err := must(avro.New[V](schema)).Decode(t.Context(), encode(t, must(avro.New[any](schema)), value), nil)
	if err != nil {
		return err.Error()
	}
	return fmt.Sprint(got)
}

func TestNullNeverPassesForANumberOrABoolean(t *testing.T) {
	type zeroMeansNull struct {
		X int64 `avro:"x,omitzero"`
	}
	x := func(value any) any { return map[string]any{"x": value} }
	long, longs := withX(`["null","long"]`), withX(`{"type":"array","items":["null","long"]}`)
	for name, c := range map[string]struct{ got, want string }{
		"a number":       {readAs[holder[int64]](t, long, x(nil)), "make it a pointer"},
		"a boolean":      {readAs[holder[bool]](t, withX(`["boolean","null"]`), x(nil)), "make it a pointer"},
		"an item":        {readAs[holder[[]int64]](t, longs, x([]any{int64(1), nil})), "make the items pointers"},
		"a whole value":  {readAs[holder[string]](t, `["null",`+withX(`"string"`)+`]`, nil), "which can be nil"},
		"a real zero":    {readAs[holder[int64]](t, long, x(int64(0))), "{0}"},
		"a pointer":      {readAs[holder[*int64]](t, long, x(nil)), "{<nil>}"},
		"omitzero":       {readAs[zeroMeansNull](t, long, x(nil)), "{0}"},
		"an empty text":  {readAs[holder[string]](t, withX(`["null","string"]`), x(nil)), "{}"},
		"a missing list": {readAs[holder[[]int64]](t, withX(`["null",{"type":"array","items":"long"}]`), x(nil)), "{[]}"},
	} {
		if !strings.HasSuffix(c.got, c.want) {
			t.Errorf("%s: got %q, want %q", name, c.got, c.want)
		}
	}
}

func TestNumberThatAnOlderVersionLacksIsZero(t *testing.T) {
	const older = `{"type":"record","name":"R","fields":[]}`
	data := encode(t, must(avro.New[struct{}](older)), struct{}{})
	got, err := must(avro.New[holder[int64]](withX(`["null","long"],"default":null`), older)).Decode(t.Context(), data, nil)
	if err != nil || got.X != 0 {
		t.Errorf("got %v, %v", got, err)
	}
}

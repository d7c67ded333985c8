package avro_test

import (
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/codec/avro"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func encode[V any](t *testing.T, codec keyweir.Codec[V], value V) []byte {
	t.Helper()
	data, _, err := codec.Encode(t.Context(), value, nil)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestValuesStartWithTheSchemaFingerprint(t *testing.T) {
	// The CRC-64-AVRO of "int" is 0x7275d51a3f395c8f.
	if got := encode(t, must(avro.New[int32](`"int"`)), 1); string(got) != "\xc3\x01\x8f\x5c\x39\x3f\x1a\xd5\x75\x72\x02" {
		t.Errorf("got % x", got)
	}
}

func TestOldReaderReadsOnlyTheNewVersionsItWasGiven(t *testing.T) {
	data := encode(t, must(avro.New[Order](orderV2)), Order{"o-1", "CHF"})
	if got, err := must(avro.New[Order](orderV1, orderV2)).Decode(t.Context(), data, nil); err != nil || got != (Order{ID: "o-1"}) {
		t.Errorf("got %v, %v", got, err)
	}
	if _, err := must(avro.New[Order](orderV1)).Decode(t.Context(), data, nil); err == nil || !strings.Contains(err.Error(), "unknown schema") {
		t.Errorf("got %v", err)
	}
}

func TestBadSchemasAreRefusedAtOnce(t *testing.T) {
	for want, schemas := range map[string][]string{
		"bad schema":                   {"{"},
		"bad otherVersions[0]":         {orderV1, "{"},
		"cannot read otherVersions[1]": {orderV1, orderV2, `"int"`},
	} {
		if _, err := avro.New[Order](schemas[0], schemas[1:]...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestVersionsThatShareAFingerprintMustMeanTheSame(t *testing.T) {
	const millis, micros = `{"type":"long","logicalType":"timestamp-millis"}`, `{"type":"long","logicalType":"timestamp-micros"}`
	if _, err := avro.New[int64](millis, micros); err == nil || !strings.Contains(err.Error(), "cannot be told apart") {
		t.Errorf("got %v", err)
	}
	if _, err := avro.New[int64](millis, millis, `"long"`); err != nil {
		t.Error(err)
	}
}

func TestFieldThatWouldAlwaysBeZeroIsRefused(t *testing.T) {
	type untagged struct{ ID string }
	type nested struct {
		Orders []*untagged `avro:"orders"`
	}
	_, flatErr := avro.New[untagged](orderV1)
	_, nestedErr := avro.New[nested](`{"type":"record","name":"N","fields":[
		{"name":"orders","type":["null",{"type":"array","items":` + orderV1 + `}]}]}`)
	for _, err := range []error{flatErr, nestedErr} {
		if err == nil || !strings.Contains(err.Error(), `tag it avro:"id"`) {
			t.Errorf("got %v", err)
		}
	}
}

func TestErrorsNameTheFieldButNotTheValue(t *testing.T) {
	codec := must(avro.New[Order](`{"type":"record","name":"Order","fields":[{"name":"id","type":{"type":"enum","name":"E","symbols":["A"]}}]}`))
	if _, _, err := codec.Encode(t.Context(), Order{ID: "secret"}, nil); err == nil || strings.Contains(err.Error(), "secret") || !strings.Contains(err.Error(), `"id"`) {
		t.Errorf("got %v", err)
	}
}

func TestCorruptValuesArePlainErrors(t *testing.T) {
	type node struct {
		Next  *node             `avro:"next"`
		Nulls []any             `avro:"nulls"`
		Tags  map[string]string `avro:"tags"`
	}
	codec := must(avro.New[node](`{"type":"record","name":"N","fields":[{"name":"next","type":["null","N"]},
		{"name":"nulls","type":{"type":"array","items":"null"}},{"name":"tags","type":{"type":"map","values":"string"}}]}`))
	good := encode(t, codec, node{Next: &node{}, Nulls: []any{nil}, Tags: map[string]string{"a": "b"}})
	prefix, huge := good[:10], binary.AppendVarint(nil, 1<<40)
	bad := [][]byte{
		slices.Concat(good, []byte{0}),
		slices.Concat(prefix, []byte{0}, huge, []byte{0, 0}),
		slices.Concat(prefix, []byte{0, 0}, huge),
		slices.Concat(prefix, []byte{0, 0, 2}, huge),
		slices.Concat(prefix, slices.Repeat([]byte{2}, 1<<20)),
	}
	for n := range good {
		bad = append(bad, good[:n])
	}
	for i, data := range bad {
		if _, err := codec.Decode(t.Context(), data, nil); err == nil || errors.Is(err, keyweir.ErrUnavailable) {
			t.Errorf("case %d: got %v", i, err)
		}
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range 5000 {
		data := slices.Clone(good)
		for range 3 {
			data[10+random.IntN(len(data)-10)] = byte(random.Uint32())
		}
		if _, err := codec.Decode(t.Context(), data, nil); errors.Is(err, keyweir.ErrUnavailable) {
			t.Fatalf("% x: got %v", data, err)
		}
	}
}

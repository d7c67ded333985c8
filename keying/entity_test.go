package keying_test

import (
	"bytes"
	"errors"
	"math"
	"strings"
	"testing"

	"github.com/google/uuid"

	"github.com/keyweir/keyweir/keying"
)

type order struct {
	Tenant string `json:"tenant"`
	Number string `json:"number"`
}

func pins[K comparable](t *testing.T, e keying.Entity[K], id K, want string) {
	t.Helper()
	key, err := e.Encode(id)
	if err != nil || string(key) != want {
		t.Fatalf("Encode(%v) = %q, %v; want %q", id, key, err, want)
	}
	got, err := e.Decode(key)
	if string(key) != want {
		t.Errorf("Decode changed its argument to %q", key)
	}
	clear(key)
	if err != nil || got != id {
		t.Errorf("Decode(%q) = %v, %v; want %v", want, got, err, id)
	}
}

func TestKeyBytesNeverChange(t *testing.T) {
	pins(t, keying.String[string]("e"), " Ü-17\xff", " \xc3\x9c-17\xff")
	pins(t, keying.Int64[int64]("e"), 0, "\x00\x00\x00\x00\x00\x00\x00\x00")
	pins(t, keying.Int64[int64]("e"), 258, "\x00\x00\x00\x00\x00\x00\x01\x02")
	pins(t, keying.Int64[int64]("e"), -2, "\xff\xff\xff\xff\xff\xff\xff\xfe")
	pins(t, keying.Int32[int32]("e"), 258, "\x00\x00\x01\x02")
	pins(t, keying.Int32[int32]("e"), math.MinInt32, "\x80\x00\x00\x00")
	pins(t, keying.Decimal[int]("e"), 0, "0")
	pins(t, keying.Decimal[int64]("e"), math.MinInt64, "-9223372036854775808")
	pins(t, keying.Decimal[uint64]("e"), math.MaxUint64, "18446744073709551615")
	pins(t, keying.UUID[uuid.UUID]("e"), uuid.UUID{0: 0xAB, 15: 1}, "ab000000-0000-0000-0000-000000000001")
	pins(t, keying.JSON[order]("e"), order{"a&b", `\ufffd"`}, `{"tenant":"a&b","number":"\\ufffd\""}`)
	pins(t, keying.JSON[struct{ Shard int }]("e"), struct{ Shard int }{}, `{"Shard":0}`)
	pins(t, keying.Custom("e",
		func(id string) ([]byte, error) { return []byte("x" + id), nil },
		func(key []byte) (string, error) { defer clear(key); return string(key[1:]), nil }), "1", "x1")
}

func second[T any](_ T, err error) error { return err }

func TestEmptyIDsAreRefused(t *testing.T) {
	identity := func(b []byte) ([]byte, error) { return b, nil }
	for i, err := range []error{
		second(keying.String[string]("e").Encode("")),
		second(keying.UUID[[16]byte]("e").Encode([16]byte{})),
		second(keying.JSON[order]("e").Encode(order{})),
		second(keying.JSON[*order]("e").Encode(nil)),
		second(keying.JSON[[]string]("e").Encode([]string{""})),
		second(keying.Custom("e", identity, identity).Encode([]byte{})),
	} {
		if !errors.Is(err, keying.ErrEmptyID) {
			t.Errorf("case %d: got %v, want ErrEmptyID", i, err)
		}
	}
}

func TestBadInputGivesAnErrorWithoutTheKey(t *testing.T) {
	secret := []byte("secret")
	for i, err := range []error{
		second(keying.Entity[int]{}.Encode(1)),
		second(keying.Entity[int]{}.Decode(secret)),
		second(keying.Custom[int]("e", nil, nil).Encode(1)),
		second(keying.Int64[int64]("e").Decode(secret)),
		second(keying.Int32[int32]("e").Decode(nil)),
		second(keying.Decimal[int]("e").Decode(secret)),
		second(keying.Decimal[int8]("e").Decode([]byte("128"))),
		second(keying.Decimal[uint64]("e").Decode([]byte("-1"))),
		second(keying.Decimal[int64]("e").Decode([]byte("9223372036854775808"))),
		second(keying.UUID[[16]byte]("e").Decode(bytes.Repeat(secret, 8)[:45])),
		second(keying.JSON[order]("e").Decode(secret)),
		second(keying.JSON[order]("e").Encode(order{Tenant: "secret\xff"})),
	} {
		if err == nil || strings.Contains(err.Error(), "secret") {
			t.Errorf("case %d: got %v", i, err)
		}
	}
}

func TestStringDecodesAnythingInOneAllocation(t *testing.T) {
	e, key := keying.String[string]("e"), []byte("upload-17")
	if id, err := e.Decode(nil); id != "" || err != nil {
		t.Errorf("Decode(nil) = %q, %v", id, err)
	}
	if n := testing.AllocsPerRun(100, func() { _, _ = e.Decode(key) }); n > 1 {
		t.Errorf("%v allocations", n)
	}
}

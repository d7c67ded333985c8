package protobuf_test

import (
	"bytes"
	"errors"
	"strings"
	"testing"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/codec/protobuf"
)

func TestEmptyMessageIsNotATombstone(t *testing.T) {
	codec := protobuf.New[durationpb.Duration]()
	for _, empty := range []*durationpb.Duration{{}, nil} {
		data, headers, err := codec.Encode(t.Context(), empty, keyweir.Headers{{Key: "h"}})
		if err != nil || data == nil || len(data) != 0 || len(headers) != 1 {
			t.Fatalf("got %#v, %v, %v", data, headers, err)
		}
		if got, err := codec.Decode(t.Context(), data, nil); err != nil || got == nil {
			t.Fatalf("got %v, %v", got, err)
		}
	}
}

// On the wire, Duration is Int64Value with a second field.
func TestSchemaEvolvesBothWays(t *testing.T) {
	older, newer := protobuf.New[wrapperspb.Int64Value](), protobuf.New[durationpb.Duration]()
	data, _, _ := older.Encode(t.Context(), wrapperspb.Int64(7), nil)
	if got, err := newer.Decode(t.Context(), data, nil); err != nil || got.GetSeconds() != 7 || got.GetNanos() != 0 {
		t.Errorf("new reader got %v, %v", got, err)
	}
	data, _, _ = newer.Encode(t.Context(), &durationpb.Duration{Seconds: 7, Nanos: 9}, nil)
	got, err := older.Decode(t.Context(), data, nil)
	if err != nil || got.GetValue() != 7 {
		t.Fatalf("old reader got %v, %v", got, err)
	}
	if again, _, _ := older.Encode(t.Context(), got, nil); !bytes.Equal(again, data) {
		t.Errorf("the unknown field was lost: % x", again)
	}
}

func TestBadValuesArePlainErrorsThatQuoteNothing(t *testing.T) {
	codec := protobuf.New[wrapperspb.StringValue]()
	_, _, err := codec.Encode(t.Context(), wrapperspb.String("secret\xff"), nil)
	errs := []error{err}
	for _, data := range []string{"\x0a\x07secret\xff", "\x0a\xff\xff\xff\xff\x7fsecret", strings.Repeat("\x13", 1<<20)} {
		_, err := codec.Decode(t.Context(), []byte(data), nil)
		errs = append(errs, err)
	}
	for i, err := range errs {
		if err == nil || errors.Is(err, keyweir.ErrUnavailable) || strings.Contains(err.Error(), "secret") {
			t.Errorf("case %d: got %v", i, err)
		}
	}
}

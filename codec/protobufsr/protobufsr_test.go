package protobufsr_test

import (
	"encoding/hex"
	"errors"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/codec/protobufsr"
	"github.com/keyweir/keyweir/codec/registry"
)

const head = `syntax = "proto3"; package google.protobuf; `

// start returns a registry that holds the sources under IDs 1, 2 and so on.
func start(t *testing.T, sources ...string) registry.Config {
	server := srfake.New()
	t.Cleanup(server.Close)
	for i, source := range sources {
		server.SeedSchema("s", i+1, i+1, sr.Schema{Type: sr.TypeProtobuf, Schema: head + source})
	}
	client, err := sr.NewClient(sr.URLs(server.URL()))
	if err != nil {
		t.Fatal(err)
	}
	return registry.Config{Client: client, Subject: "s", Register: true}
}

func TestNestedMessageIndexesAreZigzagAndCountOnlyMessages(t *testing.T) {
	codec, err := protobufsr.New[descriptorpb.DescriptorProto_ReservedRange](start(t), head+`message A {} enum E { X = 0; } message B {}
		message DescriptorProto { map<string, string> m = 1; message C {} message ReservedRange {} }`)
	if err != nil {
		t.Fatal(err)
	}
	data, _, err := codec.Encode(t.Context(), nil, nil)
	if err != nil || string(data) != "\x00\x00\x00\x00\x01\x04\x04\x02" {
		t.Fatalf("got % x, %v, want the path [2 1]", data, err)
	}
	if got, err := codec.Decode(t.Context(), data, nil); err != nil || got == nil {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestRecordsOfEveryVersionAreReadAndBadOnesRefused(t *testing.T) {
	cfg := start(t,
		`message Duration { int64 seconds = 1; }`,
		`message Other {} message Duration { int64 seconds = 1; int32 nanos = 2; string why = 3; }`,
		`message Other {}`)
	codec, err := protobufsr.New[durationpb.Duration](cfg, "")
	if err != nil {
		t.Fatal(err)
	}
	for name, c := range map[string]struct{ data, err string }{
		"older writer":        {"\x01\x00\x08\x07", ""},
		"path [0] in full":    {"\x01\x02\x00\x08\x07", ""},
		"newer writer, moved": {"\x02\x02\x02\x08\x07\x1a\x01x", ""},
		"another message":     {"\x02\x00\x08\x07", protobufsr.ErrOtherMessage.Error()},
		"no indexes":          {"\x01", "message indexes"},
		"negative count":      {"\x01\x01", "message indexes"},
		"negative index":      {"\x01\x02\x01", "message indexes"},
		"huge count":          {"\x01\xfe\xff\xff\xff\xff\x7f", "message indexes"},
		"truncated message":   {"\x01\x00\x08", "decoding"},
	} {
		got, err := codec.Decode(t.Context(), []byte("\x00\x00\x00\x00"+c.data), nil)
		if c.err == "" && (err != nil || got.GetSeconds() != 7) ||
			c.err != "" && (err == nil || !strings.Contains(err.Error(), c.err) || errors.Is(err, keyweir.ErrUnavailable)) {
			t.Errorf("%s: got %v, %v", name, got, err)
		}
	}
	if _, err := codec.Decode(t.Context(), []byte{0, 0, 0, 0, 3, 0}, nil); !errors.Is(err, registry.ErrUnknownSchema) || !errors.Is(err, keyweir.ErrUnavailable) {
		t.Errorf("an unrelated schema: got %v", err)
	}
	if _, _, err := codec.Encode(t.Context(), nil, nil); err == nil || !strings.Contains(err.Error(), "only decode") {
		t.Errorf("encoding without a source: got %v", err)
	}

	second, err := cfg.Client.SchemaByVersion(t.Context(), "s", 2)
	if err != nil {
		t.Fatal(err)
	}
	header, _ := hex.DecodeString("01" + strings.ReplaceAll(second.GUID, "-", "") + "0202")
	if got, err := codec.Decode(t.Context(), []byte{8, 7}, keyweir.Headers{{Key: "__value_schema_id", Value: header}}); err != nil || got.GetSeconds() != 7 {
		t.Errorf("schema in a header: got %v, %v", got, err)
	}
}

func TestSourceMustDefineTheMessage(t *testing.T) {
	cfg := start(t)
	for _, source := range []string{"waits.proto", head + "message A {}", `syntax = "proto3"; package other; message Duration {}`} {
		if _, err := protobufsr.New[durationpb.Duration](cfg, source); err == nil || !strings.Contains(err.Error(), "bad source") {
			t.Errorf("%q: got %v", source, err)
		}
	}
}

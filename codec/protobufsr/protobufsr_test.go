package protobufsr_test

import (
	"encoding/base64"
	"encoding/hex"
	"errors"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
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
		`message Other { int32 a = 0; reserved 9 to 1; }`)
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
	_, err = codec.Decode(t.Context(), []byte{0, 0, 0, 0, 3, 0}, nil)
	if !errors.Is(err, registry.ErrUnknownSchema) || errors.Is(err, keyweir.ErrUnavailable) {
		t.Errorf("a version without the message: got %v", err)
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

func TestNestedMessageIsReadWhetherOrNotItsWriterCountsMapEntries(t *testing.T) {
	const (
		tags      = `map<string, string> tags = 1; `
		wanted    = `message ReservedRange { int32 start = 1; } `
		unlike    = `message Note { string text = 1; } `
		alike     = `message Count { int32 n = 1; } `
		entry     = `message TagsEntry { option map_entry = true; string key = 1; string value = 2; } `
		ambiguous = "may or may not"
	)
	other := protobufsr.ErrOtherMessage.Error()
	for _, c := range []struct {
		name, body string
		index      byte
		err        string
	}{
		{"not counted", tags + wanted, 0, ""},
		{"counted", tags + wanted, 1, ""},
		{"counted, in a text that the registry reordered", wanted + tags, 1, ""},
		{"a group counted", `optional group G = 1 {} ` + wanted, 1, ""},
		{"counted, and the data is not the next message's", tags + wanted + unlike, 1, ""},
		{"counted, after another message", tags + unlike + wanted, 2, ""},
		{"not counted, after a message that the data fits too", tags + alike + wanted, 1, ""},
		{"the entry spelled out", entry + wanted, 1, ""},
		{"another message, counted", tags + alike + strings.Replace(wanted, "int32", "string", 1), 1, other},
		{"another message, with no map", wanted + alike, 1, other},
		{"the data fits both meanings", tags + wanted + alike, 1, ambiguous},
		{"past the end", tags + wanted, 2, "no message at"},
	} {
		codec, err := protobufsr.New[descriptorpb.DescriptorProto_ReservedRange](start(t, "message DescriptorProto { "+c.body+"}"), "")
		if err != nil {
			t.Fatal(err)
		}
		got, err := codec.Decode(t.Context(), []byte{0, 0, 0, 0, 1, 4, 0, 2 * c.index, 8, 7}, nil)
		if c.err == "" && (err != nil || got.GetStart() != 7) ||
			c.err != "" && (err == nil || !strings.Contains(err.Error(), c.err) || errors.Is(err, keyweir.ErrUnavailable)) {
			t.Errorf("%s: got %v, %v", c.name, got, err)
		}
	}
}

func TestSchemaStoredAsADescriptorIsRead(t *testing.T) {
	cfg := start(t)
	file, err := proto.Marshal(protodesc.ToFileDescriptorProto(durationpb.File_google_protobuf_duration_proto))
	if err != nil {
		t.Fatal(err)
	}
	schema := sr.Schema{Type: sr.TypeProtobuf, Schema: base64.StdEncoding.EncodeToString(file)}
	if _, err := cfg.Client.RegisterSchema(t.Context(), "s", schema, -1, -1); err != nil {
		t.Fatal(err)
	}
	codec, err := protobufsr.New[durationpb.Duration](cfg, "")
	if err != nil {
		t.Fatal(err)
	}
	if got, err := codec.Decode(t.Context(), []byte{0, 0, 0, 0, 1, 0, 8, 7}, nil); err != nil || got.GetSeconds() != 7 {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestKeyOfAnotherShapeNeverBecomesAnID(t *testing.T) {
	const same = `int64 seconds = 1; int32 nanos = 2;`
	for name, c := range map[string]struct {
		fields, data string
		want         int64 // or 0 for an error
	}{
		"the same":            {same, "\x08\x07", 7},
		"another column":      {`int64 tenant = 1; int32 nanos = 2;`, "\x08\x07", 0},
		"another type":        {`sint64 seconds = 1; int32 nanos = 2;`, "\x08\x07", 0},
		"a missing column":    {`int32 nanos = 2;`, "\x10\x07", 0},
		"a further column":    {same + `int32 tenant = 3;`, "\x08\x07", 0},
		"an undeclared field": {same, "\x08\x07\x18\x01", 0},
	} {
		source := "message Duration {" + c.fields + "}"
		entity, err := protobufsr.NewEntity[durationpb.Duration]("wait", start(t, source), head+source)
		if err != nil {
			t.Fatal(err)
		}
		key := "\x00\x00\x00\x00\x01\x00" + c.data
		id, err := entity.Decode([]byte(key))
		if id.GetSeconds() != c.want || (err == nil) != (c.want != 0) || errors.Is(err, keyweir.ErrUnavailable) {
			t.Errorf("%s: got %v, %v", name, id, err)
		}
		if again, err := entity.Encode(id); c.want != 0 && (err != nil || string(again) != key) {
			t.Errorf("%s: wrote % x, %v", name, again, err)
		}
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

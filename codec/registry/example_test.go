package registry_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log"

	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"

	"github.com/keyweir/keyweir/codec/registry"
)

// jsonText is a format for JSON strings, registered with a JSON Schema.
var jsonText = registry.Format[string]{
	Schema: sr.Schema{Type: sr.TypeJSON, Schema: `{"type":"string"}`},
	Append: func(dst []byte, value string) ([]byte, error) {
		data, err := json.Marshal(value)
		return append(dst, data...), err
	},
	Reader: func(string, []string) (func([]byte) (string, error), error) {
		return func(payload []byte) (value string, err error) {
			err = json.Unmarshal(payload, &value)
			return value, err
		}, nil
	},
}

func ExampleNew() {
	server := srfake.New()
	defer server.Close()
	client, err := sr.NewClient(sr.URLs(server.URL()))
	if err != nil {
		log.Panic(err)
	}
	codec, err := registry.New(registry.Config{Client: client, Subject: "notes-value", Register: true}, jsonText)
	if err != nil {
		log.Panic(err)
	}

	data, _, err := codec.Encode(context.Background(), "hi", nil)
	fmt.Printf("%q %v\n", data, err)
	// Output: "\x00\x00\x00\x00\x01\"hi\"" <nil>
}

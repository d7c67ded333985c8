package jsonsr_test

import (
	"context"
	"fmt"
	"log"

	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"

	"github.com/keyweir/keyweir/codec/jsonsr"
	"github.com/keyweir/keyweir/codec/registry"
)

func Example() {
	server := srfake.New()
	defer server.Close()
	client, err := sr.NewClient(sr.URLs(server.URL()))
	if err != nil {
		log.Panic(err)
	}

	type Order struct {
		Cents int `json:"cents"`
	}
	codec, err := jsonsr.New[Order](
		registry.Config{Client: client, Subject: "orders-value", Register: true},
		`{"type":"object","properties":{"cents":{"type":"integer","minimum":1}}}`)
	if err != nil {
		log.Panic(err)
	}

	ctx := context.Background()
	data, _, err := codec.Encode(ctx, Order{Cents: 250}, nil)
	if err != nil {
		log.Panic(err)
	}
	fmt.Printf("%q\n", data)
	fmt.Println(codec.Decode(ctx, data, nil))
	_, _, err = codec.Encode(ctx, Order{Cents: -1}, nil)
	fmt.Println(err)
	// Output:
	// "\x00\x00\x00\x00\x01{\"cents\":250}"
	// {250} <nil>
	// jsonsr: encoding jsonsr_test.Order: the value breaks the schema's rule at "#/properties/cents/minimum"
}

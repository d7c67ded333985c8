package avrosr_test

import (
	"context"
	"fmt"
	"log"

	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"

	"github.com/keyweir/keyweir/codec/avrosr"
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
		ID string `avro:"id"`
	}
	codec, err := avrosr.New[Order](
		registry.Config{Client: client, Subject: "orders-value", Register: true},
		`{"type":"record","name":"Order","fields":[{"name":"id","type":"string"}]}`)
	if err != nil {
		log.Panic(err)
	}

	ctx := context.Background()
	data, _, err := codec.Encode(ctx, Order{ID: "o-1"}, nil)
	if err != nil {
		log.Panic(err)
	}
	fmt.Printf("% x\n", data)
	fmt.Println(codec.Decode(ctx, data, nil))
	// Output:
	// 00 00 00 00 01 06 6f 2d 31
	// {o-1} <nil>
}

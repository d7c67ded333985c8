package avro_test

import (
	"context"
	"fmt"
	"log"

	"github.com/keyweir/keyweir/codec/avro"
)

const (
	orderV1 = `{"type":"record","name":"Order","fields":[{"name":"id","type":"string"}]}`
	orderV2 = `{"type":"record","name":"Order","fields":[{"name":"id","type":"string"},
		{"name":"currency","type":"string","default":"EUR"}]}`
)

type Order struct {
	ID       string `avro:"id"`
	Currency string `avro:"currency"`
}

func Example() {
	writer, err := avro.New[Order](orderV1)
	if err != nil {
		log.Fatal(err)
	}
	reader, err := avro.New[Order](orderV2, orderV1)
	if err != nil {
		log.Fatal(err)
	}

	ctx := context.Background()
	data, _, err := writer.Encode(ctx, Order{ID: "o-1"}, nil)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(reader.Decode(ctx, data, nil))
	// Output: {o-1 EUR} <nil>
}

package protobuf_test

import (
	"context"
	"fmt"
	"log"

	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/codec/protobuf"
	"github.com/keyweir/keyweir/keying"
)

func Example() {
	logins := keyweir.NewTopic("logins", keying.String[string]("user"), (*wrapperspb.StringValue).GetValue).
		WithCodec(protobuf.New[wrapperspb.StringValue]())

	data, _, err := logins.Codec().Encode(context.Background(), wrapperspb.String("ada"), nil)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("% x\n", data)
	// Output: 0a 03 61 64 61
}

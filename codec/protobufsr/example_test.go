package protobufsr_test

import (
	"context"
	"fmt"
	"log"

	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/keyweir/keyweir/codec/protobufsr"
	"github.com/keyweir/keyweir/codec/registry"
)

func Example() {
	server := srfake.New()
	defer server.Close()
	client, err := sr.NewClient(sr.URLs(server.URL()))
	if err != nil {
		log.Panic(err)
	}

	// A program would take its .proto file from go:embed.
	const source = `syntax = "proto3"; package google.protobuf;
		message Duration { int64 seconds = 1; int32 nanos = 2; }`
	codec, err := protobufsr.New[durationpb.Duration](
		registry.Config{Client: client, Subject: "waits-value", Register: true}, source)
	if err != nil {
		log.Panic(err)
	}

	data, _, err := codec.Encode(context.Background(), &durationpb.Duration{Seconds: 7}, nil)
	if err != nil {
		log.Panic(err)
	}
	fmt.Printf("% x\n", data)
	// Output: 00 00 00 00 01 00 08 07
}

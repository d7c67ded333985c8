// Command kafka runs a throwaway Apache Kafka cluster on loopback.
//
// Alone, it prints the cluster's environment variables and runs until interrupted:
//
//	go run ./internal/cmd/kafka -nodes 3
//
// Given a command, it runs it with those variables, stops Kafka, and exits with
// the command's code:
//
//	go run ./internal/cmd/kafka -- go test ./...
//
// It needs Java 25 and, the first time a release is used, Maven.
package main

import (
	"os"

	"github.com/keyweir/keyweir/internal/dev/realkafka"
)

func main() { os.Exit(realkafka.Main(os.Args[1:])) }

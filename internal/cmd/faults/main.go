//go:build unix

// Command faults runs keyweir consumers through restarts, kills, freezes and
// network cuts on three-node Apache Kafka, and checks what their handlers saw.
//
//	go run ./internal/cmd/faults -short
//
// It prints a report in Markdown. The exit code is 1 if a promise was broken,
// and 2 if the run could not be made. It needs Java 25 and, the first
// time, Maven.
package main

import (
	"os"

	"github.com/keyweir/keyweir/internal/dev/faults"
)

func main() { os.Exit(faults.Main(os.Args[1:])) }

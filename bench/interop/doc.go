// Package interop tests keyweir beside other Kafka clients and Kafka's own
// tools. Most of its tests need a real broker and a JDK. From the repository's root:
//
//	go run ./internal/cmd/kafka -- go -C bench test ./interop
package interop

// Package keying decides which bytes a record's key has and which partition
// they lead to. It does no I/O.
//
// # Entities
//
// An [Entity] is the thing that a topic's records are about: an upload, an
// order. Give each one an ID type of its own, so that the compiler tells them
// apart, and share the entity between the topics of a pipeline:
//
//	type UploadID string
//
//	var Upload = keying.String[UploadID]("upload")
//
// The key is the plain ID, without the entity's name, so a service in another
// language that writes the same ID writes the same bytes. Those bytes are a
// stored format: changing a live topic's kind of entity moves its keys to other
// partitions.
//
// # Partitioners
//
// Kafka clients disagree on how a key picks its partition. Everyone who writes
// to one topic must use the same [Partitioner], or a key's records end up in
// several partitions and lose their order.
//
// # Skew
//
// [Skew] says how unevenly a load is spread. An [Analyzer] reads a sample of a
// topic and finds the keys that cause the skew, and the fields that would spread
// the load better.
package keying

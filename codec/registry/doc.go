// Package registry frames values and keys in Confluent's Schema Registry wire format.
// Most programs need only its [Config], which they pass to package avrosr,
// protobufsr or jsonsr. [New] frames any other [Format].
//
// # Whose fault an error is
//
// A record that can never be read gives a plain error, and is undecodable. When
// the registry may be at fault, the error wraps [keyweir.ErrUnavailable], and the
// record waits.
//
//   - No answer from the registry, as in an outage, a 5xx, a 429 or a refused
//     login: ErrUnavailable.
//   - Bad framing, or a bad value of a schema in [Config.Subject]: a plain error.
//   - A valid value of some other schema, once the codec has read any record:
//     a plain error.
//   - Any other failure, such as an unknown schema ID: ErrUnavailable and
//     [ErrUnknownSchema].
//
// The last usually means that the codec asks another registry than the record's
// writer did, so the record waits until the URL is right or the schema is imported.
// It could also be one corrupt record. So it becomes a plain error after
// [Config.Patience], if the codec has read another record and no other has that ID.
package registry

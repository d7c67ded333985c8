// Package registry frames values and keys in Confluent's Schema Registry wire format.
// Most programs need only its [Config], which they pass to package avrosr,
// protobufsr or jsonsr. [New] frames any other [Format].
//
// # Whose fault an error is
//
// Every failure to get an answer from the registry, such as an outage, a 5xx,
// a 429 or a refused login, wraps [keyweir.ErrUnavailable]. Bad framing is a
// plain error: the record can never be read.
//
// Any other failure may be the record's, or may mean that the codec asks another
// registry than the record's writer did. It is a plain error if the record's
// schema is a version of [Config.Subject]. It is one too if the codec has read
// another record, and this one is a sound value of some other schema.
//
// Otherwise the schema ID is in doubt, and the error wraps [ErrUnknownSchema]
// and ErrUnavailable: the record can be read once the URL is right or the schema
// is imported. It becomes a plain error after [Config.Patience] only if the codec
// has read another record, and no other record has that ID.
package registry

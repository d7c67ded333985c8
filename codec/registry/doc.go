// Package registry frames values in Confluent's Schema Registry wire format.
// Most programs need only its [Config], which they pass to package avrosr or
// protobufsr. [New] frames any other [Format].
//
// # Whose fault an error is
//
// Every failure to get an answer from the registry, such as an outage, a 5xx,
// a 429 or a refused login, wraps [keyweir.ErrUnavailable]. Bad framing and a
// bad payload are plain errors: the record can never be read.
//
// A schema ID that the registry does not know, or whose schema this codec cannot
// read, may be a corrupt record or the wrong registry. It wraps
// [ErrUnknownSchema] and, as a rule, ErrUnavailable too. If the registry has
// [Config.Subject] and the ID stays unknown for [Config.Patience], one record
// with that ID becomes a plain error. Other records with the ID stay
// unavailable, because corruption seldom repeats itself and a wrong address does.
package registry

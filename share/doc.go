// Package share is a member of a share group (KIP-932): a queue in which any
// number of members take records from the same partitions, in no order.
//
// Most programs only set a [Config] for package consumer. One with a loop of
// its own can run a [Member]. It needs Kafka 4.2.1 or later.
//
// The broker lends each record under a lock, and counts its deliveries. The
// member takes about what it can start, renews the locks while calls run, and
// accepts a record only when it is done. The broker discards a record that is
// still unfinished after its last delivery and tells no one, so the member spends
// that delivery on getting the record to safety.
package share

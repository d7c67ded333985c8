// Package producer sends typed values to Kafka, keyed by the entity they are
// about. No call takes a free-form key: the topic derives it from the value.
//
//	client, err := producer.New(producer.Config{Cluster: cluster})
//	events := producer.For(client, Events)
//	err = events.Send(ctx, Event{Upload: "u-17", Stage: "UPLOADED"})
//	err = client.Close(ctx)
//
// One [Client] serves any number of topics and goroutines. Writes are idempotent
// and wait for all in-sync replicas, so the client's retries neither repeat nor
// reorder records. A record leaves at once, and batches form from whatever
// arrives while earlier requests are under way.
//
// # Failures
//
// The error of a send matches one of two outcomes with [errors.Is]. After
// [ErrNotWritten], it is safe to send the value again. After [ErrUnknown], the
// record may be in the log or may still get there, so sending it again can
// repeat it.
//
// # No hidden gaps
//
// When a send fails, later sends of the same key to the same topic fail too, with
// [ErrEarlierFailure], until the caller has been told. A consumer therefore never
// sees COMPLETED after a CONVERTING that vanished unnoticed. Other keys go on,
// although a rejected batch fails the records queued behind it in its partition.
//
// Send, SendMany and Delete tell their caller by returning. After SendAsync, the
// key stays blocked until [Delivery.Wait] has returned each of its failures,
// [Client.Flush] has returned them all, or [Config.OnFailure] has been given them.
// Flush speaks for the whole client, so callers that share a client and need their
// own outcomes should use Wait.
//
// The client remembers up to 16,384 blocked keys in each topic. Beyond that it refuses
// every send to that topic until the failures have been told. Other topics go on.
//
// # Changes on the brokers
//
// If a batch is over its topic's size limit, the client sends its records again in
// smaller batches. Until the backlog is gone, and for at least 10 seconds, the topic
// then sends one batch to each partition at a time and waits for them all.
//
// The same client goes on after a topic is deleted and created again, or a login is
// given the write access that it lacked.
//
// # Telemetry
//
// Each send has a span, whose context travels in the record's headers. The client
// warns once if a topic's records keep going to one partition.
//
// # Cancellation
//
// A context ends a caller's wait, and never withdraws a record that is already
// buffered, since that record shares a batch with other callers' records.
package producer

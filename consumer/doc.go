// Package consumer runs handlers over the records of Kafka topics: each key's
// records in order, and different keys in parallel, however few partitions
// there are.
//
//	c, err := consumer.New(consumer.Config{Cluster: cluster, Group: "transcoder"},
//		consumer.Handle(Events, func(ctx context.Context, m consumer.Message[UploadID, Event]) error {
//			return transcode(ctx, m.Value)
//		}))
//	if err != nil {
//		return err
//	}
//	return c.Run(ctx) // cancel ctx to drain, commit and leave
//
// # Outcomes
//
// One run of a handler, on a record or a batch, is a call. What it returns decides
// what happens to the record:
//
//   - nil: the record is done.
//   - An error or a panic: try again after a growing wait. The record's key
//     waits with it; other keys, and the worker, do not.
//   - [RetryAfter]: the same, after the given wait.
//   - [Permanent]: do not try again.
//   - [Unavailable]: a dependency is down. No attempt is spent.
//   - [Defer]: not yet. No attempt is spent, and nothing is logged.
//
// When six records have failed with no success between, the handler is in an
// outage. Until a call succeeds, retries slow to one about every 5 s, and by
// default their failures make no dead letters.
//
// A record that is permanent, undecodable or out of attempts goes where
// [DeadLetter] says, and its key moves on. With no such place the record is logged
// and its key waits: see [Consumer.Waiting] and [Consumer.GiveUp].
//
// A call's context ends when its partition is taken away and the drain limit,
// [Config.DrainTimeout], has passed. A call that returns after that has not finished
// its record, whatever it returns, and has not spent an attempt. After a crash, work
// since the last commit is repeated, so handlers should be idempotent.
//
// # Waiting and hot keys
//
// When the backlogs of waiting or hot keys would fill the buffer, the consumer
// parks those keys: it stops holding their records, keeps reading for the other
// keys, and reads the records from the log again when they can go on. This needs
// no setting. For fairness between users, see [keyweir.Topic.WithTenant].
//
// # Outputs
//
// A handler sends records of its own with [Emit]. With [Config.ExactlyOnce] they
// are seen exactly once, though the handler itself may run again.
//
// # Queues
//
// Setting [Config.Share] runs the same handlers in a share group, where any
// number of members work on each partition and there is no order.
package consumer

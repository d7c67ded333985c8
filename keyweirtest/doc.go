// Package keyweirtest tests services built on keyweir, with no Docker and no sleeps.
//
// [Start] gives one test a Kafka cluster of its own, inside the test's process:
//
//	func TestUploadsAreTranscoded(t *testing.T) {
//		kafka := keyweirtest.Start(t)
//		kafka.CreateTopics(3, Events.Name(), Results.Name())
//		kafka.Run(consumer.Config{Group: "transcoder"}, newHandler(kafka.Cluster))
//
//		keyweirtest.Send(kafka, Events, Event{Upload: "u-17", Stage: "UPLOADED"})
//		kafka.WaitCaughtUp("transcoder")
//
//		results := keyweirtest.Read(kafka, Results)
//		// check results
//	}
//
// [Member.Handover] moves a member's work as a deploy does, and
// [Cluster.DeadLetters] reads what could not be handled.
//
// [Call] needs no cluster. It runs one handler on one record, and reports what a
// consumer would do next:
//
//	got := keyweirtest.Call(t, handler, keyweirtest.RecordOf(Events, Event{Upload: "u-17"}))
//	if got.Outcome != keyweirtest.Permanent { ... }
//
// Nothing here returns an error. A failure, or a wait of over a minute, ends the
// test with Fatal, so use the package from the test's own goroutine.
//
// The cluster is franz-go's kfake. It speaks Kafka's protocol, share groups
// included, but has no replication and does not enforce all of a broker's limits.
package keyweirtest

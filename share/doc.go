// Package share is a member of a share group (KIP-932): a queue in which any
// number of members take records from the same partitions, in no order.
//
// Most programs only set a [Config] for package consumer. One with a loop of
// its own can run a [Member]. It needs Kafka 4.2.1 or later.
//
// The broker lends each record under a lock, and counts its deliveries. The
// member takes about what it can start, renews the locks while calls run, and
// accepts a record only when it is done.
//
// # The group's own topic
//
// The broker discards a record after its last delivery, whatever ended the others,
// and hands out nothing more than 2,000 offsets past an unfinished one. So a member
// sets a record aside if it must wait for long, or would lose a delivery to a stop:
// it writes a copy to [Options.GroupTopic] and accepts the original. Some member
// delivers the copy when it is due, as if it were the original.
//
// # Crashes
//
// Records that were held in crashes are tried in smaller and smaller company. One
// goes to [Work.Rescue] only when the process has died twice with it alone running.
package share

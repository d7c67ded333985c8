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
// The broker discards a record after five deliveries, even if clean stops ended
// them. It also hands out nothing more than 2,000 offsets past an unfinished record.
// So when a record must wait for long, or its member stops, the member sets it aside:
// it writes a copy to [Options.GroupTopic] and accepts the original. Some member
// delivers the copy when it is due, as if it were the original.
//
// # Crashes
//
// A record that was held in repeated crashes is run beside fewer and fewer others, and
// at last alone. It goes to [Work.Rescue] only when the process has died twice while
// it ran alone. A member that was only cut off does not count: each death must be
// followed by a member's start.
package share

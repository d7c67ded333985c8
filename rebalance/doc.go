// Package rebalance is a consumer-group member that hands partitions over
// without losing or repeating work.
//
// Most programs only fill in a [Config] for package consumer. One with a loop
// of its own can run a [Member].
//
// # A handover
//
// When the group takes partitions away, the member starts nothing more for
// them, lets running calls finish within the drain limit, cancels the rest with
// [ErrRevoked], runs OnRevoked, and commits. The commit holds the lowest
// unfinished offset and a checkpoint of what is done above it, which the next
// owner skips. Under a cooperative strategy or KIP-848, the partitions that stay
// are handled throughout.
//
// When partitions are lost, or the member has been out of touch with the group
// for four fifths of its session, it cancels their calls at once with [ErrLost]
// and commits nothing.
package rebalance

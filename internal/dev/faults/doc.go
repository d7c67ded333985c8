// Package faults tests keyweir's promises on real processes and real Kafka.
//
// [Run] starts a three-node cluster and, for each [Scenario], a group of member
// processes under load. It applies a seeded schedule of restarts, kills, freezes
// and network cuts. Each member writes the start and end of every handler call
// to a file, and [Check] judges the run from those files, the acknowledged
// sends, the dead letters, the outputs and the log of faults. It believes nothing
// that the consumer says about itself. docs/testing.md has the rules.
package faults

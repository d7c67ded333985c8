// Package timestamp tells which of the times that producers put on records can
// be used as the time when they were written.
package timestamp

import "time"

// Kafka was first released in 2011.
var earliest = time.Date(2011, time.January, 1, 0, 0, 0, 0, time.UTC)

// Plausible is false for Kafka's "no timestamp" (-1), for zero, for seconds or
// microseconds given as milliseconds, and for a clock over an hour ahead.
func Plausible(t time.Time) bool { return t.After(earliest) && time.Until(t) < time.Hour }

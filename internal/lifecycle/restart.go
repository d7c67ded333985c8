package lifecycle

import "time"

// Restart tells a member that died from one that was only cut off or frozen.
//
// Both leave their work unfinished and fall silent, so Kafka shows no difference.
// But a dead member is replaced. A loss of work is therefore taken for a death only
// by a member that started after that work did, and each start explains one death.
//
// It is not safe for concurrent use.
type Restart struct {
	At   time.Time // when this member started
	used bool
}

// Explains reports whether the member that lost work begun at this time can be taken for dead.
func (r *Restart) Explains(begun time.Time) bool {
	if r.used || !r.At.After(begun) {
		return false
	}
	r.used = true
	return true
}

package engine

import (
	"math"
	"math/rand/v2"
	"time"
)

// Retry paces and limits the attempts at a record.
type Retry struct {
	InitialWait, MaxWait time.Duration
	MaxAttempts          int  // 0 for the default
	CountInOutages       bool // the user has set MaxAttempts
}

// maxProbeWait bounds how long an outage's end goes unnoticed.
const maxProbeWait = 5 * time.Second

// wait returns the wait that follows so many earlier ones.
func (r Retry) wait(earlier int32) time.Duration { return doubled(r.InitialWait, earlier, r.MaxWait) }

func (r Retry) probeWait(earlier int32) time.Duration {
	return doubled(r.InitialWait, earlier, min(r.MaxWait, maxProbeWait))
}

// doubled also varies its result by up to a fifth either way, so that records
// that failed together do not come back together.
func doubled(first time.Duration, times int32, most time.Duration) time.Duration {
	wait := min(math.Ldexp(float64(first), int(times)), float64(most))
	return time.Duration(wait * (0.8 + 0.4*rand.Float64()))
}

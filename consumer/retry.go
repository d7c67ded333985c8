package consumer

import (
	"cmp"
	"fmt"
	"time"

	"github.com/keyweir/keyweir/internal/engine"
)

// Retry is the policy for records whose handler returns an error. Waits double,
// and each is varied by up to a fifth either way.
type Retry struct {
	// MaxAttempts is how many times a record may fail before it becomes a dead
	// letter. A number that is set here counts every failure. Default: 10, not
	// counting failures in an outage, which is when six or more records have
	// failed since a call last succeeded; and no limit without [DeadLetter].
	MaxAttempts int

	// InitialWait comes before the second attempt. Default: 100 ms.
	InitialWait time.Duration

	// MaxWait is where the doubling stops. Default: 30 s.
	MaxWait time.Duration
}

func (r Retry) withDefaults() Retry {
	r.MaxWait = cmp.Or(r.MaxWait, max(30*time.Second, r.InitialWait))
	r.InitialWait = cmp.Or(r.InitialWait, min(100*time.Millisecond, r.MaxWait))
	return r
}

func (r Retry) forEngine() engine.Retry {
	return engine.Retry{InitialWait: r.InitialWait, MaxWait: r.MaxWait, MaxAttempts: r.MaxAttempts}
}

func (r Retry) validate() error {
	switch {
	case r.MaxAttempts < 0:
		return fmt.Errorf("Retry.MaxAttempts is %d: want at least 1, or 0 for the default", r.MaxAttempts)
	case r.InitialWait > r.MaxWait && r.MaxWait > 0:
		return fmt.Errorf("Retry.InitialWait is %v, which is more than Retry.MaxWait (%v)", r.InitialWait, r.MaxWait)
	}
	return cmp.Or(checkDuration("Retry.MaxWait", r.MaxWait), checkDuration("Retry.InitialWait", r.InitialWait))
}

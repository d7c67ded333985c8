package consumer

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v4"
)

// Retry is the policy for records whose handler returns an error. Waits double,
// and each is varied by up to a fifth either way.
type Retry struct {
	// MaxAttempts is how many times a record may fail before it becomes a dead
	// letter. Default: 10, and no limit without [DeadLetter].
	MaxAttempts int

	// InitialWait comes before the second attempt. Default: 100 ms.
	InitialWait time.Duration

	// MaxWait is where the doubling stops. Default: 30 s.
	MaxWait time.Duration
}

// maxProbeWait bounds how long an outage's end goes unnoticed.
const maxProbeWait = 5 * time.Second

func (r Retry) withDefaults(deadLetters bool) Retry {
	if deadLetters {
		r.MaxAttempts = cmp.Or(r.MaxAttempts, 10)
	}
	r.MaxWait = cmp.Or(r.MaxWait, max(30*time.Second, r.InitialWait))
	r.InitialWait = cmp.Or(r.InitialWait, min(100*time.Millisecond, r.MaxWait))
	return r
}

func (r Retry) validate(deadLetters bool) error {
	switch {
	case r.MaxAttempts < 0:
		return fmt.Errorf("Retry.MaxAttempts is %d: want at least 1, or 0 for the default", r.MaxAttempts)
	case r.MaxAttempts > 0 && !deadLetters:
		return errors.New("Retry.MaxAttempts needs DeadLetter.Topic or DeadLetter.Drop, to say where a record goes after its last attempt")
	case r.InitialWait > r.MaxWait && r.MaxWait > 0:
		return fmt.Errorf("Retry.InitialWait is %v, which is more than Retry.MaxWait (%v)", r.InitialWait, r.MaxWait)
	}
	return cmp.Or(checkDuration("Retry.MaxWait", r.MaxWait), checkDuration("Retry.InitialWait", r.InitialWait))
}

// waits never gives up, which backoff's default does after 15 minutes.
func (r Retry) waits(most time.Duration) backoff.BackOff {
	most = min(most, r.MaxWait)
	return backoff.NewExponentialBackOff(
		backoff.WithInitialInterval(min(r.InitialWait, most)), backoff.WithMaxInterval(most),
		backoff.WithMultiplier(2), backoff.WithRandomizationFactor(0.2), backoff.WithMaxElapsedTime(0),
	)
}

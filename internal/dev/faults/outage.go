package faults

import (
	"sync"
	"time"
)

// outage reports whether every call fails at that time of the run, and if so
// whether with Unavailable or with a plain error.
func (s Scenario) outage(since time.Duration) (down, unavailable bool) {
	switch {
	case s.Flavour == Failing:
		return since%(9*time.Second) < time.Second, true
	case s.Flavour.longOutages():
		// Ten attempts take 1.3 s, so an outage that counted would make dead letters.
		const length, period = 4 * time.Second, 13 * time.Second
		return since%period >= period-length, s.Flavour == Long && since/period%2 == 1
	}
	return false, false
}

// inOutages counts the faults during which an outage began, ended or went on.
func (s Scenario) inOutages(epoch time.Time, faults []Fault) (n int) {
	for _, f := range faults {
		for at := f.Start; at.Before(f.Settled); at = at.Add(100 * time.Millisecond) {
			if down, _ := s.outage(at.Sub(epoch)); down {
				n++
				break
			}
		}
	}
	return n
}

// outageRecords are those that have failed on one member in the present outage.
type outageRecords struct {
	mu     sync.Mutex // guards places
	places map[Place]bool
}

// tooFew notes a failure, and reports whether its record is running out of attempts with hardly any
// others failing. That happens when a fault stops the fetching just as an outage begins. No consumer
// can tell such records from poison, so the handler must say Unavailable, as on a quiet topic.
func (o *outageRecords) tooFew(place Place, attempt int) bool {
	const enough, lateAttempt = 12, 6
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.places == nil {
		o.places = map[Place]bool{}
	}
	o.places[place] = true
	return len(o.places) < enough && attempt >= lateAttempt
}

func (o *outageRecords) reset() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.places = nil
}

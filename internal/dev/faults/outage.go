package faults

import "time"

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

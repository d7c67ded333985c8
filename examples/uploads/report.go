package main

import (
	"slices"
	"time"

	"github.com/keyweir/keyweir/examples/internal/demo"
	"github.com/keyweir/keyweir/examples/internal/draw"
	"github.com/keyweir/keyweir/keying"
)

// report prints each run as it ends, with all lags on one scale.
type report struct {
	*demo.Env
	runs []*meter
}

func newReport(env *demo.Env, b burst) *report {
	var cost time.Duration
	for _, c := range costs {
		cost += c
	}
	env.Printf("An audio pipeline on %d partitions: UPLOADED → CONVERTING → COMPLETED.\n", partitions)
	env.Printf("%d uploads arrive in %s, and each needs %s of simulated work.\n", len(b.uploaders()), draw.Time(b.over), draw.Time(cost))
	env.Printf("One user uploads %d recordings for every %d by each of the other %d.\n", heavyUploads, lightUploads, len(lightUsers))
	return &report{Env: env}
}

func (r *report) heading(text string) { r.Printf("\n%d. %s\n", len(r.runs)+1, text) }

// show prints a run, and returns its error or that of its check.
func (r *report) show(m *meter, err error) error {
	if err != nil {
		return err
	}
	r.runs = append(r.runs, m)
	for p, lag := range m.lag {
		r.Printf("   partition %d  lag %5d  %s\n", p, lag, draw.Bar(float64(lag), float64(slices.Max(r.runs[0].lag)), 50))
	}
	counts := m.ledger.Counts()
	r.Printf("   skew %.1f×   p99 %s   stages: %v\n", keying.Skew(m.lag), draw.Time(m.completion.Percentile(99)), counts)
	if m.byMember[1] > 0 {
		r.Printf("   the second member handled %d of the %d stages\n", m.byMember[1], counts.Sent)
	}
	return counts.Check()
}

func (r *report) summary() {
	r.Printf("\nTime to complete an upload, p99\n")
	var p99 []time.Duration
	for i, label := range []string{"1. by user", "2. by upload", "3. concurrent"} {
		p99 = append(p99, r.runs[i].completion.Percentile(99))
		r.Printf("   %-14s %7s  %s\n", label, draw.Time(p99[i]), draw.Bar(p99[i].Seconds(), p99[0].Seconds(), 50))
	}
	r.Printf("\nChanging the key made that %.1f× as fast, and concurrency %.1f× as fast again.\n",
		p99[0].Seconds()/p99[1].Seconds(), p99[1].Seconds()/p99[2].Seconds())
	r.Printf("Lag is the stages still unhandled when the last upload arrives. Skew is the\n")
	r.Printf("largest lag divided by the mean of the others (keying.Skew), so 1× is even.\n")
	r.Printf("With lags of only a few records, it is mostly chance.\n")
}

// showUsers is show for a run that is about who waits.
func (r *report) showUsers(m *meter, err error) error {
	if err != nil {
		return err
	}
	r.runs = append(r.runs, m)
	counts := m.ledger.Counts()
	r.Printf("   p99 %s, and %s for the light users\n   stages: %v\n",
		draw.Time(m.completion.Percentile(99)), draw.Time(m.light.Percentile(99)), counts)
	return counts.Check()
}

func (r *report) fairness() {
	without, with := r.runs[3].light.Percentile(99), r.runs[4].light.Percentile(99)
	r.Printf("\nTime to complete a light user's upload, p99\n")
	r.Printf("   %-14s %7s  %s\n", "4. first come", draw.Time(without), draw.Bar(without.Seconds(), without.Seconds(), 50))
	r.Printf("   %-14s %7s  %s\n", "5. in turn", draw.Time(with), draw.Bar(with.Seconds(), without.Seconds(), 50))
	r.Printf("\nTaking turns made that %.1f× as fast, with the same workers.\n", without.Seconds()/with.Seconds())
}

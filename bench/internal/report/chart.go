package report

import (
	"cmp"
	"fmt"
	"html"
	"slices"
	"strings"

	"github.com/keyweir/keyweir/bench/internal/trial"
	"github.com/keyweir/keyweir/bench/internal/workload"
)

// The chart's measures, in pixels.
const (
	panelWidth = 480
	labelWidth = 175
	barWidth   = 220
	lineHeight = 18
)

// charted are the workloads that the chart shows, if they were run.
var charted = []string{"steady", "tail", "once", "queue", "cheap", "produce-sync"}

// SVG draws the main workloads, a row for each and a column for each broker.
// A bar is a median on a linear scale from zero, and its line spans the rounds.
func (rs Results) SVG() string {
	brokers, sections := rs.byBroker()
	var body strings.Builder
	top := 0
	for _, name := range charted {
		height := 0
		for column, broker := range brokers {
			if i := slices.IndexFunc(sections[broker], func(s section) bool { return s.Name == name }); i >= 0 {
				fmt.Fprintf(&body, `<g transform="translate(%d %d)">`+"\n", column*panelWidth, top)
				height = max(height, sections[broker][i].drawPanel(&body))
				body.WriteString("</g>\n")
			}
		}
		top += height
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%[1]d" height="%[2]d" viewBox="0 0 %[1]d %[2]d" role="img" font-family="sans-serif" font-size="12" fill="#1f2328">
<title>keyweir against its peers</title>
<rect width="%[1]d" height="%[2]d" fill="#fff"/>
%[3]s</svg>
`, len(brokers)*panelWidth, top+lineHeight/2, body.String())
}

// drawPanel draws the best entrant first, and returns the panel's height.
func (s section) drawPanel(out *strings.Builder) int {
	type bar struct {
		label string
		spread
	}
	var bars []bar
	metric, longest := s.Columns[0], 1e-9
	for _, e := range s.Entrants {
		if measured := s.spread(workload.Figure(e.Label, metric)); measured.rounds > 0 {
			bars, longest = append(bars, bar{e.Label, measured}), max(longest, measured.high)
		}
	}
	slices.SortStableFunc(bars, func(a, b bar) int { return cmp.Compare(a.median, b.median) })
	better := "less"
	if metric == trial.Rate {
		better = "more"
		slices.Reverse(bars)
	}

	y := 3 * lineHeight / 2
	fmt.Fprintf(out, `<text x="12" y="%d" font-weight="bold">%s</text>`+"\n", y,
		html.EscapeString(fmt.Sprintf("%s on %s: %s, %s is better", s.Name, s.Broker, metric, better)))
	x := func(value float64) float64 { return labelWidth + barWidth*max(value, 0)/longest }
	for _, b := range bars {
		y += lineHeight
		fill := "#afb8c1"
		if workload.Contestant(b.label) == "keyweir" {
			fill = "#0969da"
		}
		fmt.Fprintf(out, `<text x="%d" y="%d" text-anchor="end">%s</text>`, labelWidth-6, y, html.EscapeString(b.label))
		fmt.Fprintf(out, `<rect x="%d" y="%d" width="%.1f" height="13" fill="%s"/>`, labelWidth, y-11, max(x(b.median)-labelWidth, 1), fill)
		fmt.Fprintf(out, `<path d="M%.1f %dH%.1f" stroke="#1f2328"/>`, x(b.low), y-4, x(b.high))
		fmt.Fprintf(out, `<text x="%.1f" y="%d">%s</text>`+"\n", x(b.high)+6, y, number(b.median))
	}
	return y + lineHeight/2
}

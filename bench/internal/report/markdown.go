package report

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/language"
	"golang.org/x/text/message"

	"github.com/keyweir/keyweir/bench/internal/trial"
	"github.com/keyweir/keyweir/bench/internal/workload"
)

var english = message.NewPrinter(language.English)

// Markdown returns, for each broker, a table of targets and then one for each workload.
func (rs Results) Markdown() string {
	var out strings.Builder
	brokers, sections := rs.byBroker()
	for _, broker := range brokers {
		machines := map[string]bool{}
		for _, s := range sections[broker] {
			machines[s.Machine] = true
		}
		fmt.Fprintf(&out, "## On %s\n\n%s. Figures are medians, with the lowest and highest round in brackets. Ratios are taken within each round.\n\n",
			broker, strings.Join(slices.Sorted(maps.Keys(machines)), "; "))
		header(&out, "Workload", "keyweir's figure", "Measured", "Target", "Rounds", "Verdict")
		for _, s := range sections[broker] {
			s.writeTargets(&out)
		}
		for _, s := range sections[broker] {
			s.writeEntrants(&out)
		}
		out.WriteString("\n")
	}
	return out.String()
}

func (s section) writeTargets(out *strings.Builder) {
	for _, target := range s.Targets {
		measured, bound := s.spread(target.Measure), "≥ "
		if target.AtMost {
			bound = "≤ "
		}
		verdict := "**missed**"
		switch {
		case s.keyweirFailed():
			verdict = "**failed**"
		case measured.rounds == 0:
			verdict = "not measured"
		case target.Met(measured.median):
			verdict = "met"
		case number(measured.median) == number(target.Bound):
			verdict += ", by less than the rounding"
		}
		row(out, s.Name, target.Name, measured.String(), bound+number(target.Bound), strconv.Itoa(measured.rounds), verdict)
	}
}

func (r Result) keyweirFailed() bool {
	for label := range r.Failures {
		if workload.Contestant(label) == "keyweir" {
			return true
		}
	}
	return false
}

func (s section) writeEntrants(out *strings.Builder) {
	fmt.Fprintf(out, "\n### %s\n\n%s %s\n\n", s.Name, s.About, describe(s.Entrants[0].Spec))
	main := s.Columns[0]
	names := []string{"Contestant", string(main), "keyweir ÷ this"}
	for _, metric := range s.Columns[1:] {
		names = append(names, string(metric))
	}
	header(out, append(names, "Rounds")...)
	var notes []string
	for _, e := range s.Entrants {
		figure := workload.Figure(e.Label, main)
		measured := s.spread(figure)
		if failure, ok := s.Failures[e.Label]; ok {
			cause, _, _ := strings.Cut(failure, "\n")
			notes = append(notes, fmt.Sprintf("**%s failed:** %s.", e.Label, cause))
		} else if why, ok := s.Skipped[e.Label]; ok && measured.rounds == 0 {
			notes = append(notes, fmt.Sprintf("%s %s.", e.Label, why))
		}
		if measured.rounds == 0 {
			continue
		}
		cells := []string{e.Label, measured.String(), ""}
		if e.Label != "keyweir" {
			cells[2] = s.spread(workload.Ratio(workload.Figure("keyweir", main), figure)).String()
		}
		for _, metric := range s.Columns[1:] {
			other := s.spread(workload.Figure(e.Label, metric))
			other.low, other.high = other.median, other.median
			cells = append(cells, other.String())
		}
		row(out, append(cells, strconv.Itoa(measured.rounds))...)
	}
	if text := strings.TrimSpace(strings.Join(notes, " ") + " " + s.Absent); text != "" {
		fmt.Fprintf(out, "\n%s\n", text)
	}
}

// describe gives the sizes that a workload ran with.
func describe(s trial.Spec) string {
	text := english.Sprintf("Records: %d of %d B. Partitions: %d. Keys: %d.", s.Records, s.ValueBytes, s.Partitions, s.Keys)
	if s.Kind == trial.Window || s.OnTimetable() {
		text += fmt.Sprintf(" Window: %v after %v.", s.Window, s.Warmup)
	}
	if many := s.CrowdKeys + s.FloodKeys; many > 0 {
		text += english.Sprintf(" Keys that fail or flood: %d.", many)
	}
	if s.BufferBytes > 0 {
		text += fmt.Sprintf(" Buffer: %s MiB.", number(float64(s.BufferBytes)/(1<<20)))
	}
	return text
}

func header(out *strings.Builder, names ...string) {
	row(out, names...)
	out.WriteString(strings.Repeat("|---", len(names)) + "|\n")
}

func row(out *strings.Builder, cells ...string) {
	fmt.Fprintf(out, "| %s |\n", strings.Join(cells, " | "))
}

func (s spread) String() string {
	switch {
	case s.rounds == 0:
		return ""
	case s.low == s.high:
		return number(s.median)
	}
	return fmt.Sprintf("%s (%s to %s)", number(s.median), number(s.low), number(s.high))
}

// number writes three significant digits, and at most three decimals unless they would all be zero.
func number(value float64) string {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(value, 'g', 3, 64), 64) // what FormatFloat writes parses
	if math.Abs(rounded) >= 1000 {
		return english.Sprintf("%d", int64(rounded))
	}
	if math.Abs(rounded) < 0.001 {
		rounded, _ = strconv.ParseFloat(strconv.FormatFloat(value, 'g', 1, 64), 64)
		return strconv.FormatFloat(rounded, 'f', -1, 64)
	}
	return strconv.FormatFloat(math.Round(rounded*1000)/1000, 'f', -1, 64)
}

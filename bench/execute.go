package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/keyweir/keyweir/bench/internal/referee"
	"github.com/keyweir/keyweir/bench/internal/report"
	"github.com/keyweir/keyweir/bench/internal/trial"
	"github.com/keyweir/keyweir/bench/internal/workload"
)

// execute runs the steps, and saves after each. A failed trial does not stop
// the others, but it does make the error.
func execute(ctx context.Context, steps []step, o options, progress io.Writer) (results report.Results, err error) {
	saved, err := prepare(ctx, steps, o)
	if err != nil {
		return nil, err
	}
	judge, err := referee.New(ctx, o.broker)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, judge.Close()) }()

	var failed []string
	for i, s := range steps {
		start := time.Now()
		result := s.run(ctx, judge, o, progress)
		if ctx.Err() != nil {
			return results, fmt.Errorf("interrupted during %s", s.Name)
		}
		results.Put(result)
		for label := range result.Failures {
			failed = append(failed, label+" in "+s.Name)
		}
		if o.save != "" {
			saved.Put(result)
			if err := saved.Save(o.save); err != nil {
				return results, err
			}
		}
		if err := judge.Release(ctx, func(d trial.Data) bool {
			return anyTurn(steps[i+1:], func(t turn) bool { return t.Spec.Data == d })
		}); err != nil {
			return results, err
		}
		fmt.Fprintf(progress, "%s took %v\n", s.Name, time.Since(start).Round(100*time.Millisecond))
	}
	if len(failed) > 0 {
		return results, fmt.Errorf("these failed: %s", strings.Join(failed, ", "))
	}
	return results, nil
}

// prepare does whatever could fail for a reason that is known before the run,
// and returns the results that are already saved.
func prepare(ctx context.Context, steps []step, o options) (saved report.Results, err error) {
	if o.save != "" {
		if saved, err = report.Load(o.save); errors.Is(err, fs.ErrNotExist) {
			err = saved.Save(o.save)
		}
	}
	if err == nil && o.profile != "" {
		err = os.MkdirAll(o.profile, 0o750)
	}
	if err == nil && anyTurn(steps, func(t turn) bool { return referee.OnJVM(t.contestant) }) {
		err = referee.BuildJVM(ctx)
	}
	return saved, err
}

func anyTurn(steps []step, holds func(turn) bool) bool {
	return slices.ContainsFunc(steps, func(s step) bool { return slices.ContainsFunc(s.turns, holds) })
}

// run gives each entrant a turn in each round, with a different one going first.
func (s step) run(ctx context.Context, judge *referee.Referee, o options, progress io.Writer) report.Result {
	result := report.Result{
		Broker: judge.Broker, Workload: s.Name, Machine: machine(), Size: o.size,
		Specs: map[string]trial.Spec{}, Failures: map[string]string{}, Skipped: s.skipped,
	}
	// The first trial that moves much data finds the broker cold, so it does not count.
	// If it fails, so will the next.
	if first := s.turns[0]; !o.quick && (first.Spec.Kind == trial.Drain || first.Spec.Kind == trial.Produce) {
		_, _ = judge.Run(ctx, first.contestant, first.Spec, "")
	}
	for round := 0; slices.ContainsFunc(s.turns, func(t turn) bool { return round < t.rounds }); round++ {
		figures := workload.Round{}
		for i := range s.turns {
			t := s.turns[(round+i)%len(s.turns)]
			if _, failed := result.Failures[t.Label]; failed || round >= t.rounds || ctx.Err() != nil {
				continue
			}
			profile := ""
			if o.profile != "" && t.contestant == "keyweir" {
				variant := strings.TrimPrefix(t.Label, "keyweir")
				profile = filepath.Join(o.profile, s.Name+strings.ReplaceAll(variant, "/", "-"))
			}
			start := time.Now()
			got, err := judge.Run(ctx, t.contestant, t.Spec, profile)
			outcome := fmt.Sprintf("%.2f %s", got[s.Columns[0]], s.Columns[0])
			if result.Specs[t.Label] = t.Spec; err != nil {
				result.Failures[t.Label], outcome = err.Error(), "FAILED: "+err.Error()
			} else {
				figures[t.Label] = got
			}
			fmt.Fprintf(progress, "  %s %d  %-24s %4.1fs  %s\n", s.Name, round+1, t.Label, time.Since(start).Seconds(), outcome)
		}
		result.Rounds = append(result.Rounds, figures)
	}
	return result
}

func machine() string {
	text := fmt.Sprintf("%d cores, %s/%s, %s", runtime.GOMAXPROCS(0), runtime.GOOS, runtime.GOARCH, runtime.Version())
	info, _ := os.ReadFile("/proc/cpuinfo") // only Linux has it
	if model := regexp.MustCompile(`model name\s*: (.*)`).FindSubmatch(info); model != nil {
		return string(model[1]) + ", " + text
	}
	return text
}

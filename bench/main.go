// Bench measures keyweir against its peers. README.md gives the method.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/keyweir/keyweir/bench/internal/contestant"
	"github.com/keyweir/keyweir/bench/internal/referee"
	"github.com/keyweir/keyweir/bench/internal/report"
	"github.com/keyweir/keyweir/bench/internal/workload"
)

type options struct {
	workloads, contestants, skip, broker string
	rounds, peerRounds, longRounds       int
	size                                 workload.Size
	quick, list                          bool
	profile, save, report, chart         string
}

func main() {
	var err error
	switch os.Getenv(referee.RoleVariable) {
	case referee.BrokerRole:
		err = referee.ServeFake(os.Stdin, os.Stdout)
	case referee.ContestantRole:
		err = contestant.Serve(os.Stdin, os.Stdout)
	default:
		ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
		context.AfterFunc(ctx, stop) // a second signal ends the process at once
		err = command(ctx, os.Args[1:], os.Stdout, os.Stderr)
	}
	if err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func parse(args []string, stderr io.Writer) (o options, err error) {
	flags := flag.NewFlagSet("bench", flag.ContinueOnError)
	flags.SetOutput(stderr)
	flags.StringVar(&o.workloads, "workloads", "", "workloads or groups to run, separated by commas (default all; see -list)")
	flags.StringVar(&o.contestants, "contestants", "", "contestants or entrants to run, or jvm (default all)")
	flags.StringVar(&o.skip, "skip", "", "workloads, groups, contestants, entrants or variants to leave out, or jvm")
	flags.StringVar(&o.broker, "broker", referee.Fake, "kfake, real (starts Apache Kafka) or host:port addresses")
	flags.IntVar(&o.rounds, "rounds", 5, "rounds of each workload")
	flags.IntVar(&o.peerRounds, "peer-rounds", 0, "fewer rounds for everyone but keyweir and its limit, which is ideal or the bare client (default -rounds)")
	flags.IntVar(&o.longRounds, "long-rounds", 1, "rounds of the workloads in the group long")
	flags.Float64Var(&o.size.Scale, "scale", 1, "multiplies the size of the backlogs that are drained, sent or weighed")
	flags.DurationVar(&o.size.Warmup, "warmup", 500*time.Millisecond, "time before each window")
	flags.DurationVar(&o.size.Window, "window", 1500*time.Millisecond, "length of each measured window")
	flags.DurationVar(&o.size.Duration, "duration", 10*time.Second,
		"length of a hot-key trial, and a third of a crowd; from 90s the buffer is whole")
	flags.BoolVar(&o.quick, "quick", false, "check correctness only, with tiny sizes")
	flags.BoolVar(&o.list, "list", false, "list the selection and the time it takes, and run nothing")
	flags.StringVar(&o.profile, "profile", "", "`directory` for keyweir's CPU and heap profiles")
	flags.StringVar(&o.save, "save", "", "JSON `file` to save into; it keeps the results of other workloads and brokers")
	flags.StringVar(&o.report, "report", "", "run nothing, and report these saved `files`, separated by commas, pooling their rounds")
	flags.StringVar(&o.chart, "chart", "", "SVG `file` to draw")
	if err := flags.Parse(args); err != nil {
		return o, err
	}
	switch {
	case flags.NArg() > 0:
		return o, fmt.Errorf("unexpected argument %q: pick workloads with -workloads a,b", flags.Arg(0))
	case o.rounds < 1 || o.longRounds < 1 || o.peerRounds < 0:
		return o, errors.New("-rounds, -peer-rounds and -long-rounds must be at least 1")
	case !(o.size.Scale >= workload.Smoke.Scale && o.size.Scale <= 10):
		return o, fmt.Errorf("-scale must be from %v to 10", workload.Smoke.Scale)
	case o.size.Warmup < 0 || o.size.Window < workload.Smoke.Window || o.size.Duration < workload.Smoke.Duration:
		return o, fmt.Errorf("-warmup cannot be negative, -window must be at least %v and -duration at least %v", workload.Smoke.Window, workload.Smoke.Duration)
	case o.quick && (o.save != "" || o.chart != ""), o.profile != "" && o.save != "":
		return o, errors.New("-quick and -profile distort the figures, so they cannot be saved")
	case o.quick:
		o.size, o.rounds, o.longRounds = workload.Smoke, 1, 1
	}
	return o, nil
}

func command(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	o, err := parse(args, stderr)
	if err != nil {
		return err
	}
	if o.report != "" {
		results, err := merge(o.report)
		if err != nil {
			return err
		}
		if o.save != "" {
			err = results.Save(o.save)
		}
		return errors.Join(err, publish(results, o, stdout))
	}

	steps, err := plan(o)
	if err != nil {
		return err
	}
	if o.list {
		list(steps, stdout)
		return nil
	}
	fmt.Fprintf(stderr, "This takes about %v.\n", estimate(steps))
	results, err := execute(ctx, steps, o, stderr)
	if o.quick {
		if err == nil {
			fmt.Fprintf(stdout, "Every trial of %d workloads passed its check.\n", len(results))
		}
		return err
	}
	return errors.Join(err, publish(results, o, stdout))
}

func merge(paths string) (merged report.Results, err error) {
	for path := range strings.SplitSeq(paths, ",") {
		results, err := report.Load(strings.TrimSpace(path))
		if err != nil {
			return nil, err
		}
		for _, result := range results {
			if err := merged.Pool(result); err != nil {
				return nil, err
			}
		}
	}
	return merged, nil
}

func publish(results report.Results, o options, stdout io.Writer) error {
	fmt.Fprint(stdout, results.Markdown())
	if o.chart == "" {
		return nil
	}
	return os.WriteFile(o.chart, []byte(results.SVG()), 0o600)
}

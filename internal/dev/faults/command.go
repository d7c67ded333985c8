//go:build unix

package faults

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"unicode"
)

// Each scenario's share of the default run, and how many run together.
const (
	recordsEach = 62_500
	faultsEach  = 14
	atOnce      = 3

	shortRecordsEach = 20_000
	shortFaultsEach  = 8
	shortAtOnce      = 4
)

// Main is the command internal/cmd/faults, and returns its exit code. The members
// are copies of the same program.
func Main(args []string) int {
	if spec := os.Getenv(memberVariable); spec != "" {
		if err := runMember(spec); err != nil {
			fmt.Fprintln(os.Stderr, err)
			return 1
		}
		return 0
	}
	opts, keep, err := parse(args)
	passed := false
	if err == nil {
		passed, err = runAndReport(opts, keep)
	}
	switch {
	case err != nil:
		fmt.Fprintln(os.Stderr, "faults:", err)
		return 2
	case !passed:
		return 1
	}
	return 0
}

func parse(args []string) (opts Options, keep bool, err error) {
	flags := flag.NewFlagSet("faults", flag.ExitOnError)
	flags.Uint64Var(&opts.Seed, "seed", 1, "seed of the faults and the records")
	flags.IntVar(&opts.Records, "records", 0, fmt.Sprintf("least number of records in all (default %d a pairing)", recordsEach))
	flags.IntVar(&opts.Faults, "faults", 0, fmt.Sprintf("least number of faults in all (default %d a pairing)", faultsEach))
	mode := flags.String("mode", "", fmt.Sprintf("`list` from %v; once means the last three (default all)", Modes))
	flavour := flags.String("flavour", "", fmt.Sprintf("`list` of handlers from %v (default all)", Flavours))
	short := flags.Bool("short", false, "run fewer records and faults and, by default, eight pairings with every mode, and every flavour but table")
	flags.BoolVar(&keep, "keep", false, "keep the histories and logs of a run that passes")
	_ = flags.Parse(args) // it exits on an error

	modes, modeErr := choose("-mode", *mode, Modes, map[string][]Mode{"once": onceModes})
	flavours, flavourErr := choose("-flavour", *flavour, Flavours, nil)
	switch {
	case flags.NArg() > 0:
		err = fmt.Errorf("unexpected argument %q: separate a list with commas", flags.Arg(0))
	case opts.Records < 0 || opts.Faults < 0:
		err = errors.New("-records and -faults cannot be negative")
	}
	opts.Scenarios = Scenarios(modes, flavours)
	if len(opts.Scenarios) == 0 && modeErr == nil && flavourErr == nil {
		err = errors.New("-mode and -flavour leave nothing to run: crowd is only for consumer groups, long only for share, and table not for once")
	}
	records, faults := recordsEach, faultsEach
	opts.AtOnce = atOnce
	if *short {
		records, faults, opts.AtOnce = shortRecordsEach, shortFaultsEach, shortAtOnce
	}
	if *short && *mode == "" && *flavour == "" {
		opts.Scenarios = shortScenarios
	}
	opts.Records = cmp.Or(opts.Records, records*len(opts.Scenarios))
	opts.Faults = cmp.Or(opts.Faults, faults*len(opts.Scenarios))
	return opts, keep, errors.Join(err, modeErr, flavourErr)
}

// choose returns the names in list, or all if it is empty. A name in sets stands for several.
func choose[T ~string](flagName, list string, all []T, sets map[string][]T) (chosen []T, err error) {
	bare := func(name string) string { return strings.ReplaceAll(name, "-", "") }
	for name := range strings.FieldsFuncSeq(strings.ToLower(list), func(r rune) bool { return r == ',' || unicode.IsSpace(r) }) {
		meant := sets[name]
		if i := slices.IndexFunc(all, func(one T) bool { return bare(string(one)) == bare(name) }); i >= 0 {
			meant = all[i : i+1]
		}
		if meant == nil {
			return nil, fmt.Errorf("%s has %q: choose from %v", flagName, name, all)
		}
		for _, one := range meant {
			if !slices.Contains(chosen, one) {
				chosen = append(chosen, one)
			}
		}
	}
	if len(chosen) == 0 {
		return all, nil
	}
	return chosen, nil
}

func runAndReport(opts Options, keep bool) (passed bool, err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	if opts.Dir, err = os.MkdirTemp("", "keyweir-faults-"); err != nil {
		return false, err
	}
	log, err := os.Create(filepath.Join(opts.Dir, "faults.log"))
	if err != nil {
		return false, err
	}
	defer func() { _ = log.Close() }()
	opts.Log = slog.New(slog.NewTextHandler(io.MultiWriter(os.Stderr, log), nil))
	opts.Log.Info("starting Kafka", "seed", opts.Seed, "dir", opts.Dir)

	report, err := Run(ctx, opts)
	if len(report.Results) > 0 {
		fmt.Print(report)
	}
	if passed = err == nil && report.Passed(); passed && !keep {
		return true, os.RemoveAll(opts.Dir)
	}
	fmt.Fprintln(os.Stderr, "faults: the histories and logs are in", opts.Dir)
	return passed, err
}

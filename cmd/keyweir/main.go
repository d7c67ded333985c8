// Command keyweir diagnoses skew and lag, skips and rewinds, and lists and replays dead letters.
// It works on any topic or group, whichever client wrote it. See docs/cli.md.
package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/alecthomas/kong"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir/cmd/keyweir/internal/inspect"
)

const (
	exitFailed      = 1
	exitUsage       = 2
	exitOverLimit   = 3
	exitRefused     = 4
	exitInterrupted = 130
)

var (
	errUsage     = errors.New("bad usage")
	errOverLimit = errors.New("over the limit")
)

const description = `Finds out why a Kafka partition lags, skips and rewinds, and replays dead letters.

Examples:

  export KEYWEIR_BROKERS=localhost:9092
  keyweir lag transcoder
  keyweir keys uploads
  keyweir dlq replay transcoder.dlq --dry-run

Exit codes: 0 done, 1 failed, 2 bad usage, 3 over --max-lag or --max-skew, 4 refused as unsafe, 130 interrupted.`

type commandLine struct {
	Connection connectionFlags `embed:"" group:"Connection"`
	JSON       bool            `help:"Print JSON, one object to a line."`
	Quiet      bool            `short:"q" help:"Print no progress."`

	Keys keysCommand `cmd:"" help:"Show a topic's load by partition, its hottest keys, and keys that would spread it better."`
	Lag  lagCommand  `cmd:"" help:"Show a group's lag by partition, and the record that each commit is held at."`

	Skip   skipCommand   `cmd:"" help:"Give up one record of a stopped group."`
	Rewind rewindCommand `cmd:"" help:"Make a stopped group handle records again, from a time or an offset."`

	DLQ struct {
		List   listCommand   `cmd:"" help:"Show dead letters, and count them by cause."`
		Replay replayCommand `cmd:"" help:"Send dead letters back to the topics they came from."`
	} `cmd:"" name:"dlq" help:"Work with a dead-letter topic."`
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // A second signal ends the program at once.
	os.Exit(run(ctx, os.Args[1:], os.Stdout, os.Stderr))
}

func run(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	var line commandLine
	helped := false
	parser := kong.Must(&line, kong.Name("keyweir"), kong.Description(description), kong.Writers(stdout, stderr),
		kong.Exit(func(int) { helped = true }), trimmedValues)
	parsed, err := parser.Parse(normalize(args))
	if helped {
		return 0
	}
	out := &output{Writer: bufio.NewWriter(stdout), stderr: stderr, json: line.JSON, quiet: line.Quiet}
	if err != nil {
		err = fmt.Errorf("%w: %w (see keyweir --help)", errUsage, err)
	} else {
		err = errors.Join(execute(ctx, parsed, &line, out), out.Flush())
	}
	switch {
	case err == nil:
		return 0
	case ctx.Err() != nil:
		out.note("keyweir: interrupted")
		return exitInterrupted
	}
	out.note("keyweir: %s", escape(flagNames.Replace(err.Error())))
	switch {
	case errors.Is(err, errUsage):
		return exitUsage
	case errors.Is(err, errOverLimit):
		return exitOverLimit
	case errors.Is(err, inspect.ErrRefused), errors.Is(err, inspect.ErrUnchanged):
		return exitRefused
	}
	return exitFailed
}

func execute(ctx context.Context, parsed *kong.Context, line *commandLine, out *output) error {
	cluster, err := line.Connection.cluster()
	if err != nil {
		return fmt.Errorf("%w: %w", errUsage, err)
	}
	cluster.Options = append(cluster.Options, kgo.WithHooks(&quotaNotice{stderr: out.stderr}))
	conn, err := inspect.Dial(ctx, cluster)
	if err != nil {
		return err
	}
	defer conn.Close()
	conn.Progress = out.progress
	defer out.clearProgress()
	parsed.BindTo(ctx, (*context.Context)(nil))
	return parsed.Run(conn, out)
}

// normalize accepts commands and long flags in any letter case, flags with
// underscores, and "help" as a command.
func normalize(args []string) []string {
	args = slices.Clone(args)
	if len(args) == 0 {
		return []string{"--help"}
	}
	if strings.EqualFold(args[0], "help") {
		args = append(args[1:], "--help")
	}
	commands := []string{"keys", "lag", "skip", "rewind", "dlq"}
	for i, arg := range args {
		word := strings.ToLower(strings.TrimSpace(arg))
		switch {
		case arg == "--":
			return args
		case strings.HasPrefix(arg, "--"):
			name, _, _ := strings.Cut(arg, "=")
			args[i] = strings.ReplaceAll(strings.ToLower(name), "_", "-") + arg[len(name):]
		case slices.Contains(commands, word):
			args[i], commands = word, nil
			if word == "dlq" {
				commands = []string{"list", "replay"}
			}
		}
	}
	return args
}

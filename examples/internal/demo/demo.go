// Package demo is what every example needs around its use of keyweir: flags, a
// broker, fresh names, Ctrl-C and cleaning up.
package demo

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
	"strings"
	"sync"
	"syscall"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/internal/broker"
	"github.com/keyweir/keyweir/internal/client"
	"github.com/keyweir/keyweir/producer"
)

// Env is an example's surroundings. Call its methods from one goroutine.
type Env struct {
	Cluster  keyweir.Cluster
	Producer *producer.Client
	Admin    *kadm.Client
	Out      io.Writer

	fail           context.CancelCauseFunc // ends the example's context
	running        sync.WaitGroup
	topics, groups []string
}

// Example is the body of an example. Its error is a failed check, or whatever
// kept it from getting that far.
type Example func(ctx context.Context, env *Env) error

// Main runs the example as a command, and exits.
func Main(example Example) {
	brokers := flag.String("brokers", "", "Kafka's `host:port` list (default: an embedded broker)")
	verbose := flag.Bool("v", false, "show all of keyweir's log, and not only its errors")
	flag.Parse()
	if flag.NArg() > 0 {
		fmt.Fprintf(os.Stderr, "unexpected argument %q: separate brokers with commas, after -brokers\n", flag.Arg(0))
		os.Exit(2)
	}
	level := slog.LevelError
	if *verbose {
		level = slog.LevelInfo
	}
	cluster := keyweir.Cluster{Logger: slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: level}))}
	if *brokers != "" {
		cluster.Brokers = []string{*brokers}
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second Ctrl-C does not wait for the cleaning up
	if err := Run(ctx, cluster, os.Stdout, example); err != nil {
		fmt.Fprintln(os.Stderr, "\n"+strings.TrimSpace(err.Error()))
		os.Exit(1)
	}
}

// Run runs the example on the cluster, or on an embedded one if that has no
// brokers. Then it stops what the example started and deletes what it created.
func Run(ctx context.Context, cluster keyweir.Cluster, out io.Writer, example Example) error {
	if len(cluster.Brokers) == 0 {
		embedded, err := broker.Embed(kfake.NumBrokers(1))
		if err != nil {
			return err
		}
		defer embedded.Close()
		cluster.Brokers = embedded.ListenAddrs()
	}
	cl, err := client.New(cluster, nil)
	if err != nil {
		return err
	}
	defer cl.Close()
	if _, err := client.Check(ctx, cl); err != nil {
		return err
	}
	env := &Env{Cluster: cluster, Admin: kadm.NewClient(cl), Out: out}
	if env.Producer, err = producer.New(producer.Config{Cluster: cluster}); err != nil {
		return err
	}

	ctx, env.fail = context.WithCancelCause(ctx)
	err = example(ctx, env)
	err = cmp.Or(context.Cause(ctx), err) // the first failure explains the others
	env.fail(nil)
	env.running.Wait()
	return errors.Join(err, env.cleanUp())
}

// Printf writes to the example's output.
func (e *Env) Printf(format string, args ...any) { fmt.Fprintf(e.Out, format, args...) }

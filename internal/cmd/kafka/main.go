// Command kafka runs a throwaway Apache Kafka cluster on loopback.
//
// Alone, it prints the cluster's environment variables and runs until interrupted:
//
//	go run ./internal/cmd/kafka -nodes 3
//
// Given a command, it runs it with those variables, stops Kafka, and exits with
// the command's code:
//
//	go run ./internal/cmd/kafka -- go test ./...
//
// It needs Java 17 or later and, the first time a release is used, Maven.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/keyweir/keyweir/internal/dev/realkafka"
)

// stopGrace is how long an interrupted command has to end before it is killed.
const stopGrace = 10 * time.Second

func main() {
	config := realkafka.Config{SASL: true, Properties: map[string]string{}}
	flag.IntVar(&config.Nodes, "nodes", 1, "number of nodes: 1 or 3")
	flag.StringVar(&config.Version, "version", realkafka.DefaultVersion, "Kafka `release`")
	flag.IntVar(&config.Port, "port", 0, "client `port` of the first node; the others follow it (default: free ports)")
	flag.Func("set", "broker setting as `key=value`; may be repeated", func(setting string) error {
		key, value, ok := strings.Cut(setting, "=")
		if !ok {
			return errors.New("want key=value")
		}
		config.Properties[key] = value
		return nil
	})
	flag.Usage = func() {
		fmt.Fprintln(os.Stderr, "usage: kafka [flags] [-- command [argument ...]]")
		flag.PrintDefaults()
	}
	flag.Parse()

	code, err := run(config, flag.Args())
	if err != nil {
		fmt.Fprintln(os.Stderr, "kafka:", err)
		code = max(code, 1)
	}
	os.Exit(code)
}

func run(config realkafka.Config, command []string) (code int, err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	if len(command) > 0 {
		if _, err := exec.LookPath(command[0]); err != nil {
			return 127, err
		}
	}

	fmt.Fprintln(os.Stderr, "kafka: starting; a release is downloaded on its first use")
	began := time.Now()
	cluster, err := realkafka.Start(ctx, config)
	if err != nil {
		return 1, err
	}
	defer func() { err = errors.Join(err, cluster.Close()) }()
	fmt.Fprintf(os.Stderr, "kafka: %s ready in %.1fs on %s, logs in %s\n",
		cluster.Version(), time.Since(began).Seconds(), strings.Join(cluster.Brokers(), ","), cluster.Dir())

	if len(command) > 0 {
		return runCommand(ctx, command, environment(cluster))
	}
	for _, variable := range environment(cluster) {
		name, value, _ := strings.Cut(variable, "=")
		fmt.Printf("export %s='%s'\n", name, strings.ReplaceAll(value, `'`, `'\''`))
	}
	<-ctx.Done()
	return 0, nil
}

func environment(cluster *realkafka.Cluster) []string {
	login := cluster.Login()
	return []string{
		"KEYWEIR_TEST_BROKERS=" + strings.Join(cluster.Brokers(), ","),
		"KEYWEIR_TEST_KAFKA_VERSION=" + cluster.Version(),
		"KEYWEIR_TEST_SASL_BROKERS=" + strings.Join(login.Brokers, ","),
		"KEYWEIR_TEST_CA_FILE=" + login.CAFile,
		"KEYWEIR_TEST_USER=" + login.User,
		"KEYWEIR_TEST_PASSWORD=" + login.Password,
	}
}

// runCommand returns the command's exit code as a shell would report it.
func runCommand(ctx context.Context, command, env []string) (int, error) {
	cmd := exec.CommandContext(ctx, command[0], command[1:]...) //nolint:gosec // Running the user's command is the purpose.
	cmd.Env = append(os.Environ(), env...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
	cmd.WaitDelay = stopGrace
	realkafka.DieWithParent(cmd)
	if err := cmd.Run(); cmd.ProcessState == nil {
		return 126, err
	}
	if status, ok := cmd.ProcessState.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return 128 + int(status.Signal()), nil
	}
	return cmd.ProcessState.ExitCode(), nil
}

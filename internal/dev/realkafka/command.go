package realkafka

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
)

// stopGrace is how long an interrupted command has to end before it is killed.
const stopGrace = 10 * time.Second

// Main is the command internal/cmd/kafka, and returns its exit code.
func Main(args []string) int {
	flags := flag.NewFlagSet("kafka", flag.ExitOnError)
	config := Config{SASL: true, Properties: map[string]string{}}
	flags.IntVar(&config.Nodes, "nodes", 1, "number of nodes: 1 or 3")
	flags.StringVar(&config.Version, "version", DefaultVersion, "Kafka `release`")
	flags.IntVar(&config.Port, "port", 0, "client `port` of the first node; the others follow it (default: free ports)")
	flags.Func("set", "broker setting as `key=value`; may be repeated", func(setting string) error {
		key, value, ok := strings.Cut(setting, "=")
		if !ok {
			return errors.New("want key=value")
		}
		config.Properties[key] = value
		return nil
	})
	flags.Usage = func() {
		fmt.Fprintln(os.Stderr, "usage: kafka [flags] [-- command [argument ...]]")
		flags.PrintDefaults()
	}
	_ = flags.Parse(args) // it exits on an error

	code, err := serve(config, flags.Args())
	if err != nil {
		fmt.Fprintln(os.Stderr, "kafka:", err)
		code = max(code, 1)
	}
	return code
}

func serve(config Config, command []string) (code int, err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	if len(command) > 0 {
		if _, err := exec.LookPath(command[0]); err != nil {
			return 127, err
		}
	}

	fmt.Fprintln(os.Stderr, "kafka: starting; a release is downloaded on its first use")
	began := time.Now()
	cluster, err := Start(ctx, config)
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

func environment(cluster *Cluster) []string {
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
	DieWithParent(cmd)
	if err := cmd.Run(); cmd.ProcessState == nil {
		return 126, err
	}
	if status, ok := cmd.ProcessState.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return 128 + int(status.Signal()), nil
	}
	return cmd.ProcessState.ExitCode(), nil
}

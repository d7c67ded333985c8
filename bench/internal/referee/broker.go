package referee

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"

	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/keyweir/keyweir/internal/client"
	"github.com/keyweir/keyweir/internal/dev/realkafka"
)

// RoleVariable names the environment variable that makes this program a child
// of the referee, and the two constants after it are its values.
const (
	RoleVariable   = "KEYWEIR_BENCH_ROLE"
	BrokerRole     = "kfake"
	ContestantRole = "contestant"
)

// The brokers that the referee can start. Any other name is a list of addresses.
const (
	Fake = "kfake"
	Real = "real"
)

// given names a cluster that the referee did not start.
const given = "given brokers"

// child returns a command that runs this program in a role.
func child(ctx context.Context, role string) (*exec.Cmd, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(ctx, self)
	cmd.Env = append(os.Environ(), RoleVariable+"="+role)
	return cmd, nil
}

// startBroker returns a cluster's addresses, its name for reports, and the way to stop it.
func startBroker(ctx context.Context, which string) (addresses []string, name string, stop func() error, err error) {
	switch which {
	case Real:
		cluster, err := realkafka.Start(ctx, realkafka.Config{})
		if err != nil {
			return nil, "", nil, err
		}
		return cluster.Brokers(), "Kafka " + cluster.Version(), cluster.Close, nil
	case Fake:
		addresses, stop, err = startFake(ctx)
		return addresses, Fake, stop, err
	}
	addresses, err = client.Seeds([]string{which})
	return addresses, given, func() error { return nil }, err
}

func startFake(ctx context.Context) (addresses []string, stop func() error, err error) {
	cmd, err := child(ctx, BrokerRole)
	if err != nil {
		return nil, nil, err
	}
	p, err := startProcess(cmd)
	if err != nil {
		return nil, nil, err
	}
	stop = func() error { p.kill(); return nil }
	select {
	case line := <-p.lines:
		return strings.Fields(line), stop, nil
	case <-p.exited:
		return nil, nil, fmt.Errorf("starting kfake: %w", p.exitError())
	}
}

// ServeFake runs a kfake broker, prints its address, and returns when in ends.
func ServeFake(in io.Reader, out io.Writer) error {
	// The same heartbeats as the real broker that the referee starts.
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.BrokerConfigs(map[string]string{
		"group.consumer.heartbeat.interval.ms": "300",
		"group.share.heartbeat.interval.ms":    "300",
	}))
	if err != nil {
		return err
	}
	defer cluster.Close()
	_, printErr := fmt.Fprintln(out, strings.Join(cluster.ListenAddrs(), " "))
	_, err = bufio.NewReader(in).WriteTo(io.Discard)
	return errors.Join(printErr, err)
}

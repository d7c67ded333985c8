package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"os/exec"
	"time"

	"github.com/cenkalti/backoff/v7"
	"github.com/twmb/franz-go/pkg/sr"

	"github.com/keyweir/keyweir/internal/dev/realkafka"
)

const startTimeout = 3 * time.Minute

// startServer returns once the registry answers. It keeps its schemas in memory.
func startServer(ctx context.Context, jar string) (url string, stop func(), _ error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return "", nil, err
	}
	port := listener.Addr().(*net.TCPAddr).Port
	_ = listener.Close()
	url = fmt.Sprintf("http://127.0.0.1:%d/apis/ccompat/v6", port)
	client, err := sr.NewClient(sr.URLs(url))
	if err != nil {
		return "", nil, err
	}

	var log bytes.Buffer
	cmd := exec.CommandContext(ctx, "java", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-Xmx512m",
		"-Dquarkus.http.host=127.0.0.1", fmt.Sprintf("-Dquarkus.http.port=%d", port), "-jar", jar)
	cmd.Stdout, cmd.Stderr = &log, &log
	realkafka.DieWithParent(cmd)
	if err := cmd.Start(); err != nil {
		return "", nil, err
	}
	running, ended := context.WithCancelCause(context.Background())
	go func() { ended(errors.Join(errors.New("java has exited"), cmd.Wait())) }()
	stop = func() {
		_ = cmd.Process.Kill()
		<-running.Done()
	}

	starting, cancel := context.WithTimeout(running, startTimeout)
	defer cancel()
	ask := func() ([]string, error) { return client.Subjects(starting) }
	if _, err := backoff.Retry(starting, ask, backoff.WithBackOff(backoff.NewConstantBackOff(250*time.Millisecond))); err != nil {
		stop()
		return "", nil, fmt.Errorf("the server did not start: %w\n%s", context.Cause(starting), &log)
	}
	return url, stop, nil
}

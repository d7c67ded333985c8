package realkafka

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
)

// Free ports come from below the range that kernels hand out, so that no other
// socket is given a node's port while the node is starting or killed.
const (
	lowestPort = 12000
	portCount  = 20000
)

// A reservation holds loopback ports until the nodes are about to bind them.
type reservation []net.Listener

// take reserves a port and returns its address.
func (r *reservation) take(ctx context.Context, port int) (string, error) {
	l, err := new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort("127.0.0.1", strconv.Itoa(port)))
	if err != nil {
		return "", err
	}
	*r = append(*r, l)
	return l.Addr().String(), nil
}

// takeFree reserves any free port and returns its address.
func (r *reservation) takeFree(ctx context.Context) (addr string, err error) {
	for range 100 {
		if addr, err = r.take(ctx, lowestPort+rand.IntN(portCount)); err == nil { //nolint:gosec // A port is no secret.
			return addr, nil
		}
	}
	return "", fmt.Errorf("no free port: %w", err)
}

func (r *reservation) release() {
	for _, l := range *r {
		_ = l.Close()
	}
	*r = nil
}

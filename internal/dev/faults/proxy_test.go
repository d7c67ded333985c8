package faults

import (
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const requestSize = 15

// proxied is a network in front of a server that echoes.
type proxied struct {
	*network
	t       *testing.T
	address string
}

func newProxied(t *testing.T) proxied {
	echo, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = echo.Close() })
	go func() {
		for conn, err := echo.Accept(); err == nil; conn, err = echo.Accept() {
			go func() { _, _ = io.Copy(conn, conn); _ = conn.Close() }()
		}
	}()
	n := newNetwork()
	t.Cleanup(n.close)
	address, err := n.advertise(2, echo.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	return proxied{n, t, address}
}

func (p proxied) request(member byte, key kmsg.Key) net.Conn {
	conn, err := net.Dial("tcp", p.address)
	if err == nil {
		p.t.Cleanup(func() { _ = conn.Close() })
		_, err = conn.Write([]byte{3: requestSize - 4, 5: byte(key), requestSize - 2: 1, member})
	}
	if err != nil {
		p.t.Fatal(err)
	}
	return conn
}

func answer(conn net.Conn, within time.Duration) error {
	_ = conn.SetReadDeadline(time.Now().Add(within))
	_, err := io.ReadFull(conn, make([]byte, requestSize))
	return err
}

func TestTrapHoldsOneRequestAndDecidesItsFate(t *testing.T) {
	n := newProxied(t)
	for _, f := range []fate{deliver, discard, loseAnswer} {
		trap := n.arm("a", kmsg.EndTxn)
		if err := errors.Join(answer(n.request('a', kmsg.Produce), time.Minute), answer(n.request('b', kmsg.EndTxn), time.Minute)); err != nil {
			t.Fatalf("other requests: %v", err)
		}
		held := n.request('a', kmsg.EndTxn)
		if node := <-trap.sprung; node != 2 || !n.coordinates(2, []string{"a"}) || n.coordinates(0, []string{"a", "c"}) {
			t.Errorf("it was for node %d, and the coordinators are %v", node, n.txnNodes)
		}
		trap.release(f)
		if err := answer(held, time.Minute); (err == nil) != (f == deliver) || errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("fate %d: %v", f, err)
		}
		if f == loseAnswer {
			<-trap.lost
		}
	}
}

func TestFaultsReachOnlyTheirMembersConnections(t *testing.T) {
	n := newProxied(t)
	request := func(member byte) net.Conn { return n.request(member, kmsg.Fetch) }

	n.set(blackHoled, "a")
	a, b := request('a'), request('b')
	if err := answer(b, time.Minute); err != nil {
		t.Fatalf("a bystander: %v", err)
	}
	if err := answer(a, 20*time.Millisecond); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("in a black hole: %v", err)
	}
	n.set(connected, "a")
	if err := answer(a, time.Minute); err != nil {
		t.Fatalf("after a black hole: %v", err)
	}
	n.set(severed, "a")
	for _, conn := range []net.Conn{a, request('a')} {
		if err := answer(conn, time.Minute); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("when cut: %v", err)
		}
	}
}

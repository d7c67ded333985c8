package faults

import (
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"time"
)

func TestFaultsReachOnlyTheirMembersConnections(t *testing.T) {
	echo, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = echo.Close() }()
	go func() {
		for conn, err := echo.Accept(); err == nil; conn, err = echo.Accept() {
			go func() { _, _ = io.Copy(conn, conn); _ = conn.Close() }()
		}
	}()
	n := newNetwork()
	defer n.close()
	address, err := n.advertise(0, echo.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	const requestSize = 15
	request := func(member byte) net.Conn {
		conn, err := net.Dial("tcp", address)
		if err == nil {
			t.Cleanup(func() { _ = conn.Close() })
			_, err = conn.Write(append(make([]byte, requestSize-2), 1, member))
		}
		if err != nil {
			t.Fatal(err)
		}
		return conn
	}
	answer := func(conn net.Conn, within time.Duration) error {
		_ = conn.SetReadDeadline(time.Now().Add(within))
		_, err := io.ReadFull(conn, make([]byte, requestSize))
		return err
	}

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

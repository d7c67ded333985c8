package faults

import (
	"bufio"
	"encoding/binary"
	"io"
	"net"
	"sync"
)

// link is the state of a member's way to the brokers.
type link int

const (
	connected  link = iota
	severed         // connections are closed at once
	blackHoled      // nothing passes, not even a close, until it arrives late
)

// network is the proxies in front of the brokers. It tells members apart by the
// client ID in a connection's first request.
type network struct {
	mu        sync.Mutex // guards the fields below
	changed   *sync.Cond
	links     map[string]link
	conns     map[net.Conn]string
	listeners []net.Listener
}

func newNetwork() *network {
	n := &network{links: map[string]link{}, conns: map[net.Conn]string{}}
	n.changed = sync.NewCond(&n.mu)
	return n
}

// advertise starts a proxy for a broker, and returns its address.
func (n *network) advertise(_ int, broker string) (string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.listeners = append(n.listeners, listener)
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go n.serve(conn, broker)
		}
	}()
	return listener.Addr().String(), nil
}

func (n *network) serve(client net.Conn, broker string) {
	defer func() { _ = client.Close() }()
	requests := bufio.NewReader(client)
	member, err := clientID(requests)
	if err != nil {
		return
	}
	n.mu.Lock()
	n.conns[client] = member
	n.mu.Unlock()
	defer func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		delete(n.conns, client)
	}()
	if !n.passes(member) {
		return
	}
	server, err := net.Dial("tcp", broker)
	if err != nil {
		return
	}
	go n.pump(member, server, requests)
	n.pump(member, client, server)
}

// clientID peeks past a request's size, key, version and correlation ID.
func clientID(requests *bufio.Reader) (string, error) {
	const at = 14
	header, err := requests.Peek(at)
	if err != nil {
		return "", err
	}
	if header, err = requests.Peek(at + max(0, int(int16(binary.BigEndian.Uint16(header[at-2:]))))); err != nil {
		return "", err
	}
	return string(header[at:]), nil
}

func (n *network) pump(member string, to net.Conn, from io.Reader) {
	defer func() { _ = to.Close() }()
	buffer := make([]byte, 32<<10)
	for {
		size, err := from.Read(buffer)
		if !n.passes(member) || err != nil {
			return
		}
		if _, err := to.Write(buffer[:size]); err != nil {
			return
		}
	}
}

// passes waits out a black hole, and reports whether the member is connected.
func (n *network) passes(member string) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	for n.links[member] == blackHoled {
		n.changed.Wait()
	}
	return n.links[member] == connected
}

func (n *network) set(state link, members ...string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, member := range members {
		n.links[member] = state
	}
	for conn, member := range n.conns {
		if n.links[member] == severed {
			_ = conn.Close()
		}
	}
	n.changed.Broadcast()
}

func (n *network) close() {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, listener := range n.listeners {
		_ = listener.Close()
	}
	for conn := range n.conns {
		_ = conn.Close()
	}
	clear(n.links)
	n.changed.Broadcast()
}

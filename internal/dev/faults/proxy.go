package faults

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kmsg"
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
	traps     map[string]*trap
	txnNodes  map[string]int // where each member last sent an EndTxn
	listeners []net.Listener
}

func newNetwork() *network {
	n := &network{links: map[string]link{}, conns: map[net.Conn]string{}, traps: map[string]*trap{}, txnNodes: map[string]int{}}
	n.changed = sync.NewCond(&n.mu)
	return n
}

// advertise starts a proxy for a broker, and returns its address.
func (n *network) advertise(node int, broker string) (string, error) {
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
			go n.serve(conn, node, broker)
		}
	}()
	return listener.Addr().String(), nil
}

func (n *network) serve(client net.Conn, node int, broker string) {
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
	c := &connection{network: n, member: member, node: node}
	go c.passRequests(server, requests)
	c.passAnswers(client, server)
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

// connection is one of a member's, to one node.
type connection struct {
	*network
	member string
	node   int
	losing atomic.Pointer[trap] // the next answer is not to arrive
}

func (c *connection) passRequests(to net.Conn, from *bufio.Reader) {
	defer func() { _ = to.Close() }()
	for {
		request, err := readRequest(from)
		if !c.passes(c.member) || err != nil {
			return
		}
		key := kmsg.Key(binary.BigEndian.Uint16(request[4:]))
		if key == kmsg.EndTxn {
			c.mu.Lock()
			c.txnNodes[c.member] = c.node
			c.mu.Unlock()
		}
		if t := c.take(c.member, key); t != nil {
			t.sprung <- c.node
			switch <-t.fate {
			case discard:
				return
			case loseAnswer:
				c.losing.Store(t)
			case deliver:
			}
		}
		if _, err := to.Write(request); err != nil {
			return
		}
	}
}

// readRequest returns a request with the size before it.
func readRequest(from *bufio.Reader) ([]byte, error) {
	const least, most = 2, 100 << 20 // a key; Kafka's own limit
	header, err := from.Peek(4)
	if err != nil {
		return nil, err
	}
	size := binary.BigEndian.Uint32(header)
	if size < least || size > most {
		return nil, fmt.Errorf("a request of %d bytes", size)
	}
	request := make([]byte, 4+size)
	_, err = io.ReadFull(from, request)
	return request, err
}

func (c *connection) passAnswers(to net.Conn, from io.Reader) {
	buffer := make([]byte, 32<<10)
	for {
		size, err := from.Read(buffer)
		if t := c.losing.Load(); t != nil {
			close(t.lost)
			return
		}
		if !c.passes(c.member) || err != nil {
			return
		}
		if _, err := to.Write(buffer[:size]); err != nil {
			return
		}
	}
}

// coordinates reports whether the node ended the last transaction of one of the members.
func (n *network) coordinates(node int, members []string) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.ContainsFunc(members, func(member string) bool {
		last, ok := n.txnNodes[member]
		return ok && last == node
	})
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

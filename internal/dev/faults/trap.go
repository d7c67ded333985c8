package faults

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// trap holds a member's next request of one kind in the proxy, so that a fault
// can strike at that point of a transaction.
type trap struct {
	key    kmsg.Key
	sprung chan int      // gets the node that the request is for
	fate   chan fate     // what the proxy then does
	lost   chan struct{} // closed once an answer has been thrown away
}

// fate is what becomes of a request.
type fate int

const (
	deliver    fate = iota
	discard         // the broker never sees it
	loseAnswer      // the broker acts on it, and the connection closes in place of the answer
)

// catch waits for the member's next such request, and returns the node that it
// is for. The caller must release the trap.
func (n *network) catch(ctx context.Context, member string, key kmsg.Key) (*trap, int, error) {
	t := n.arm(member, key)
	select {
	case node := <-t.sprung:
		return t, node, nil
	case <-ctx.Done():
		n.take(member, key)
		t.release(deliver) // in case it has just sprung
		return nil, 0, context.Cause(ctx)
	}
}

func (n *network) arm(member string, key kmsg.Key) *trap {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.traps[member] = &trap{key: key, sprung: make(chan int, 1), fate: make(chan fate, 1), lost: make(chan struct{})}
	return n.traps[member]
}

// take removes and returns the trap that is set for such a request, if any.
func (n *network) take(member string, key kmsg.Key) *trap {
	n.mu.Lock()
	defer n.mu.Unlock()
	t := n.traps[member]
	if t == nil || t.key != key {
		return nil
	}
	delete(n.traps, member)
	return t
}

func (t *trap) release(f fate) { t.fate <- f }

//go:build unix

package faults

import (
	"context"
	"fmt"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// interrupt strikes a member at a chosen request of a transaction.
func (g *group) interrupt(ctx context.Context, s step, f *Fault) error {
	victim := g.live[s.victim%len(g.live)]
	f.Victims = []string{victim.name}
	key := kmsg.EndTxn
	if (s.kind == KillInTransaction || s.kind == FreezeInTransaction) && s.victim/len(g.live)%2 == 0 {
		key = kmsg.TxnOffsetCommit
	}
	t, _, err := g.catch(ctx, victim, key)
	if err != nil {
		return err
	}
	f.Start = time.Now() // the wait for a transaction excuses nothing
	switch s.kind {
	case KillInTransaction:
		g.drop(victim)
		victim.kill()
		t.release(discard)
		f.Healed = time.Now()
		return g.add()
	case FreezeInTransaction:
		// The request arrives as the member wakes, when its partitions have a new
		// owner. The longest freezes outlast the transaction's timeout too.
		victim.signal(syscall.SIGSTOP)
		defer victim.signal(syscall.SIGCONT)
		defer t.release(deliver)
		return sleep(ctx, between(session+time.Second, 4*session, s.jitter))
	}
	t.release(loseAnswer)
	select {
	case <-t.lost:
	case <-time.After(patience):
		return fmt.Errorf("the broker did not answer the EndTxn of %s", victim.name)
	}
	if s.kind == LostEndTxn {
		return nil
	}
	// The member cannot learn the outcome before its partitions have moved.
	g.network.set(severed, victim.name)
	defer g.network.set(connected, victim.name)
	return sleep(ctx, between(session+time.Second, 2*session, s.jitter))
}

func (g *group) catch(ctx context.Context, p *process, key kmsg.Key) (*trap, int, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, patience, fmt.Errorf("%s sent no %s for %v", p.name, key.Name(), patience))
	defer cancel()
	return g.network.catch(ctx, p.name, key)
}

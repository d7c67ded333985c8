package consumer_test

import (
	"context"
	"errors"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/internal/dev/testkafka"
	"github.com/keyweir/keyweir/rebalance"
)

// linkFault is a way for the brokers to be gone.
type linkFault string

const (
	linkRefuses linkFault = "refusing" // connections break, and new ones fail
	linkSilent  linkFault = "silent"   // whatever is sent vanishes
)

// uplink is one member's network.
type uplink struct {
	mu    sync.Mutex // guards the fields below
	down  linkFault
	conns []net.Conn
}

func uplinkFor(cfg *consumer.Config) *uplink {
	u := new(uplink)
	cfg.Cluster.Options = append(cfg.Cluster.Options, kgo.Dialer(u.dial))
	return u
}

func (u *uplink) dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.down == linkRefuses {
		return nil, &net.OpError{Op: "dial", Net: network, Err: errors.Join(errors.New("the network is down"), conn.Close())}
	}
	u.conns = append(u.conns, conn)
	return uplinkConn{conn, u}, nil
}

// set starts an outage, or with "" ends one.
func (u *uplink) set(down linkFault) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.down = down; down != linkSilent {
		for _, conn := range u.conns {
			_ = conn.Close()
		}
		u.conns = nil
	}
}

type uplinkConn struct {
	net.Conn
	u *uplink
}

func (c uplinkConn) Write(p []byte) (int, error) {
	c.u.mu.Lock()
	lost := c.u.down == linkSilent
	c.u.mu.Unlock()
	if lost {
		return len(p), nil
	}
	return c.Conn.Write(p)
}

// overLinkFaults runs a test over each kind of outage in each kind of group.
func overLinkFaults(t *testing.T, test func(*testing.T, *world, linkFault)) {
	eachAtOnce(t, []linkFault{linkRefuses, linkSilent}, func(t *testing.T, down linkFault) {
		eachAtOnce(t, groupModes, func(t *testing.T, m mode) { test(t, newWorld(t, m, testkafka.New(t)), down) })
	})
}

// stopsBeforeItsPeerStarts checks a member that cut parts from its coordinator
// while a call is running.
func stopsBeforeItsPeerStarts(t *testing.T, w *world, cfg consumer.Config, cut func()) *member {
	topic, j := w.Topic(1), w.journal()
	w.sendAroundHeld(topic, 1)
	var lost <-chan rebalance.Event
	cfg.Rebalance.OnLost, lost = hookEvents()
	causes := make(chan error, 1)
	a := w.start(cfg, j.handle(topic, func(ctx context.Context, m message) error {
		if m.Key != "held" {
			return nil
		}
		<-ctx.Done()
		select {
		case causes <- context.Cause(ctx):
		default:
		}
		return ctx.Err()
	}))
	w.awaitHorizon(topic, 0, aroundHeld)
	cut()
	var overlapped atomic.Bool
	w.start(w.configWithQuickSession(), raw(topic, func(_ context.Context, m message) error {
		overlapped.CompareAndSwap(false, len(causes) == 0)
		j.note(m)
		return nil
	}))
	j.exactlyOnce(aroundHeld)
	if overlapped.Load() {
		t.Fatal("the peer started a key whose call had not been cancelled")
	}
	if cause := <-causes; !errors.Is(cause, rebalance.ErrLost) {
		t.Errorf("the call was cancelled with %v", cause)
	}
	if e := await(t, "OnLost", lost); len(e.Partitions) != 1 || e.Cancelled != 1 || e.Offsets[e.Partitions[0]] != 1 {
		t.Errorf("OnLost got %+v", e)
	}
	return a
}

// TestShortSessions is not parallel. Beside the tests that fill the processors with
// thousands of goroutines, a heartbeat can wait for longer than such a session lasts.
func TestShortSessions(t *testing.T) {
	tests := map[string]func(*testing.T){
		"a cut-off member stops its calls before its peer starts": cutOffMemberStopsFirst,
		"refused heartbeats do not count as contact":              refusedHeartbeatsAreNoContact,
		"an outage longer than the session is ridden out":         longOutageIsRiddenOut,
		"a call of three sessions causes no rebalance":            longCallCausesNoRebalance,
		"a stop that loses its partitions says so":                stopThatLosesItsPartitionsSaysSo,
	}
	eachAtOnce(t, slices.Collect(maps.Keys(tests)), func(t *testing.T, name string) { tests[name](t) })
}

func cutOffMemberStopsFirst(t *testing.T) {
	overLinkFaults(t, func(t *testing.T, w *world, down linkFault) {
		cfg := w.configWithQuickSession()
		link := uplinkFor(&cfg)
		a := stopsBeforeItsPeerStarts(t, w, cfg, func() { link.set(down) })
		if state := a.Status().State; state != consumer.StateDisconnected {
			t.Errorf("the member is %s", state)
		}
		link.set("")
	})
}

// A broker that is itself cut off from the cluster still answers, with an error.
func refusedHeartbeatsAreNoContact(t *testing.T) {
	eachAtOnce(t, groupModes, func(t *testing.T, m mode) {
		w := newWorld(t, m, testkafka.Fake(t))
		var fault *kfake.FaultHandle
		stopsBeforeItsPeerStarts(t, w, w.configWithQuickSession(), func() {
			id := w.groupMemberIDs()[0]
			fault = w.Fake.Fault(kfake.Fault{
				Keys: []kmsg.Key{kmsg.Heartbeat, kmsg.ConsumerGroupHeartbeat, kmsg.JoinGroup, kmsg.LeaveGroup}, Err: kerr.NotCoordinator, Count: -1,
				When: func(req kmsg.Request) bool {
					switch req := req.(type) {
					case *kmsg.HeartbeatRequest:
						return req.MemberID == id
					case *kmsg.ConsumerGroupHeartbeatRequest:
						return req.MemberID == id
					case *kmsg.JoinGroupRequest:
						return req.MemberID == id
					case *kmsg.LeaveGroupRequest:
						return req.Members[0].MemberID == id
					}
					return false
				},
			})
		})
		fault.Remove()
	})
}

func longOutageIsRiddenOut(t *testing.T) {
	overLinkFaults(t, func(t *testing.T, w *world, down linkFault) {
		topic, j := w.Topic(1), w.journal()
		w.sendAroundHeld(topic, 1)
		cfg := w.configWithQuickSession()
		link := uplinkFor(&cfg)
		var back atomic.Bool
		m := w.start(cfg, j.handle(topic, func(ctx context.Context, m message) error {
			if back.Load() {
				return nil
			}
			return refuseHeld(ctx, m)
		}))
		w.awaitHorizon(topic, 0, aroundHeld)
		link.set(down)
		testkafka.Eventually(t, "the group to evict the member", func() bool { return len(w.groupMemberIDs()) == 0 })
		m.owns(0)
		w.Log.Wait("partitions lost")
		w.send(topic, 0, "a", "held")
		back.Store(true)
		link.set("")
		w.awaitCommit(topic, 0, aroundHeld+2)
		j.exactlyOnce(aroundHeld + 2)
	})
}

func longCallCausesNoRebalance(t *testing.T) {
	eachAtOnce(t, groupModes, func(t *testing.T, mode mode) {
		w := newWorld(t, mode, testkafka.New(t))
		topic, j := w.Topic(1), w.journal()
		cfg := w.configWithQuickSession()
		var calls atomic.Int32
		m := w.start(cfg, j.handle(topic, func(ctx context.Context, _ message) error {
			calls.Add(1)
			ctx, cancel := context.WithTimeout(ctx, 3*quickSession)
			defer cancel()
			if <-ctx.Done(); !errors.Is(ctx.Err(), context.DeadlineExceeded) {
				t.Errorf("the call was cancelled: %v", context.Cause(ctx))
			}
			return nil
		}))
		m.owns(1)
		before := m.Status().Rebalances
		w.send(topic, 0, "long")
		w.awaitCommit(topic, 0, 1)
		if n := m.Status().Rebalances - before; calls.Load() != 1 || n != 0 {
			t.Errorf("got %d calls and %d rebalances", calls.Load(), n)
		}
	})
}

func TestEvictedMemberResumesItsPartition(t *testing.T) {
	overFakesAtOnce(t, groupModes, func(t *testing.T, w *world) {
		topic, j := w.Topic(1), w.journal()
		w.sendAroundHeld(topic, 1)
		cfg := w.config()
		var evicted atomic.Bool
		cfg.Rebalance.OnLost = func(context.Context, rebalance.Event) error {
			evicted.Store(true)
			return nil
		}
		w.start(cfg, j.handle(topic, func(ctx context.Context, m message) error {
			if evicted.Load() {
				return nil
			}
			return refuseHeld(ctx, m)
		}))
		w.awaitHorizon(topic, 0, aroundHeld)
		var req kmsg.Request
		if id := w.groupMemberIDs()[0]; w.mode == kip848 {
			req = &kmsg.ConsumerGroupHeartbeatRequest{Group: w.group, MemberID: id, MemberEpoch: -1, RebalanceTimeoutMillis: -1}
		} else {
			req = &kmsg.LeaveGroupRequest{Group: w.group, Members: []kmsg.LeaveGroupRequestMember{{MemberID: id}}}
		}
		if _, err := w.Client.Request(testkafka.Context(t), req); err != nil {
			t.Fatal(err)
		}
		w.awaitCommit(topic, 0, aroundHeld)
		j.exactlyOnce(aroundHeld)
	})
}

func TestMovedCoordinatorRepeatsNothing(t *testing.T) {
	overFakesAtOnce(t, groupModes, func(t *testing.T, w *world) {
		topic, j := w.Topic(2), w.journal()
		a := w.start(w.config(), j.handle(topic, refuseHeld))
		for round := 1; round <= 3; round++ {
			w.sendAroundHeld(topic, 2)
			j.await(round * 2 * besideHeld)
			for old := w.Fake.CoordinatorFor(w.group); w.Fake.CoordinatorFor(w.group) == old; {
				w.Fake.RehashCoordinators()
			}
		}
		a.stop()
		b := w.start(w.config(), j.handle(topic, nil))
		w.awaitCommit(topic, 0, 3*aroundHeld)
		w.awaitCommit(topic, 1, 3*aroundHeld)
		j.exactlyOnce(6 * aroundHeld)
		if n := a.Status().DataLosses + b.Status().DataLosses; n != 0 {
			t.Errorf("%d data losses were reported", n)
		}
	})
}

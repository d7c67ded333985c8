package rebalance_test

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/keyweir/keyweir/internal/dev/testkafka"
	"github.com/keyweir/keyweir/rebalance"
)

// group is a consumer group on a topic of one partition.
type group struct {
	*testkafka.Cluster
	t           *testing.T
	name, topic string
	opts        rebalance.Options
}

func newGroup(t *testing.T, kafka *testkafka.Cluster, protocol rebalance.Protocol) *group {
	g := &group{Cluster: kafka, t: t, name: testkafka.Name("group"), topic: kafka.Topic(1)}
	g.opts = rebalance.Options{
		Cluster: kafka.Cluster, Group: g.name, Topics: []string{g.topic},
		Config: rebalance.Config{Protocol: protocol, CommitInterval: 50 * time.Millisecond},
	}
	return g
}

func overProtocols(t *testing.T, test func(*testing.T, *group)) {
	t.Parallel()
	for name, protocol := range map[string]rebalance.Protocol{"classic": rebalance.Classic, "KIP-848": rebalance.KIP848} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, newGroup(t, testkafka.Fake(t), protocol))
		})
	}
}

func (g *group) send(values ...string) {
	for _, value := range values {
		g.Produce(&kgo.Record{Topic: g.topic, Value: []byte(value)})
	}
}

func (g *group) awaitCommit(offset int64) {
	g.t.Helper()
	testkafka.Eventually(g.t, "the commit", func() bool {
		commits, _ := g.Admin.FetchOffsets(testkafka.Context(g.t), g.name)
		commit, ok := commits.Lookup(g.topic, 0)
		return ok && commit.At == offset
	})
}

// watchCommits returns a function that lists the commits requested from now on.
func (g *group) watchCommits() func() []kmsg.OffsetCommitRequestTopicPartition {
	var mu sync.Mutex
	var seen []kmsg.OffsetCommitRequestTopicPartition
	g.Fake.ControlKey(kmsg.OffsetCommit.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		mu.Lock()
		defer mu.Unlock()
		seen = append(seen, req.(*kmsg.OffsetCommitRequest).Topics[0].Partitions...)
		return nil, nil, false
	})
	return func() []kmsg.OffsetCommitRequestTopicPartition {
		mu.Lock()
		defer mu.Unlock()
		return slices.Clone(seen)
	}
}

// running is a member that records what it is given.
type running struct {
	*rebalance.Member
	t      *testing.T
	cancel context.CancelFunc
	ended  chan struct{}
	err    error // set before ended is closed

	mu        sync.Mutex // guards the fields below
	values    []string
	inherited *rebalance.Checkpoint
}

type recordingWork struct {
	*loops
	r *running
}

func (w recordingWork) Claim(p rebalance.Partition, from int64, done *rebalance.Checkpoint) (rebalance.Claim, int64) {
	w.r.mu.Lock()
	defer w.r.mu.Unlock()
	w.r.inherited = done
	return w.loops.Claim(p, from, done)
}

func (g *group) start() *running {
	member, err := rebalance.NewMember(g.opts)
	if err != nil {
		g.t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	r := &running{Member: member, t: g.t, cancel: cancel, ended: make(chan struct{})}
	go func() {
		defer close(r.ended)
		r.err = member.Run(ctx, recordingWork{r: r, loops: &loops{member, func(_ context.Context, record *kgo.Record) error {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.values = append(r.values, string(record.Value))
			return nil
		}}})
	}()
	g.t.Cleanup(func() { cancel(); <-r.ended })
	return r
}

// await fails the test at once if Run returns.
func (r *running) await(what string, holds func() bool) {
	r.t.Helper()
	testkafka.Eventually(r.t, what, func() bool {
		select {
		case <-r.ended:
			r.t.Fatalf("Run returned %v before %s", r.err, what)
		default:
		}
		return holds()
	})
}

func (r *running) awaitPartition() {
	r.t.Helper()
	r.await("the assignment", func() bool { return len(r.Status().Ends) > 0 })
}

// wantValues waits for the last of the values, and checks that no others came.
func (r *running) wantValues(want ...string) {
	r.t.Helper()
	var got []string
	r.await("the last record", func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		got = slices.Clone(r.values)
		return slices.Contains(got, want[len(want)-1])
	})
	if !slices.Equal(got, want) {
		r.t.Errorf("handled %q, want %q", got, want)
	}
}

func (r *running) result() error {
	r.t.Helper()
	select {
	case <-r.ended:
	case <-time.After(testkafka.Patience):
		r.t.Fatal("Run did not return")
	}
	return r.err
}

func (r *running) stop() {
	r.t.Helper()
	r.cancel()
	if err := r.result(); err != nil {
		r.t.Errorf("Run returned %v", err)
	}
}

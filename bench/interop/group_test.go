package interop

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir/internal/client"
	"github.com/keyweir/keyweir/internal/dev/testkafka"
)

const (
	groupPartitions = 6
	keysInPartition = 5
)

type position struct {
	partition int32
	offset    int64
}

// A group is a topic, its consumers of any make, and what they have handled.
type group struct {
	*testkafka.Cluster
	t           *testing.T
	name, topic string
	members     []*member
	stopTraffic func()

	mu      sync.Mutex // guards the maps
	handled map[position]int
	work    map[string]int // records by member
}

type member struct {
	name string
	stop func()
}

func newGroup(t *testing.T, c *testkafka.Cluster) *group {
	t.Helper()
	return &group{Cluster: c, t: t, name: testkafka.Name("group"), topic: c.Topic(groupPartitions),
		stopTraffic: func() {}, handled: map[position]int{}, work: map[string]int{}}
}

// liveGroup returns a consumer group under traffic. It has offsets, as one in
// service does, so Java and sarama need no setting to start at the first record.
func liveGroup(t *testing.T, c *testkafka.Cluster) *group {
	t.Helper()
	g := newGroup(t, c)
	var offsets kadm.Offsets
	for p := range int32(groupPartitions) {
		offsets.AddOffset(g.topic, p, 0, -1)
	}
	if err := c.Admin.CommitAllOffsets(testkafka.Context(t), g.name, offsets); err != nil {
		t.Fatal(err)
	}
	g.startTraffic()
	return g
}

// round returns one record for each key. Keys are named "0" to "4" in every
// partition, so key "0" has offset 0.
func (g *group) round() (records []*kgo.Record) {
	for p := range int32(groupPartitions) {
		for key := range keysInPartition {
			records = append(records, &kgo.Record{Topic: g.topic, Partition: p, Key: fmt.Append(nil, key), Value: []byte("v")})
		}
	}
	return records
}

func (g *group) startTraffic() {
	ctx, cancel := context.WithCancel(context.Background())
	var writer sync.WaitGroup
	writer.Go(func() {
		client.Every(ctx, 50*time.Millisecond, func() {
			if err := g.Client.ProduceSync(context.Background(), g.round()...).FirstErr(); err != nil {
				g.t.Error(err)
			}
		})
	})
	g.stopTraffic = func() { cancel(); writer.Wait() }
	g.t.Cleanup(g.stopTraffic)
}

func (g *group) note(member string, at position) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.handled[at]++
	g.work[member]++
}

func (g *group) workOf(m *member) int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.work[m.name]
}

// tally returns how many different records were handled, and how many calls were repeats.
func (g *group) tally() (distinct, repeats int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, times := range g.handled {
		repeats += times - 1
	}
	return len(g.handled), repeats
}

// admit waits until a member that has just started is at work.
func (g *group) admit(name string, stop func()) *member {
	g.t.Helper()
	m := &member{name, stop}
	g.members = append(g.members, m)
	testkafka.Eventually(g.t, name+" to handle a record", func() bool { return g.workOf(m) > 0 })
	return m
}

// awaitWork waits until every member has handled another record.
func (g *group) awaitWork() {
	g.t.Helper()
	for _, m := range g.members {
		before := g.workOf(m)
		testkafka.Eventually(g.t, m.name+" to handle records", func() bool { return g.workOf(m) > before })
	}
}

func (g *group) leave(m *member) {
	g.t.Helper()
	m.stop()
	g.members = slices.DeleteFunc(g.members, func(other *member) bool { return other == m })
}

// roll replaces each member in turn: its successor joins, all work side by side, and it leaves.
func (g *group) roll(join func() *member) {
	g.t.Helper()
	for _, old := range slices.Clone(g.members) {
		join()
		g.awaitWork()
		g.leave(old)
	}
}

// wantStrategy waits until a classic group has agreed on a strategy.
func (g *group) wantStrategy(want string) {
	g.t.Helper()
	testkafka.Eventually(g.t, "the group to use "+want, func() bool {
		groups, err := g.Admin.DescribeGroups(g.t.Context(), g.name)
		return err == nil && groups[g.name].State == "Stable" && groups[g.name].Protocol == want
	})
}

// wantKIP848 checks that the broker, and not a member, assigns the partitions.
func (g *group) wantKIP848() {
	g.t.Helper()
	testkafka.Eventually(g.t, "a stable KIP-848 group", func() bool {
		groups, err := g.Admin.DescribeConsumerGroups(g.t.Context(), g.name)
		return err == nil && groups[g.name].State == "Stable" && len(groups[g.name].Members) == len(g.members)
	})
}

// wantNoLoss ends the traffic and waits until every record has been handled.
func (g *group) wantNoLoss() {
	g.t.Helper()
	g.stopTraffic()
	sent := g.Count(g.topic)
	defer func() {
		distinct, repeats := g.tally()
		g.t.Logf("%d records sent, %d handled, %d repeats", sent, distinct, repeats)
	}()
	testkafka.Eventually(g.t, "every record to be handled", func() bool { distinct, _ := g.tally(); return distinct == sent })
}

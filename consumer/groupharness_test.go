package consumer_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/internal/checkpoint"
	"github.com/keyweir/keyweir/internal/client"
	"github.com/keyweir/keyweir/internal/dev/testkafka"
	"github.com/keyweir/keyweir/rebalance"
)

// overAtOnce is over for tests that mostly wait for timers: their modes share
// one of the test runner's slots.
func overAtOnce(t *testing.T, modes []mode, test func(t *testing.T, w *world)) {
	t.Parallel()
	eachAtOnce(t, modes, func(t *testing.T, m mode) { test(t, newWorld(t, m, testkafka.New(t))) })
}

// overFakesAtOnce is overAtOnce for tests that inject faults.
func overFakesAtOnce(t *testing.T, modes []mode, test func(t *testing.T, w *world)) {
	t.Parallel()
	eachAtOnce(t, modes, func(t *testing.T, m mode) { test(t, newWorld(t, m, testkafka.Fake(t))) })
}

func eachAtOnce[T any](t *testing.T, cases []T, test func(*testing.T, T)) {
	var running sync.WaitGroup
	for _, c := range cases {
		running.Go(func() { t.Run(fmt.Sprint(c), func(t *testing.T) { test(t, c) }) })
	}
	running.Wait()
}

// What sendAroundHeld writes to each partition: all its records, and those that
// refuseHeld lets through.
const aroundHeld, besideHeld = 6, 4

// sendAroundHeld writes records that refuseHeld finishes out of order, leaving
// offsets 1 and 3 unfinished.
func (w *world) sendAroundHeld(topic string, partitions int) {
	w.t.Helper()
	for p := range partitions {
		w.send(topic, p, "a", "held", "b", "held", "a", "c")
	}
}

// refuseHeld makes keys that start with "held" wait longer than any test.
func refuseHeld(_ context.Context, m message) error {
	if strings.HasPrefix(m.Key, "held") {
		return consumer.RetryAfter(time.Hour, errors.New("not on this member"))
	}
	return nil
}

// quickSession is short enough to wait out, and long enough for a busy machine.
const quickSession = 1500 * time.Millisecond

func (w *world) configWithQuickSession() consumer.Config {
	w.t.Helper()
	cfg := w.config()
	if w.mode != kip848 {
		cfg.Rebalance.SessionTimeout = quickSession
		return cfg
	}
	session := strconv.FormatInt(quickSession.Milliseconds(), 10)
	req := kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: w.group,
		Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{
			{Name: "consumer.session.timeout.ms", Value: &session},
			{Name: "consumer.heartbeat.interval.ms", Value: new("100")},
		},
	}}}
	if resp, err := req.RequestWith(testkafka.Context(w.t), w.Client); err != nil || resp.Resources[0].ErrorCode != 0 {
		w.t.Fatalf("setting the group's session timeout: %+v, %v", resp, err)
	}
	testkafka.Eventually(w.t, "every broker to know the session timeout", func() bool {
		for _, broker := range w.Client.DiscoveredBrokers() {
			settings, _ := client.Settings(w.t.Context(), broker, kmsg.ConfigResourceTypeGroupConfig, w.group)
			if settings["consumer.session.timeout.ms"].Value != session {
				return false
			}
		}
		return true
	})
	return cfg
}

// groupMemberIDs returns the members that the coordinator knows.
func (w *world) groupMemberIDs() (ids []string) {
	if w.mode == kip848 {
		groups, _ := w.Admin.DescribeConsumerGroups(w.t.Context(), w.group) // a group that is not there yet has none
		for _, m := range groups[w.group].Members {
			ids = append(ids, m.MemberID)
		}
		return ids
	}
	groups, _ := w.Admin.DescribeGroups(w.t.Context(), w.group)
	for _, m := range groups[w.group].Members {
		ids = append(ids, m.MemberID)
	}
	return ids
}

// commitAsOperator sets an offset of a group that has no members.
func (w *world) commitAsOperator(topic string, offset int64, metadata string) {
	w.t.Helper()
	offsets := kadm.Offsets{topic: {0: {Topic: topic, At: offset, LeaderEpoch: -1, Metadata: metadata}}}
	testkafka.Eventually(w.t, "the group to take an operator's commit", func() bool {
		return w.Admin.CommitAllOffsets(w.t.Context(), w.group, offsets) == nil
	})
}

// awaitHorizon waits for a commit whose checkpoint reaches horizon.
func (w *world) awaitHorizon(topic string, partition int, horizon int64) {
	w.t.Helper()
	testkafka.Eventually(w.t, fmt.Sprintf("a checkpoint up to %d", horizon), func() bool {
		offset, metadata := w.committed(topic, partition)
		done, _ := checkpoint.Decode(metadata, offset)
		return done != nil && done.Horizon == horizon
	})
}

// awaitNoLag waits until the member knows that it is through with every partition.
func (m *member) awaitNoLag() {
	m.t.Helper()
	testkafka.Eventually(m.t, "a member to show no lag", func() bool {
		for _, topic := range m.Status().Topics {
			for _, p := range topic.Partitions {
				if p.Lag != 0 {
					return false
				}
			}
			if len(topic.Partitions) == 0 {
				return false
			}
		}
		return true
	})
}

// hookEvents returns a hook and the events that it gets.
func hookEvents() (rebalance.Hook, <-chan rebalance.Event) {
	events := make(chan rebalance.Event, 1000)
	return func(_ context.Context, e rebalance.Event) error {
		events <- e
		return nil
	}, events
}

func wantErrorNaming(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got %v, want an error with %q", err, part)
		}
	}
}

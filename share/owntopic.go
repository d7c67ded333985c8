package share

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/keyweir/keyweir/internal/client"
	"github.com/keyweir/keyweir/internal/lifecycle"
)

// access is whether a copy may stand in for its original.
type access uint8

const (
	awaited access = iota // not until the brokers answer, and the group has a start offset in the topic
	granted
	refused // not until an administrator acts
)

const (
	setUpInterval = 30 * time.Second
	// leastRetention is Kafka's default, and outlasts a group that is down for a holiday.
	leastRetention = 7 * 24 * time.Hour
)

var errCompacted = errors.New("it is compacted, so one copy would erase another")

// ownTopic is what a member knows of the group's own topic. Copies go to its partition 0.
type ownTopic struct {
	cl      atomic.Pointer[kgo.Client] // for writing and asking
	lookNow chan struct{}
	known   client.Topic // zero until it can be read; only start-up and followCopies use it

	// Guarded by Member.mu.
	access    access
	nextSetUp time.Time
	end, lag  int64
	lastWrite time.Time
}

// connectOwn replaces the client, which remembers a topic's ID and a refusal for life.
func (m *Member) connectOwn() error {
	cl, err := client.New(m.opts.Cluster, nil,
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerLinger(0),
		kgo.ProducerBatchMaxBytes(64<<20), // the broker decides: franz-go's own cap is below what a source may hold
		kgo.RecordDeliveryTimeout(10*time.Second),
		kgo.AllowIdempotentProduceCancellation(),
	)
	if err != nil {
		return err
	}
	if old := m.own.cl.Swap(cl); old != nil {
		old.Close()
	}
	return nil
}

// setUpOwn creates and checks the topic. If it cannot, it logs what to do.
func (m *Member) setUpOwn(ctx context.Context) {
	err := m.checkOwn(ctx)
	next, wait := awaited, time.Duration(math.MaxInt64)
	switch {
	case err == nil:
		if m.startsAtEarliest || m.placeInOwn(ctx) {
			next = granted
		}
	case ctx.Err() != nil:
		return
	case !errors.Is(err, errCompacted) && (kerr.IsRetriable(err) || !errors.As(err, new(*kerr.Error))):
		wait = time.Second
		m.copyLog.Do(func() { m.log.Error("cannot set up the group's own topic; trying again", "error", err) })
	default:
		next, wait = refused, setUpInterval
		m.setUpLog.Do(func() {
			m.log.Error("without the group's own topic, each stop costs a held record one of its deliveries, and a waiting record "+
				"holds up its partition", "error", err)
		})
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.own.access, m.own.nextSetUp = next, time.Now().Add(wait)
}

func (m *Member) checkOwn(ctx context.Context) error {
	name, cl := m.opts.GroupTopic, m.own.cl.Load()
	m.own.known = client.Topic{}
	found, _ := client.Look(ctx, cl, name) // whatever is wrong, creating it says so
	if len(found) == 0 {
		err := client.EnsureOwnTopic(ctx, cl, name, m.ownSettings(ctx))
		if err == nil {
			found, err = client.Check(ctx, cl, name)
		}
		if err != nil {
			return err
		}
	}
	if err := client.CheckRead(ctx, cl, found); err != nil {
		return fmt.Errorf("have an administrator run: %s: %w", client.GrantOwnTopic(name), err)
	}
	m.own.known = found[name]
	// A login that may not ask should still be able to use a topic that was made for it.
	settings, _ := client.Settings(ctx, cl, kmsg.ConfigResourceTypeTopic, name)
	if strings.Contains(settings["cleanup.policy"].Value, "compact") {
		return fmt.Errorf("set the cleanup.policy of topic %q to delete: %w", name, errCompacted)
	}
	if lag, err := m.ownPosition(ctx); err == nil && lag < 0 {
		m.startOwnAtZero(ctx)
	}
	if m.mayNotWrite(ctx) {
		return fmt.Errorf("have an administrator run: %s: %w", client.GrantOwnTopic(name), kerr.TopicAuthorizationFailed)
	}
	return nil
}

// mayNotWrite finds a missing permission now, and not in the stop that first needs it.
func (m *Member) mayNotWrite(ctx context.Context) bool {
	req := kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &m.opts.GroupTopic}}, IncludeTopicAuthorizedOperations: true}
	resp, err := req.RequestWith(ctx, m.own.cl.Load())
	if err != nil || len(resp.Topics) == 0 {
		return false
	}
	may := kadm.DecodeACLOperations(resp.Topics[0].AuthorizedOperations) // none, if the broker does not say
	return slices.Contains(may, kadm.OpRead) && !slices.Contains(may, kadm.OpWrite)
}

// ownSettings lets a copy be as large as its original and a header, and live as long.
func (m *Member) ownSettings(ctx context.Context) map[string]string {
	retention, size := leastRetention.Milliseconds(), int64(1<<20)
	for _, topic := range m.opts.Topics {
		settings, _ := client.Settings(ctx, m.own.cl.Load(), kmsg.ConfigResourceTypeTopic, topic) // unknown is taken for unlimited
		kept, _ := strconv.ParseInt(settings["retention.ms"].Value, 10, 64)
		if kept <= 0 || retention < 0 || settings["cleanup.policy"].Value == "compact" {
			retention = -1
		} else {
			retention = max(retention, kept)
		}
		largest, _ := strconv.ParseInt(settings["max.message.bytes"].Value, 10, 32)
		size = max(size, largest)
	}
	return map[string]string{
		"cleanup.policy": "delete", "retention.bytes": "-1", "retention.ms": strconv.FormatInt(retention, 10),
		"max.message.bytes": strconv.FormatInt(min(size+roundBytes, math.MaxInt32), 10),
	}
}

// startOwnAtZero gives the group its start offset in one step. Kafka allows that only
// in a group with no members; in any other, followCopies gets there by reading.
func (m *Member) startOwnAtZero(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	req := kmsg.AlterShareGroupOffsetsRequest{GroupID: m.opts.Group, Topics: []kmsg.AlterShareGroupOffsetsRequestTopic{{
		Topic: m.opts.GroupTopic, Partitions: []kmsg.AlterShareGroupOffsetsRequestTopicPartition{{}},
	}}}
	_, _ = req.RequestWith(ctx, m.own.cl.Load()) // the position is read back
}

// placeInOwn reports whether the brokers have stored the group's start offset in the
// topic. Until then, a group that starts at the latest record would skip copies.
func (m *Member) placeInOwn(ctx context.Context) bool {
	lag, err := m.ownPosition(ctx)
	return err == nil && lag >= 0
}

// ownPosition returns how many copies are unfinished, or -1 if the group has no start offset.
func (m *Member) ownPosition(ctx context.Context) (lag int64, err error) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	req := kmsg.DescribeShareGroupOffsetsRequest{Groups: []kmsg.DescribeShareGroupOffsetsRequestGroup{{
		GroupID: m.opts.Group,
		Topics:  []kmsg.DescribeShareGroupOffsetsRequestGroupTopic{{Topic: m.opts.GroupTopic, Partitions: []int32{0}}},
	}}}
	resp, err := req.RequestWith(ctx, m.own.cl.Load())
	if err != nil {
		return 0, err
	}
	for _, g := range resp.Groups {
		if g.ErrorCode == kerr.GroupIDNotFound.Code {
			return -1, nil
		}
		err = kerr.ErrorForCode(g.ErrorCode)
		for _, t := range g.Topics {
			for _, p := range t.Partitions {
				if err = cmp.Or(err, kerr.ErrorForCode(p.ErrorCode)); err == nil && p.StartOffset < 0 {
					return -1, nil
				} else if err == nil && p.Lag < 0 {
					return 1, nil // not known yet, so there may be some
				}
				return p.Lag, err
			}
		}
	}
	return 0, cmp.Or(err, errors.New("the broker did not describe the partition"))
}

// ownIsGone asks with patience, since one broker may not know a new topic yet.
func (m *Member) ownIsGone(ctx context.Context) bool {
	cl, name := m.own.cl.Load(), m.opts.GroupTopic
	found, err := client.Look(ctx, cl, name)
	if errors.Is(err, kerr.UnknownTopicOrPartition) {
		found, err = client.Check(ctx, cl, name)
	}
	return errors.Is(err, kerr.UnknownTopicOrPartition) || err == nil && found[name].Replaces(m.own.known)
}

// lookAtOwn keeps the member's view of the topic current, and returns ownPosition.
func (m *Member) lookAtOwn(ctx context.Context) (lag int64, err error) {
	name := m.opts.GroupTopic
	gone := m.own.known.Partitions > 0 && m.ownIsGone(ctx)
	m.mu.Lock()
	if gone {
		m.own.access, m.own.nextSetUp, m.own.end = awaited, time.Time{}, 0
	}
	again := time.Now().After(m.own.nextSetUp)
	m.mu.Unlock()
	if gone {
		m.log.Error("the group's own topic was deleted, with any copies in it: making a new one", "topic", name)
		m.dropCopyReader()
	}
	if again {
		if err := m.connectOwn(); err != nil {
			return 0, err
		}
		m.setUpOwn(m.run.Stopping)
	}
	if m.own.known.Partitions == 0 {
		return 0, nil
	}
	if lag, err = m.ownPosition(ctx); err != nil {
		return 0, err
	}
	var ends kadm.ListedOffsets
	if lag > 0 {
		ends, _ = kadm.NewClient(m.own.cl.Load()).ListEndOffsets(ctx, name) // the last known end will do
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	m.own.end = max(m.own.end, ends[name][0].Offset)
	m.own.lag = max(lag, 0)
	if lag >= 0 && m.own.access == awaited {
		m.own.access = granted
	}
	// Kafka stores a start offset only with an acknowledgement, not with a fetch.
	if lag < 0 && m.own.access != refused && len(m.toCopy) == 0 && m.copies != nil && m.copies.lastFetch.Load() != nil {
		m.toCopy = append(m.toCopy, pendingCopy{record: &kgo.Record{}})
		lifecycle.Signal(m.copyNow)
	}
	return lag, nil
}

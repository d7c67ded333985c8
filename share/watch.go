package share

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/time/rate"

	"github.com/keyweir/keyweir/internal/client"
)

const watchInterval = 3 * time.Second

// watch looks for what franz-go keeps quiet about: brokers that are away,
// topics that were deleted or recreated, and a changed delivery limit.
func (m *Member) watch() {
	known := map[string]client.Topic{}
	limitCheck := rate.Sometimes{Interval: time.Minute}
	look := func() {
		ctx, cancel := context.WithTimeout(m.life, 10*time.Second)
		defer cancel()
		found, err := client.Look(ctx, m.source.cl, m.opts.Topics...)
		if err != nil && m.life.Err() == nil {
			m.fetchLog.Do(func() { m.log.Error("cannot consume; trying again", "error", err) })
		}
		for name, now := range found {
			if before, ok := known[name]; ok && now.Replaces(before) {
				m.log.Error("the topic was deleted and created again: reading the new one", "topic", name)
				m.source.cl.PurgeTopicsFromClient(name)
				m.source.cl.AddConsumeTopics(name)
			}
			known[name] = now.Or(known[name])
		}
		limitCheck.Do(func() { m.followLimit(ctx) })
	}
	look()
	m.checkPermissions(known)
	client.Every(m.life, watchInterval, look)
}

// checkPermissions stops a member that starts without Read on its group or its
// topics. A refusal after this is logged and waited out.
func (m *Member) checkPermissions(topics map[string]client.Topic) {
	if err := client.CheckRead(m.run.Stopping, m.source.cl, topics); err != nil {
		m.run.Fail(err)
		return
	}
	ctx, cancel := context.WithTimeout(m.run.Stopping, 10*time.Second)
	defer cancel()
	// A heartbeat from a member that never joined changes nothing, and brokers
	// check the permission before they look for the member.
	req := kmsg.ShareGroupHeartbeatRequest{GroupID: m.opts.Group, MemberID: "keyweir-permission-check", MemberEpoch: 1}
	resp, err := req.RequestWith(ctx, m.source.cl)
	if err == nil {
		err = kerr.ErrorForCode(resp.ErrorCode)
	}
	if errors.Is(err, kerr.GroupAuthorizationFailed) {
		m.run.Fail(fmt.Errorf("group %q is forbidden: grant this login Read on it: %w", m.opts.Group, err))
	}
}

// followLimit keeps the last known limits if the brokers do not say.
func (m *Member) followLimit(ctx context.Context) {
	settings, err := client.Settings(ctx, m.source.cl, kmsg.ConfigResourceTypeGroupConfig, m.opts.Group)
	if err != nil {
		return
	}
	if limits, err := m.readLimits(ctx, m.source.cl, settings); err == nil {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.limits = limits
	}
}

func (rd *reader) fetchFailed(e kgo.FetchError) {
	m := rd.m
	starting := !rd.ofCopies && rd.lastFetch.Load() == nil
	switch err := e.Err; {
	case errors.Is(err, context.Canceled), errors.Is(err, kgo.ErrClientClosed), m.stopping():
	case starting && errors.Is(err, kerr.GroupMaxSizeReached):
		m.run.Fail(fmt.Errorf("group %q is full: run fewer members with more Concurrency, or raise group.share.max.size: %w",
			m.opts.Group, err))
	case isDecodeError(e):
		m.stopAtUnreadable(partition{e.Topic, e.Partition}, rd.perFetch, err)
	default:
		m.fetchLog.Do(func() {
			m.log.Error("cannot fetch; trying again", "topic", e.Topic, "partition", e.Partition, "error", err)
		})
	}
}

// isDecodeError tells by elimination, because franz-go passes on whatever a decompressor
// returns. Its other errors are the broker's, or name no partition, as for incomplete metadata.
func isDecodeError(e kgo.FetchError) bool {
	return e.Topic != "" && e.Partition >= 0 && (errors.Is(e.Err, kerr.CorruptMessage) || !errors.As(e.Err, new(*kerr.Error)))
}

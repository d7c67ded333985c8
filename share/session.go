package share

import (
	"errors"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

// sessions knows which brokers refuse a reader's fetches.
type sessions struct {
	mu       sync.Mutex // guards refusals
	refusals map[int32]refusal
}

type refusal struct {
	at       time.Time
	answered bool // there has been one answer since, which may yet turn out to be another refusal
}

func (s *sessions) refused(broker int32) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.refusals == nil {
		s.refusals = map[int32]refusal{}
	}
	s.refusals[broker] = refusal{at: time.Now()}
}

func (s *sessions) answered(broker int32) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r, ok := s.refusals[broker]; r.answered {
		delete(s.refusals, broker)
	} else if ok {
		s.refusals[broker] = refusal{r.at, true}
	}
}

func (s *sessions) anyRefused() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range s.refusals {
		if time.Since(r.at) < silence { // or the reader no longer asks that broker
			return true
		}
	}
	return false
}

// sessionLog is a reader's logger. franz-go retries a fetch that the broker refuses
// as a whole for ever, and an info line is the only place where it says so.
type sessionLog struct {
	next kgo.Logger
	rd   *reader
}

func (l sessionLog) Level() kgo.LogLevel { return max(l.next.Level(), kgo.LogLevelInfo) }

func (l sessionLog) Log(level kgo.LogLevel, msg string, keyvals ...any) {
	if level <= l.next.Level() {
		l.next.Log(level, msg, keyvals...)
	}
	if msg != "share fetch top-level error" || len(keyvals) < 4 {
		return
	}
	broker, _ := keyvals[1].(int32)
	err, _ := keyvals[3].(error)
	remedy := "trying again"
	switch {
	case errors.Is(err, kerr.ShareSessionNotFound), errors.Is(err, kerr.InvalidShareSessionEpoch):
		return // a new session mends these
	case errors.Is(err, kerr.ShareSessionLimitReached):
		remedy = "raise the brokers' group.share.max.share.sessions, or run fewer members"
	}
	m := l.rd.m
	l.rd.sessions.refused(broker)
	m.fetchLog.Do(func() { m.log.Error("a broker refuses this member's fetches; "+remedy, "broker", broker, "error", err) })
}

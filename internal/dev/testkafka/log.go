package testkafka

import (
	"strings"
	"sync"
	"testing"
)

// Log collects log lines, and prints the last of them if the test fails.
type Log struct {
	t    testing.TB
	mu   sync.Mutex // guards text
	text strings.Builder
}

func newLog(t testing.TB) *Log {
	l := &Log{t: t}
	t.Cleanup(func() {
		if text := l.String(); t.Failed() {
			t.Log("log:\n" + text[max(0, len(text)-8000):])
		}
	})
	return l
}

func (l *Log) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *Log) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

// Wait waits until one line holds all the given parts.
func (l *Log) Wait(parts ...string) {
	l.t.Helper()
	Eventually(l.t, "a log line with "+strings.Join(parts, " and "), func() bool { return l.Count(parts...) > 0 })
}

// Count returns how many lines hold all the given parts.
func (l *Log) Count(parts ...string) (n int) {
lines:
	for line := range strings.Lines(l.String()) {
		for _, part := range parts {
			if !strings.Contains(line, part) {
				continue lines
			}
		}
		n++
	}
	return n
}

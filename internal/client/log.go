package client

import (
	"context"
	"log/slog"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir"
)

// Logger returns the cluster's logger or the default one.
func Logger(c keyweir.Cluster) *slog.Logger {
	if c.Logger != nil {
		return c.Logger
	}
	return slog.Default()
}

// logAdapter passes on franz-go's warnings and errors. Its info lines narrate
// the protocol, so they become debug lines, and its debug lines are left out.
type logAdapter struct{ log *slog.Logger }

func (a logAdapter) Level() kgo.LogLevel {
	if a.log.Enabled(context.Background(), slog.LevelDebug) {
		return kgo.LogLevelInfo
	}
	return kgo.LogLevelWarn
}

func (a logAdapter) Log(level kgo.LogLevel, msg string, keyvals ...any) {
	if level <= kgo.LogLevelWarn {
		a.log.Warn("kafka client: "+msg, keyvals...)
		return
	}
	a.log.Debug("kafka client: "+msg, keyvals...)
}

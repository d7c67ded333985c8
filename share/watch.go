package share

import (
	"context"
	"time"

	"github.com/keyweir/keyweir/internal/client"
)

const watchInterval = 3 * time.Second

// watch looks for what franz-go keeps quiet about: brokers that are away, and
// topics that were deleted or recreated.
func (m *Member) watch() {
	known := map[string]client.Topic{}
	look := func() {
		ctx, cancel := context.WithTimeout(m.life, 10*time.Second)
		defer cancel()
		found, err := client.Look(ctx, m.cl, m.opts.Topics...)
		if err != nil && m.life.Err() == nil {
			m.fetchLog.Do(func() { m.log.Error("cannot consume; trying again", "error", err) })
		}
		for name, now := range found {
			if before, ok := known[name]; ok && before.ID != now.ID {
				m.log.Error("the topic was deleted and created again: reading the new one", "topic", name)
				m.cl.PurgeTopicsFromClient(name)
				m.cl.AddConsumeTopics(name)
			}
			known[name] = now
		}
	}
	look()
	client.Every(m.life, watchInterval, look)
}

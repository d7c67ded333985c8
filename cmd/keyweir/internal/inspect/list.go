package inspect

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Filter selects the dead letters that match all its fields. The zero Filter
// selects every letter. Its JSON is stored in bookmarks.
type Filter struct {
	Topic string `json:"topic,omitempty"` // of origin
	Group string `json:"group,omitempty"`
	// Key is a [KeyDigest], which keeps keys out of bookmarks.
	Key string `json:"key,omitempty"`
	// Message is a part of the error message, in any letter case.
	Message string `json:"message,omitempty"`
	// Since and Until bound the letter's timestamp, in Unix milliseconds.
	// Until itself is excluded.
	Since int64 `json:"since,omitempty"`
	Until int64 `json:"until,omitempty"`
}

// KeyDigest returns what stands for a key in a [Filter].
func KeyDigest(key []byte) string {
	sum := sha256.Sum256(key)
	return base64.RawStdEncoding.EncodeToString(sum[:15])
}

func (f *Filter) matches(l *Letter) bool {
	at := l.Timestamp.UnixMilli()
	return (f.Topic == "" || f.Topic == l.Origin.Topic) &&
		(f.Group == "" || f.Group == l.Group) &&
		(f.Since == 0 || at >= f.Since) &&
		(f.Until == 0 || at < f.Until) &&
		(f.Key == "" || f.Key == KeyDigest(l.Key)) &&
		(f.Message == "" || strings.Contains(strings.ToLower(l.Message), strings.ToLower(f.Message)))
}

// Letters visits the matching letters that a topic holds when the call starts,
// partition by partition. It stops at visit's first error, and returns it.
func (c *Conn) Letters(ctx context.Context, topic string, filter Filter, visit func(*Letter) error) error {
	log, err := c.openLog(ctx, topic)
	if err != nil {
		return err
	}
	return c.scan(ctx, "reading", log, log.spans, func(r *kgo.Record) error {
		if l := parseLetter(r); filter.matches(&l) {
			return visit(&l)
		}
		return nil
	})
}

package client

import (
	"fmt"
	"strings"

	"github.com/cespare/xxhash/v2"
)

// OwnTopicPrefix starts the default name of every group's own topic.
const OwnTopicPrefix = "keyweir."

// OwnTopic returns the default name of the topic in which a group keeps what
// Kafka has no other place for. A group's name may hold characters that a topic's
// may not, and Kafka takes '.' and '_' for the same, so a name that has to be
// changed gets a hash that keeps it apart from others.
func OwnTopic(group string) string {
	const longest = 200
	legal := strings.Map(func(r rune) rune {
		if r == '.' || r == '-' || '0' <= r && r <= '9' || 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' {
			return r
		}
		return '-'
	}, group)
	if legal == group && len(legal) <= longest {
		return OwnTopicPrefix + group
	}
	return fmt.Sprintf("%s%.*s.%08x", OwnTopicPrefix, longest, legal, uint32(xxhash.Sum64String(group)))
}

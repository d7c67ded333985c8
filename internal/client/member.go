package client

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/keyweir/keyweir"
)

// ValidateMember checks what a member of either kind of group needs.
func ValidateMember(c keyweir.Cluster, group string, topics []string, drain time.Duration) error {
	switch {
	case group == "":
		return errors.New("empty Group: name the group that this service's instances share")
	case group != strings.TrimSpace(group):
		// Trimming it would be a guess, and a wrong group replays the whole topic.
		return fmt.Errorf("white space at the start or end of Group %.300q", group)
	case len(group) > 255:
		return fmt.Errorf("a Group of %d bytes: the limit is 255", len(group))
	case len(topics) == 0:
		return errors.New("no Topics to consume")
	case drain < time.Millisecond:
		return fmt.Errorf("Options.DrainTimeout is %v: want at least 1ms, or 0 for the default", drain)
	}
	for i, topic := range topics {
		if err := keyweir.RawTopic(topic).Validate(); err != nil {
			return fmt.Errorf("Options.Topics[%d]: %w", i, err)
		}
	}
	return Validate(c)
}

// Every calls do at each interval until ctx ends.
func Every(ctx context.Context, interval time.Duration, do func()) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			do()
		}
	}
}

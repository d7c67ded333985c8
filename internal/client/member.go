package client

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/keyweir/keyweir"
)

// ErrStopping is the cause of a call's cancellation on a stop, in either kind of group.
var ErrStopping = errors.New("the consumer is stopping and the drain limit has passed")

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

// After returns a context that keeps stop's values and ends with cause, wait
// after stop has ended. It bounds one step of a graceful stop.
func After(stop context.Context, wait time.Duration, cause error) (ctx context.Context, release func()) {
	ctx, cancel := context.WithCancelCause(context.WithoutCancel(stop))
	done := make(chan struct{})
	go func() {
		defer close(done)
		select {
		case <-stop.Done():
		case <-ctx.Done():
		}
		select {
		case <-time.After(wait):
			cancel(cause)
		case <-ctx.Done():
		}
	}()
	return ctx, func() { cancel(cause); <-done }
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

package demo

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/keyweir/keyweir/internal/broker"
)

func fresh(name string) string {
	return "keyweir-example." + name + "." + strings.ToLower(rand.Text()[:8])
}

// Topic creates a topic for this run alone, and returns its full name.
func (e *Env) Topic(ctx context.Context, name string, partitions int) (string, error) {
	name = fresh(name)
	e.topics = append(e.topics, name) // first, since an interrupted request can still succeed
	return name, broker.CreateTopic(ctx, e.Admin, name, partitions)
}

// Group returns the name of a group for this run alone.
func (e *Env) Group(name string) string {
	name = fresh(name)
	e.groups = append(e.groups, name)
	return name
}

func (e *Env) cleanUp() error {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	errs := []error{e.Producer.Close(ctx)}
	for _, group := range e.groups {
		if _, err := e.Admin.DeleteGroup(ctx, group); err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
			errs = append(errs, fmt.Errorf("deleting group %q: %w", group, err))
		}
	}
	for _, topic := range e.topics {
		if _, err := e.Admin.DeleteTopic(ctx, topic); err != nil && !errors.Is(err, kerr.UnknownTopicOrPartition) {
			errs = append(errs, fmt.Errorf("deleting topic %q: %w", topic, err))
		}
	}
	return errors.Join(errs...)
}

package registry

import (
	"context"
	"fmt"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/singleflight"
)

const (
	// cacheSize is how many schema IDs a codec remembers.
	cacheSize = 1000
	// failureLife keeps a backlog of records from flooding a failing registry.
	failureLife = 500 * time.Millisecond
	// fetchTimeout bounds a lookup, which no caller's context does.
	fetchTimeout = 30 * time.Second
)

// cache remembers answers, and fetches each once for all who wait for it.
type cache[K comparable, T any] struct {
	fetch   func(context.Context, K) (T, error)
	maxWait time.Duration                    // for a caller; the fetch goes on without it
	answers *lru.TwoQueueCache[K, answer[T]] // IDs seen once do not evict those in use
	flights singleflight.Group
}

type answer[T any] struct {
	value T
	err   error
	at    time.Time
}

func newCache[K comparable, T any](fetch func(context.Context, K) (T, error), maxWait time.Duration) *cache[K, T] {
	answers, _ := lru.New2Q[K, answer[T]](cacheSize) // fails only for a bad size
	return &cache[K, T]{fetch: fetch, maxWait: maxWait, answers: answers}
}

func (c *cache[K, T]) get(ctx context.Context, key K) (zero T, _ error) {
	if a, ok := c.fresh(key); ok {
		return a.value, a.err
	}
	flight := c.flights.DoChan(fmt.Sprint(key), func() (any, error) {
		a, ok := c.fresh(key) // another flight may have just landed
		if !ok {
			shared, cancel := context.WithTimeout(context.Background(), fetchTimeout)
			defer cancel()
			a.value, a.err = c.fetch(shared, key)
			a.at = time.Now()
			c.answers.Add(key, a)
		}
		return a.value, a.err
	})
	select {
	case result := <-flight:
		return result.Val.(T), result.Err
	case <-time.After(c.maxWait):
		return zero, fmt.Errorf("registry: no answer after %v", c.maxWait)
	case <-ctx.Done():
		return zero, fmt.Errorf("registry: no answer yet: %w", context.Cause(ctx))
	}
}

func (c *cache[K, T]) fresh(key K) (answer[T], bool) {
	a, ok := c.answers.Get(key)
	return a, ok && (a.err == nil || time.Since(a.at) < failureLife)
}

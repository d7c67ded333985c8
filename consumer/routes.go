package consumer

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/keyweir/keyweir/internal/client"
	"github.com/keyweir/keyweir/internal/engine"
	"github.com/keyweir/keyweir/internal/sched"
)

// addHandlers gives each named topic a route. A pattern's topics get theirs as they are found.
func (c *Consumer) addHandlers(handlers []Handler) error {
	if len(handlers) == 0 {
		return errors.New("no handlers: pass at least one from Handle or HandleBatch")
	}
	specs, around := make([]engine.Spec, len(handlers)), chain(c.cfg.Middleware)
	for i, h := range handlers {
		specs[i] = h.spec()
		specs[i].Around = around
		if specs[i].Topic == "" && specs[i].Err == nil {
			return fmt.Errorf("handler %d is empty: make it with Handle or HandleBatch", i+1)
		}
		if err := c.checkPolicy(specs[i]); err != nil {
			return err
		}
		if topic := c.engine.PolicyOf(specs[i]).DeadLetter.Topic; topic != "" && !slices.Contains(c.letterTopics, topic) {
			c.letterTopics = append(c.letterTopics, topic)
		}
	}
	for _, spec := range specs {
		switch {
		case spec.Pattern != nil:
			c.patterns = append(c.patterns, spec)
			continue
		case c.engine.RouteOf(spec.Topic) != nil:
			return fmt.Errorf("topic %q has two handlers: give it one, or use two groups", spec.Topic)
		case slices.Contains(c.letterTopics, spec.Topic):
			return fmt.Errorf("DeadLetter.Topic %q is also consumed, so a failing record would go round for ever: use another topic", spec.Topic)
		case spec.Topic == c.cfg.ownTopic():
			return fmt.Errorf("topic %q is the group's own topic: set GroupTopic to another", spec.Topic)
		}
		c.engine.AddRoute(spec)
		c.topics = append(c.topics, spec.Topic)
	}
	slices.Sort(c.topics)
	for _, topic := range c.topics {
		if i := slices.IndexFunc(c.patterns, func(spec engine.Spec) bool { return spec.Pattern.MatchString(topic) }); i >= 0 {
			return fmt.Errorf("topic %q has a handler, and also matches the pattern %q of another: narrow the pattern", topic, c.patterns[i].Pattern)
		}
	}
	return nil
}

// checkPolicy checks a handler's settings together with those that it takes from the config.
func (c *Consumer) checkPolicy(spec engine.Spec) error {
	policy, shared := c.engine.PolicyOf(spec), c.cfg.Share != nil
	switch {
	case spec.Err != nil:
		return spec.Err
	case policy.Retry.CountInOutages && !policy.DeadLetter.IsSet():
		return errors.New("Retry.MaxAttempts needs DeadLetter.Topic or DeadLetter.Drop, to say where a record goes after its last attempt")
	case policy.DeadLetter.Topic == c.cfg.ownTopic():
		return fmt.Errorf("DeadLetter.Topic %q is also the group's own topic: change one, or set GroupTopic", policy.DeadLetter.Topic)
	case shared && !policy.DeadLetter.IsSet():
		return errors.New("Config.Share needs DeadLetter.Topic or DeadLetter.Drop, because the broker discards a record that keeps failing")
	case shared && policy.Ordering != sched.Unordered:
		return errors.New("Handler.WithOrdering cannot be combined with Share, since a share group has no order")
	case shared && spec.Pattern != nil:
		return errors.New("Handler.Matching cannot be combined with Share, since share groups subscribe only by name")
	}
	return nil
}

// patterns is the [rebalance.Matcher] of the handlers that have one.
type patterns struct{ *Consumer }

// Match reports whether a pattern wants the topic, and if so makes sure that it has a route.
func (c patterns) Match(topic string) (bool, error) {
	internal := strings.HasPrefix(topic, "_") || strings.HasPrefix(topic, client.OwnTopicPrefix) || topic == c.cfg.ownTopic()
	if internal || slices.Contains(c.letterTopics, topic) {
		return false, nil
	}
	var found *engine.Spec
	for i, spec := range c.patterns {
		if !spec.Pattern.MatchString(topic) {
			continue
		}
		if found != nil {
			return false, fmt.Errorf("topic %q matches two handlers' patterns, %q and %q, and is not read: narrow one", topic, found.Pattern, spec.Pattern)
		}
		found = &c.patterns[i]
	}
	if found == nil {
		return false, nil
	}
	c.routing.Lock()
	defer c.routing.Unlock()
	if c.engine.RouteOf(topic) == nil {
		spec := *found
		spec.Topic = topic
		route := c.engine.AddRoute(spec)
		route.SetPaused(c.allPaused)
		if err := c.startTracker(route); err != nil {
			c.engine.RemoveRoute(topic)
			return false, err
		}
	}
	return true, nil
}

// Pause starts no more calls for the topics, or for all if none is named.
// Running calls finish, and the member stays in its group.
func (c *Consumer) Pause(topics ...string) error { return c.setPaused(topics, true) }

// Resume undoes Pause.
func (c *Consumer) Resume(topics ...string) error { return c.setPaused(topics, false) }

func (c *Consumer) setPaused(topics []string, paused bool) error {
	c.routing.Lock()
	defer c.routing.Unlock()
	var known []string
	for _, rt := range c.engine.Routes() {
		known = append(known, rt.Topic())
	}
	for _, topic := range topics {
		if c.engine.RouteOf(topic) == nil {
			return fmt.Errorf("consumer: topic %q has no handler here: the topics are %q", topic, known)
		}
	}
	if len(topics) == 0 {
		topics, c.allPaused = known, paused
	}
	for _, topic := range topics {
		c.engine.RouteOf(topic).SetPaused(paused)
	}
	return nil
}

// Deleted drops the route of a pattern's topic that was deleted.
func (c patterns) Deleted(topic string) {
	c.routing.Lock()
	defer c.routing.Unlock()
	c.engine.RemoveRoute(topic)
	if stop := c.trackers[topic]; stop != nil {
		stop()
		delete(c.trackers, topic)
	}
}

func (c *Consumer) startTracker(route *engine.Route) error {
	if route.Tracker() == nil {
		return nil
	}
	stop, err := route.Tracker().Start(c.values)
	if err == nil {
		c.trackers[route.Topic()] = stop
	}
	return err
}

// stopTrackers runs when the source has stopped.
func (c *Consumer) stopTrackers() {
	for _, stop := range c.trackers {
		stop()
	}
}

package producer

import (
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/keyweir/keyweir/internal/client"
)

// end is where every record finishes, exactly once, with mu held. It reports
// whether this is the first untold asynchronous failure, which deserves a warning.
func (c *Client) end(d *Delivery, err *Error) (first bool) {
	d.ended = true
	c.pending.remove(d)
	if err != nil {
		d.failed = &failed{err: err}
		first = !d.told && c.untold.add(d)
	}
	if d.done != nil {
		close(d.done)
	}
	return first
}

// settle takes franz-go's answer for some records, which is nil for success. It
// must not block, since gates wait for it.
func (c *Client) settle(cause error, records ...*Delivery) {
	var (
		first  *Error
		weight int64
	)
	ended := records[:0] // less those that a deadline has ended
	c.mu.Lock()
	if cause != nil {
		c.countKeys()
	}
	for _, d := range records {
		var err *Error
		if cause != nil {
			err = c.diagnose(d, cause)
		}
		d.topic.answer(d, err)
		if weight += int64(d.weight); d.ended {
			continue
		}
		if ended = append(ended, d); c.end(d, err) {
			first = err
		}
	}
	c.announceChange()
	c.mu.Unlock()

	c.space.Release(weight)
	for _, d := range ended {
		c.report(d, d.err())
	}
	if first != nil {
		c.warn(first)
	}
	c.buffered.Add(-len(records))
}

// diagnose makes an [Error] of franz-go's, with mu held.
func (c *Client) diagnose(d *Delivery, cause error) *Error {
	if cause = d.trueCause(cause); errors.Is(cause, kerr.UnknownTopicID) && d.topic.found.Swap(false) {
		d.topic.check = nil // so the next send looks the topic up again
	}
	return d.failure(c.judge(d, cause), explain(d.topic.name, cause))
}

// judge returns the outcome of a record that franz-go has failed. A refusal speaks
// only for the last attempt, so it proves nothing if there may have been another.
func (c *Client) judge(d *Delivery, cause error) error {
	if d.partition == nil || errors.Is(cause, ErrEarlierFailure) {
		return ErrNotWritten
	}
	if d.retries != c.retries.Load() {
		return ErrUnknown
	}
	switch {
	case errors.Is(cause, kerr.MessageTooLarge), errors.Is(cause, kerr.RecordListTooLarge),
		errors.Is(cause, kerr.InvalidRecord), errors.Is(cause, kerr.InvalidTimestamp):
		return ErrNotWritten // An earlier attempt had the same content.
	case errors.Is(cause, kgo.ErrRecordTimeout):
		return ErrNotWritten // franz-go does not time out a batch that a broker may have stored.
	}
	// A broker can store a batch and ask for a retry, and no hook tells of that.
	_, refused := errors.AsType[*kerr.Error](cause)
	if refused && !errors.Is(cause, kerr.UnknownServerError) && c.answers.Load()-d.answers <= 1 {
		return ErrNotWritten
	}
	return ErrUnknown
}

// OnBrokerE2E counts the answers to produce requests, and the signs that one may
// be sent again: it broke off, or metadata was refreshed, as after a leader change.
func (h hooks) OnBrokerE2E(_ kgo.BrokerMetadata, key int16, e2e kgo.BrokerE2E) {
	switch failed := e2e.Err() != nil; {
	case key == kmsg.Produce.Int16() && !failed:
		h.c.answers.Add(1)
	case key == kmsg.Produce.Int16(), key == kmsg.Metadata.Int16() && !failed:
		h.c.retries.Add(1)
	}
}

var errNoAnswer = fmt.Errorf("%w: check that the brokers are up and the topic has enough in-sync replicas, or raise Config.DeliveryTimeout", ErrTimeout)

// explain adds the remedy to an error from franz-go.
func explain(topic string, err error) error {
	switch {
	case errors.Is(err, ErrEarlierFailure):
		return err
	case errors.Is(err, kgo.ErrClientClosed):
		return fmt.Errorf("%w, and had no answer by then: give Close more time, or check the brokers", ErrClosed)
	case errors.Is(err, kerr.MessageTooLarge), errors.Is(err, kerr.RecordListTooLarge):
		return fmt.Errorf("%w: compare Config.MaxBatchBytes with the topic's max.message.bytes: %w", ErrTooLarge, err)
	case errors.Is(err, kerr.UnknownTopicOrPartition), errors.Is(err, kerr.UnknownTopicID), errors.Is(err, kerr.TopicAuthorizationFailed):
		return client.TopicError(topic, err)
	case errors.Is(err, kerr.ClusterAuthorizationFailed):
		return fmt.Errorf("this login may not write idempotently: grant it write access to the topic, and then make a new Client: %w", err)
	case errors.Is(err, kgo.ErrRecordTimeout), kerr.IsRetriable(err) && !errors.Is(err, kerr.CorruptMessage), isNetworkError(err):
		// franz-go gives up on these only at the time limit.
		return fmt.Errorf("%w: %w", errNoAnswer, err)
	}
	return err
}

func isNetworkError(err error) bool {
	var network interface{ Timeout() bool }
	return errors.As(err, &network)
}

// watchDeadlines ends the sends that are past their deadline. franz-go looks at
// its own limit only between requests, and never drops a record that it has sent
// without getting an answer. Such a record keeps its buffer space and its place
// in the partition, so it cannot overtake or be overtaken.
func (c *Client) watchDeadlines() {
	tick := time.NewTicker(min(c.cfg.DeliveryTimeout/10, time.Second))
	defer tick.Stop()
	for {
		select {
		case <-c.stopped:
			return
		case now := <-tick.C:
			c.expire(now)
			c.noticeSkew(now)
		}
	}
}

func (c *Client) expire(now time.Time) {
	var first *Error
	var expired []*Delivery
	cutoff := now.Sub(c.born) - c.cfg.DeliveryTimeout
	c.mu.Lock()
	for d := range c.pending.before(c.pending.added) {
		if d.began < cutoff {
			c.countKeys() // which would not find it afterwards
			if expired = append(expired, d); c.end(d, d.failure(ErrUnknown, errNoAnswer)) {
				first = d.err()
			}
		}
	}
	c.announceChange()
	c.mu.Unlock()
	for _, d := range expired {
		c.report(d, d.err())
	}
	if first != nil {
		c.warn(first)
	}
}

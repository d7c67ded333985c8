package producer

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir/internal/client"
)

var (
	errNoAnswer = fmt.Errorf("%w: check that the brokers are up and the topic has enough in-sync replicas, or raise Config.DeliveryTimeout",
		ErrTimeout)
	errClosedFirst = fmt.Errorf("%w, and had no answer by then: give Close more time, or check the brokers", ErrClosed)
)

// end gives d its outcome, exactly once, with mu held. [Client.report] must follow.
// sent says whether a failed record can have reached a broker.
func (c *Client) end(d *Delivery, err *Error, sent bool) {
	d.ended = true
	c.pending.remove(d)
	if err != nil {
		d.failed = &failed{err: err, sent: sent}
		if !d.reported {
			c.unreported.add(d)
		}
		if u := &c.unreported; d.async && c.cfg.OnFailure != nil && d.state != preparing {
			u.forCallback = append(u.forCallback, d)
			if !u.calling {
				u.calling = true
				c.workers.Go(c.callOnFailure)
			}
		}
	}
	if d.done != nil {
		close(d.done)
	}
}

// fail takes franz-go's error for a record, and ends or queues it. It must not
// block, since recordContext.Done waits for it.
func (c *Client) fail(d *Delivery, cause error) {
	t := d.topic
	c.mu.Lock()
	c.countKeys()
	if errors.Is(cause, context.Canceled) { // by recordContext, or else by Close
		cause = kgo.ErrClientClosed
		if p := d.partition(); p != nil && p.stoppedBy != nil {
			cause = p.stoppedBy
		}
	}
	c.noticeBroken(d, cause)
	err, sent := d.failure(c.outcomeOf(d, cause), explain(t.name, cause)), c.mayHaveBeenSent(d, cause)
	resend := c.planResend(d, err)
	t.takeBack(d, err.Cause)
	c.announceChange()
	if resend {
		if errors.Is(err, ErrUnknown) {
			d.earlier = maybeWritten
		} else if sent {
			d.earlier = sentNotWritten
		}
		t.queue.interrupted = true
		c.enqueue(d)
		c.mu.Unlock()
		return
	}
	t.failKey(d, err.Cause)
	d.record.Value, d.record.Headers = nil, nil // A caller may keep the Delivery.
	expired := d.ended
	if !expired {
		c.end(d, err, sent)
	}
	c.mu.Unlock()

	c.space.Release(int64(d.weight))
	if !expired {
		c.report(d)
	}
	c.buffered.Done()
}

// noticeBroken marks d's connection for replacement if franz-go will not recover from cause.
func (c *Client) noticeBroken(d *Delivery, cause error) {
	t := d.topic
	refusal, _ := errors.AsType[*kerr.Error](cause)
	switch {
	case errors.Is(cause, kerr.UnknownTopicID):
	case refusal == nil || refusal.Retriable || errors.Is(cause, kerr.TopicAuthorizationFailed):
		return
	case d.state != placed || c.requests.answers.Load() != d.requests.answers:
		return
	case t.kafka.OptValue(kgo.StopProducerOnDataLossDetected) == true && !errors.Is(cause, kerr.ClusterAuthorizationFailed):
		return // The user wants the producer to stay stopped.
	case !t.kafka.broken:
		// No produce request was answered, so what was refused is the producer ID, which every topic needs.
		for _, other := range c.topics.Range {
			other.(*topicState).lookUpAgain()
		}
	}
	t.kafka.broken = true
	t.lookUpAgain()
}

// explain adds the remedy to an error from franz-go.
func explain(topic string, err error) error {
	switch {
	case errors.Is(err, ErrEarlierFailure):
		return err
	case errors.Is(err, kgo.ErrClientClosed):
		return errClosedFirst
	case errors.Is(err, kerr.MessageTooLarge), errors.Is(err, kerr.RecordListTooLarge):
		return fmt.Errorf("%w: send less, or raise the topic's max.message.bytes and Config.MaxBatchBytes: %w", ErrTooLarge, err)
	case errors.Is(err, kerr.UnknownTopicOrPartition), errors.Is(err, kerr.UnknownTopicID), errors.Is(err, kerr.TopicAuthorizationFailed):
		return client.TopicError(topic, err)
	case errors.Is(err, kerr.ClusterAuthorizationFailed):
		return fmt.Errorf("this login may not write idempotently: grant it write access to the topic: %w", err)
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
			c.closeReplaced()
		}
	}
}

func (c *Client) expire(now time.Time) {
	var expired []*Delivery
	cutoff := now.Sub(c.started) - c.cfg.DeliveryTimeout
	c.mu.Lock()
	c.awaitConfirmations()
	for d := range c.pending.before(c.pending.added) {
		if d.began >= cutoff {
			continue
		}
		expired = append(expired, d)
		if d.state == queued {
			c.failQueued(d, errNoAnswer)
		} else {
			c.countKeys() // It finds only pending records, and d is about to leave them.
			c.end(d, d.failure(ErrUnknown, errNoAnswer), c.mayHaveBeenSent(d, errNoAnswer))
		}
	}
	c.announceChange()
	c.mu.Unlock()
	for _, d := range expired {
		c.report(d)
	}
}

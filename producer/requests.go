package producer

import (
	"errors"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// requests counts the client's traffic. franz-go does not say whether or how often it
// sent a record, so we infer that from the traffic since the record was placed.
type requests struct {
	answers   atomic.Uint32 // produce requests that were answered
	cuts      atomic.Uint32 // produce requests that broke off
	refreshes atomic.Uint32 // metadata requests, such as follow a leader change
	lastWrite atomic.Int64  // when a produce request was last written, after Client.started
}

// requestCounts are compared only with later ones, so they may wrap round.
type requestCounts struct {
	answers         uint32
	cuts, refreshes uint16
}

func (r *requests) counts() requestCounts {
	return requestCounts{r.answers.Load(), uint16(r.cuts.Load()), uint16(r.refreshes.Load())}
}

func (h hooks) OnBrokerWrite(_ kgo.BrokerMetadata, key int16, written int, _, _ time.Duration, _ error) {
	if key == kmsg.Produce.Int16() && written > 0 {
		h.c.requests.lastWrite.Store(int64(time.Since(h.c.started)))
	}
}

func (h hooks) OnBrokerE2E(_ kgo.BrokerMetadata, key int16, e2e kgo.BrokerE2E) {
	switch failed := e2e.Err() != nil; {
	case key == kmsg.Produce.Int16() && !failed:
		h.c.requests.answers.Add(1)
	case key == kmsg.Produce.Int16():
		h.c.requests.cuts.Add(1)
	case key == kmsg.Metadata.Int16() && !failed:
		h.c.requests.refreshes.Add(1)
	}
}

// mayHaveBeenSent reports whether a record that has failed can have reached a broker.
func (c *Client) mayHaveBeenSent(d *Delivery, cause error) bool {
	return d.earlier != neverSent ||
		d.state == placed && !errors.Is(cause, ErrEarlierFailure) && c.requests.lastWrite.Load() > int64(d.began)
}

// outcomeOf returns the outcome of a record that franz-go has failed. A refusal speaks
// only for the last attempt, so it proves nothing if there may have been another.
func (c *Client) outcomeOf(d *Delivery, cause error) error {
	now, then := c.requests.counts(), d.requests
	_, refused := errors.AsType[*kerr.Error](cause)
	switch {
	case d.state != placed || errors.Is(cause, ErrEarlierFailure):
		return ErrNotWritten
	case errors.Is(cause, kerr.UnknownTopicID):
		return ErrUnknown // franz-go drops a recreated topic's records even while they are being sent.
	case refused && !c.mayHaveBeenSent(d, cause):
		return ErrNotWritten
	case now.cuts != then.cuts:
		return ErrUnknown
	case errors.Is(cause, kerr.MessageTooLarge), errors.Is(cause, kerr.RecordListTooLarge),
		errors.Is(cause, kerr.InvalidRecord), errors.Is(cause, kerr.InvalidTimestamp):
		return ErrNotWritten // An earlier attempt had the same content, so it was refused too.
	case now.refreshes != then.refreshes:
		return ErrUnknown
	case errors.Is(cause, kgo.ErrRecordTimeout):
		return ErrNotWritten // franz-go does not time out a batch that a broker may have stored.
	case refused && !errors.Is(cause, kerr.UnknownServerError) && now.answers-then.answers <= 1:
		return ErrNotWritten // With more answers, a broker could have stored the batch and asked for a retry.
	}
	return ErrUnknown
}

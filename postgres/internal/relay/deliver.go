package relay

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

// isTopicFault reports whether a record's error would be the same for any record of its topic.
func isTopicFault(err error) bool {
	return isAny(err, kerr.UnknownTopicOrPartition, kerr.UnknownTopicID, kerr.TopicAuthorizationFailed, kerr.InvalidTopicException,
		kerr.NotEnoughReplicas, kgo.ErrRecordTimeout)
}

// isRecordFault reports whether a record's error is due to some record in its Kafka batch.
func isRecordFault(err error) bool {
	return isTooLarge(err) || isAny(err, kerr.InvalidRecord, kerr.InvalidTimestamp, kerr.CorruptMessage, kerr.PolicyViolation)
}

func isTooLarge(err error) bool { return isAny(err, kerr.MessageTooLarge, kerr.RecordListTooLarge) }

// searchTime is how long newer rows wait while the rest of a batch is searched for rows that Kafka refuses.
const searchTime = time.Second

// search is the hunt for the refused rows of one batch.
type search struct {
	deadline time.Time // set when the first is found, so that each search gets somewhere
}

func (s *search) found() {
	if s.deadline.IsZero() {
		s.deadline = time.Now().Add(searchTime)
	}
}

func (s *search) over() bool { return !s.deadline.IsZero() && time.Now().After(s.deadline) }

// deliver publishes and deletes each of rows, or leaves it under a hold.
//
// Kafka refuses a whole batch for one record, and that aborts the transaction.
// So rows that were refused together are tried in ever smaller groups.
func (t *term) deliver(ctx context.Context, rows []*row, s *search) error {
	if s.over() {
		for _, r := range rows {
			if len(t.holds.free([]*row{r})) > 0 {
				t.holds.add(keyOf(r), r, false, t.retrying[keyOf(r)])
			}
		}
		return nil
	}
	rows, err := t.publishable(ctx, rows)
	if err != nil || len(rows) == 0 {
		return err
	}
	refused, err := t.publish(ctx, rows)
	if err != nil || len(refused) == 0 {
		return err
	}

	suspect := refused[0]
	inTopic := func(r *row) bool { return r.record.Topic == suspect.row.record.Topic }
	var first, second []*row
	switch oneTopic := !slices.ContainsFunc(rows, func(r *row) bool { return !inTopic(r) }); {
	case !oneTopic: // Even an error about a topic can reach the records of others.
		second, first = partition(rows, inTopic)
	case isTopicFault(suspect.err):
		t.hold(topicOf(rows[0]), rows[0], suspect.err)
		return nil
	case len(rows) == 1:
		t.hold(keyOf(rows[0]), rows[0], suspect.err)
		s.found()
		return nil
	default:
		if isTooLarge(suspect.err) {
			t.limits.lower(suspect.row.record.Topic)
		}
		keys := map[scope]bool{}
		for _, r := range refused {
			keys[keyOf(r.row)] = true
		}
		if second, first = partition(rows, func(r *row) bool { return keys[keyOf(r)] }); len(first) < len(rows)/2 {
			first, second = rows[:len(rows)/2], rows[len(rows)/2:]
		}
	}
	if err := t.deliver(ctx, first, s); err != nil {
		return err
	}
	return t.deliver(ctx, second, s)
}

// publishable makes sure that there is a producer, and returns the rows that are not held and whose topics exist.
func (t *term) publishable(ctx context.Context, rows []*row) ([]*row, error) {
	if rows = t.holds.free(rows); len(rows) == 0 {
		return nil, nil
	}
	if t.producer == nil {
		// Without the lease, starting a producer would only fence its new owner.
		if err := t.db.renewLease(ctx); err != nil {
			return nil, err
		}
		published, err := t.startProducer(ctx)
		if err != nil {
			return nil, err
		}
		if published {
			return nil, errOutdated // These rows may be among them.
		}
	}
	for _, r := range rows {
		if t.producer.topics[r.record.Topic] || t.holds[topicOf(r)] != nil {
			continue
		}
		switch err := t.producer.lookUp(ctx, r.record.Topic); {
		case isTopicFault(err):
			t.hold(topicOf(r), r, err)
		case err != nil:
			return nil, err
		}
	}
	return t.holds.free(rows), nil
}

// publish sends rows in one transaction and deletes them, unless Kafka refuses some.
func (t *term) publish(ctx context.Context, rows []*row) ([]refusal, error) {
	ids := make([]rowID, len(rows))
	for i, r := range rows {
		ids[i] = r.rowID
	}
	offset, refused, err := t.producer.commit(ctx, rows, t.limits, receipt(ids))
	if len(refused) > 0 {
		t.closeProducer()
		return refused, nil
	}
	if errors.Is(err, kerr.ProducerFenced) || errors.Is(err, kerr.InvalidProducerEpoch) {
		err = errors.Join(err, errors.New("if this goes on, a copy of the database is relaying under the same ID: give the copy a new one"))
	}
	if err != nil {
		return nil, err
	}
	t.metrics.countPublished(ctx, len(rows))
	deleted, err := t.db.settle(ctx, &t.state, ids, offset)
	if err == nil && deleted != len(ids) {
		err = errOutdated
	}
	return nil, err
}

func (t *term) hold(s scope, r *row, cause error) {
	waiting := "its key"
	if s.key == "" {
		waiting = "its topic"
	}
	h := t.holds.add(s, r, true, t.retrying[s])
	t.log.Warn("postgres: a row of the outbox cannot be published, and later rows of "+waiting+" wait: mend the cause, or delete the row",
		"topic", s.topic, "seq", r.seq, "attempts", h.failures, "cause", cause)
}

// partition splits rows, and keeps their order.
func partition(rows []*row, test func(*row) bool) (passed, failed []*row) {
	for _, r := range rows {
		if test(r) {
			passed = append(passed, r)
		} else {
			failed = append(failed, r)
		}
	}
	return passed, failed
}

package output

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v7"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/keyweir/keyweir/internal/client"
)

const (
	// transactionTimeout is short because a dead member's open transaction holds
	// back its partitions' next owner, and every read-committed reader of its outputs.
	transactionTimeout = 10 * time.Second
	startTimeout       = 15 * time.Second
)

// ErrInDoubt matches the error of a transaction that may have been committed.
var ErrInDoubt = errors.New("the transaction's outcome is unknown")

// Transactions commits outputs together with a group's offsets, one transaction at
// a time. The group fences a member that has lost its partitions, by refusing its
// offsets, so each member has a transactional ID of its own.
//
// After any failure it drops its client. A new one's first request makes the
// coordinator settle whatever the old one left, so there is one way to recover
// from an abort, a timeout and a lost answer alike.
type Transactions struct {
	topics    *Topics
	prefix    string
	id        string
	cl        *kgo.Client  // nil after a failure
	room      atomic.Int64 // see Room; 0 for no limit
	lost      *client.LostRequests
	lateSince time.Time // see staysLate

	Committed, Failed atomic.Int64
}

// NewTransactions does not connect.
func NewTransactions(topics *Topics, group string) *Transactions {
	prefix := client.OwnTopic(group) + "."
	return &Transactions{topics: topics, prefix: prefix, id: prefix + strings.ToLower(rand.Text())}
}

// Start checks that transactions can work, and otherwise says why not.
func (t *Transactions) Start(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	if err := t.checkReplication(ctx); err != nil {
		return err
	}
	switch err := t.Settle(ctx); {
	case err == nil:
		return nil
	case errors.Is(err, kerr.TransactionalIDAuthorizationFailed):
		return fmt.Errorf("ExactlyOnce needs transactions, which this login may not use; have an administrator run: "+
			"kafka-acls.sh --bootstrap-server BROKER --add --allow-principal User:LOGIN --operation Write --operation Describe "+
			"--transactional-id %s --resource-pattern-type prefixed: %w", client.ShellWord(t.prefix), err)
	default:
		return fmt.Errorf("ExactlyOnce needs transactions, which the brokers do not grant: check that they support them, and that "+
			"transaction.state.log.replication.factor and transaction.state.log.min.isr are at most the number of brokers: %w", err)
	}
}

// checkReplication spares the usual mistake a wait: a single broker with the
// settings for three never creates its transaction log.
func (t *Transactions) checkReplication(ctx context.Context) error {
	const setting = "transaction.state.log.replication.factor"
	log := "__transaction_state"
	req := kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &log}}}
	resp, err := req.RequestWith(ctx, t.topics.Admin)
	if err != nil || len(resp.Brokers) == 0 || len(resp.Topics) != 1 || resp.Topics[0].ErrorCode != kerr.UnknownTopicOrPartition.Code {
		return nil //nolint:nilerr // Asking for a producer ID gives the better error.
	}
	settings, _ := client.Settings(ctx, t.topics.Admin, kmsg.ConfigResourceTypeBroker, fmt.Sprint(resp.Brokers[0].NodeID))
	var replicas int
	if _, _ = fmt.Sscan(settings[setting].Value, &replicas); replicas > len(resp.Brokers) {
		return fmt.Errorf("ExactlyOnce needs transactions, which cannot work with %d broker(s) and %s=%d: "+
			"set that and transaction.state.log.min.isr to at most %[1]d, or add brokers", len(resp.Brokers), setting, replicas)
	}
	return nil
}

// Settle returns nil once no earlier transaction is open or undecided.
func (t *Transactions) Settle(ctx context.Context) error {
	if t.cl != nil {
		return nil
	}
	t.lost = new(client.LostRequests)
	cl, err := t.topics.connect(
		kgo.TransactionalID(t.id), kgo.TransactionTimeout(transactionTimeout), kgo.ManualFlushing(), kgo.WithHooks(t.lost))
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, cl.Close)()
	if _, _, err = cl.ProducerID(ctx); err != nil || ctx.Err() != nil {
		cl.Close()
		return errors.Join(err, context.Cause(ctx))
	}
	t.cl = cl
	return nil
}

// Commit writes the outputs and the offsets in one transaction. If the group
// refuses an offset, Commit returns its answer and no error, and nothing is committed.
func (t *Transactions) Commit(
	ctx context.Context, outputs []*Records, offsets *kmsg.TxnOffsetCommitRequest,
) (*kmsg.TxnOffsetCommitResponse, error) {
	if err := t.Settle(ctx); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, transactionTimeout)
	defer cancel()
	began := time.Now()
	var resp *kmsg.TxnOffsetCommitResponse
	err := t.write(ctx, outputs)
	written := time.Now()
	if err == nil {
		resp, err = t.addOffsets(ctx, offsets)
	}
	if err == nil && firstError(resp) == nil {
		if err = t.cl.EndTransaction(ctx, kgo.TryCommit); err == nil {
			t.Committed.Add(1)
			t.adaptRoom(outputs, written.Sub(began), time.Since(written))
			if t.lost.Any() {
				t.Close()
			}
			return resp, nil
		}
		err = errors.Join(ErrInDoubt, err)
	}
	t.Failed.Add(1)
	t.Close()
	_ = t.Settle(ctx) // at once, since readers wait for it; if this fails, the next use tries again
	return resp, err
}

// write begins a transaction and sends its records. After a failure, [Transactions.Refusal] knows which cannot be written.
func (t *Transactions) write(ctx context.Context, outputs []*Records) error {
	if err := t.cl.BeginTransaction(); err != nil {
		return err
	}
	began := time.Now()
	failed, err := flush(ctx, t.cl, outputs)
	late := t.staysLate(began, err)
	switch {
	case invalid(err):
		// Where invalid outputs are common, a transaction must be small to have no new one.
		if t.topics.findInvalid(ctx, t.cl, outputs, failed, err) > 1 || ctx.Err() != nil {
			t.lowerRoom(outputs, 4)
		}
	case failed != "":
		t.topics.learn(failed, err)
	case late && t.lowerRoom(outputs, 4):
		return fmt.Errorf("%w: %w", ErrTooMany, err)
	}
	return err
}

func (t *Transactions) addOffsets(ctx context.Context, offsets *kmsg.TxnOffsetCommitRequest) (_ *kmsg.TxnOffsetCommitResponse, err error) {
	offsets.TransactionalID = t.id
	if offsets.ProducerID, offsets.ProducerEpoch, err = t.cl.ProducerID(ctx); err != nil {
		return nil, err
	}

	// Straight after a transaction, the coordinator can still be busy with it.
	// franz-go retries that only for its own requests.
	waits := backoff.NewExponentialBackOff()
	waits.InitialInterval, waits.MaxInterval = 2*time.Millisecond, 100*time.Millisecond
	resp, err := backoff.Retry(ctx, func() (*kmsg.TxnOffsetCommitResponse, error) {
		// Brokers from Kafka 4.0 on do not need this request, and older ones do.
		add := kmsg.AddOffsetsToTxnRequest{
			TransactionalID: t.id, ProducerID: offsets.ProducerID, ProducerEpoch: offsets.ProducerEpoch, Group: offsets.Group,
		}
		added, err := add.RequestWith(ctx, t.cl)
		if err == nil {
			err = kerr.ErrorForCode(added.ErrorCode)
		}
		var resp *kmsg.TxnOffsetCommitResponse
		if err == nil {
			resp, err = offsets.RequestWith(ctx, t.cl)
		}
		if errors.Is(err, kerr.ConcurrentTransactions) || err == nil && errors.Is(firstError(resp), kerr.ConcurrentTransactions) {
			return nil, kerr.ConcurrentTransactions
		}
		return resp, backoff.Permanent(err)
	}, backoff.WithBackOff(waits))
	return resp, backoff.LastError(err)
}

// firstError also finds an answer that leaves everything out.
func firstError(resp *kmsg.TxnOffsetCommitResponse) error {
	if len(resp.Topics) == 0 {
		return errors.New("the coordinator's answer is empty")
	}
	for _, topic := range resp.Topics {
		for _, p := range topic.Partitions {
			if err := kerr.ErrorForCode(p.ErrorCode); err != nil {
				return err
			}
		}
	}
	return nil
}

// Refusal returns why one of the outputs can no longer be written, if one cannot.
func (t *Transactions) Refusal(outputs []*Records) error {
	for _, rs := range outputs {
		if err := t.topics.Check(rs); err != nil {
			return err
		}
	}
	return nil
}

// Close closes the connections.
func (t *Transactions) Close() {
	if t.cl != nil {
		t.cl.Close()
		t.cl = nil
	}
}

package client

import (
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// LostRequests is a hook for a transactional client. It notices a request that got no answer,
// which franz-go sends again. Before Kafka 4.0, the first copy could still arrive and count for
// the next transaction. So such a client must be replaced: a new one's epoch shuts that copy out.
type LostRequests struct{ any atomic.Bool }

// OnBrokerE2E implements [kgo.HookBrokerE2E].
func (l *LostRequests) OnBrokerE2E(_ kgo.BrokerMetadata, key int16, e2e kgo.BrokerE2E) {
	if k := kmsg.Key(key); (k == kmsg.TxnOffsetCommit || k == kmsg.EndTxn) && e2e.Err() != nil {
		l.any.Store(true)
	}
}

// Any reports whether there has been one.
func (l *LostRequests) Any() bool { return l.any.Load() }

package producer

import (
	"cmp"
	"fmt"
	"time"

	"github.com/keyweir/keyweir"
)

const (
	smallestBatchBytes = 1 << 10
	largestBatchBytes  = 64 << 20
)

// Config configures a [Client]. Only Cluster is required.
type Config struct {
	// Cluster says how to reach Kafka. Its Options may set, for example, compression
	// or kgo.ProducerLinger, which then delays synchronous sends too. Options that
	// would replace the limits below or a topic's partitioner, or weaken the acks, are refused.
	Cluster keyweir.Cluster

	// DeliveryTimeout limits a send, from the call to the broker's answer, with
	// every retry and any wait for buffer space. It is at least a second, and a
	// send can overrun it by a tenth. Default: 2 minutes.
	DeliveryTimeout time.Duration

	// MaxBufferedBytes limits the memory of unanswered records, counting about 500
	// bytes of bookkeeping for each. A send waits while the buffer is full. It is at
	// least MaxBatchBytes. Default: 32 MiB, or MaxBatchBytes if that is more.
	MaxBufferedBytes int

	// MaxBatchBytes limits a batch before compression, and so also a record. A batch
	// that exceeds its topic's max.message.bytes is split and sent again. It is between
	// 1 KiB and 64 MiB. Default: Kafka's own 1,048,588, or MaxBufferedBytes if that is less.
	MaxBatchBytes int

	// OnFailure is called for every asynchronous send that fails. Once it returns, that
	// failure no longer blocks its key, so a sender that never waits goes on after an
	// outage. Flush, Close and [Delivery.Wait] still return the failure.
	//
	// It may be called from several goroutines at once, and from within SendAsync.
	// It must not call Close, which waits for it. Default: nil.
	OnFailure func(*Error)
}

func (c Config) withDefaults() (Config, error) {
	c.DeliveryTimeout = cmp.Or(c.DeliveryTimeout, 2*time.Minute)
	c.MaxBufferedBytes = cmp.Or(c.MaxBufferedBytes, max(32<<20, c.MaxBatchBytes))
	c.MaxBatchBytes = cmp.Or(c.MaxBatchBytes, min(1_048_588, c.MaxBufferedBytes))
	switch {
	case c.DeliveryTimeout < time.Second:
		return c, fmt.Errorf("producer: Config.DeliveryTimeout is %v: want at least 1s", c.DeliveryTimeout)
	case c.MaxBufferedBytes < smallestBatchBytes:
		return c, fmt.Errorf("producer: Config.MaxBufferedBytes is %d: want at least %d", c.MaxBufferedBytes, smallestBatchBytes)
	case c.MaxBatchBytes < smallestBatchBytes || c.MaxBatchBytes > largestBatchBytes:
		return c, fmt.Errorf("producer: Config.MaxBatchBytes is %d: want %d to %d", c.MaxBatchBytes, smallestBatchBytes, largestBatchBytes)
	case c.MaxBufferedBytes < c.MaxBatchBytes:
		return c, fmt.Errorf("producer: Config.MaxBufferedBytes is %d: want at least MaxBatchBytes, which is %d",
			c.MaxBufferedBytes, c.MaxBatchBytes)
	}
	return c, nil
}

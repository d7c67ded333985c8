package share

import (
	"time"

	"github.com/keyweir/keyweir"
)

// Config is a share-group member's settings. The zero value is ready to use.
type Config struct {
	// MaxHold is how long a record may wait for its first call, and how long it may
	// take from then, retries included.
	// Then its call is cancelled with [ErrHeldTooLong] and it goes back to the
	// group. One unfinished record stops its partition for every member 2,000
	// offsets later. Time in a dependency's outage does not count.
	// Default: 15 minutes.
	MaxHold time.Duration

	// DeliveryLimit is the brokers' group.share.delivery.count.limit, for a login
	// that may not read it. Default: read it from the brokers.
	DeliveryLimit int
}

// Options describe a [Member]. Cluster, Group and Topics are required.
type Options struct {
	Cluster keyweir.Cluster
	Group   string
	Topics  []string
	Config  Config

	// DrainTimeout is how long running calls may take to finish on a stop.
	// Default: 10 s.
	DrainTimeout time.Duration

	// Latest starts a new group at the end of its topics.
	// Default: the earliest record.
	Latest bool

	// BufferBytes bounds the fetches that held records keep in memory.
	// Default: 64 MiB.
	BufferBytes int64
}

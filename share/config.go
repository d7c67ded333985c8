package share

import (
	"time"

	"github.com/keyweir/keyweir"
)

// Config is a share-group member's settings. The zero value is ready to use.
type Config struct {
	// MaxHold is how long one call may take. Then it is cancelled with
	// [ErrHeldTooLong] and the record goes back to the group; the fourth time, the
	// record is given up. A running call stops its partition for every member 2,000
	// offsets later. Waits for a worker or a retry do not count against the record,
	// nor does time in a dependency's outage.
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

	// GroupTopic is the group's own topic, where records wait that a member has
	// set aside. All members must name the same one. It is created if it is missing.
	// Default: "keyweir." and the group's name.
	GroupTopic string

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

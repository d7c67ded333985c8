package share

const (
	// perPartition is the most records that a fetch asks for, for each of the broker's partitions. The
	// next fetch leaves before they are acknowledged, so a partition's window must have room for several.
	perPartition = defaultWindow / 4
	// mostPerFetch is the most that it asks for in all.
	mostPerFetch = defaultWindow
	// largeCapacity is where round trips begin to limit a member more than its calls do.
	largeCapacity = 1000
)

// fetchSize returns how much to ask of each broker at a time.
func fetchSize(capacity, brokers, partitions int, buffer int64) (records, bytes int32) {
	// franz-go's defaults let two members of twelve take every record. Each
	// broker's fetch can overshoot the capacity, so each asks for a part of it.
	parts := 2 * brokers
	if capacity >= largeCapacity {
		parts = brokers
	}
	n := max(1, capacity/min(parts, 4))
	// A fetch costs the broker time for each partition, so many need larger fetches.
	// That keeps nothing from other members, since Kafka then gives each its own.
	perBroker := partitions / brokers
	if partitions > groupSize {
		n = max(n, min(perBroker, 4*capacity))
	}
	// The broker divides the bytes evenly, and skips a partition whose next batch is over its part.
	size := max(min(buffer/8, 32<<20), min(int64(perBroker)<<15, buffer, 64<<20))
	return int32(min(n, max(1, perBroker)*perPartition, mostPerFetch)), int32(size)
}

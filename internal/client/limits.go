package client

const (
	// MaxPartitionFetch is the most that any client asks of one partition at a time.
	MaxPartitionFetch = 1 << 20

	// MaxFetch is the most that any client asks of one broker at a time.
	MaxFetch = 32 << 20
)

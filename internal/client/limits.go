package client

const (
	// MaxPartitionFetch must not change while a client runs: a fetch session keeps
	// a partition's old limit until that partition next returns records.
	MaxPartitionFetch = 1 << 20

	// MaxFetch is the most that any client asks of one broker at a time.
	MaxFetch = 32 << 20
)

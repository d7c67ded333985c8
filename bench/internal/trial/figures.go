package trial

// Metric names a figure, with its unit.
type Metric string

// The metrics. Each kind of trial reports some of them.
const (
	Rate        Metric = "records/s"
	HealthyRate Metric = "healthy records/s" // of keys that never fail
	CPU         Metric = "CPU ns/record"
	Allocs      Metric = "allocs/record"
	AllocBytes  Metric = "bytes/record"
	Heap        Metric = "live heap MiB"
	P50         Metric = "p50 ms"
	P99         Metric = "p99 ms"
	Unfinished  Metric = "unfinished" // timed records still waiting at the end, which makes P99 a lower bound
	IdleCPU     Metric = "idle CPU %"
	Repeats     Metric = "repeats"
	StayGap     Metric = "gap, stayed ms"
	MoveGap     Metric = "gap, moved ms"
	Unevenness  Metric = "off even share %" // of the member furthest from it

	FailingP99  Metric = "p99 before the restart ms"
	RestartWait Metric = "longest wait in the restart ms"
	MendingP99  Metric = "p99 once mended ms"
	CatchUp     Metric = "catch-up s" // from the mending until the crowd's backlog is done
	Left        Metric = "never caught up"
	LogReads    Metric = "log reads" // one, plus Status.RereadBytes over the log's keys and values
	WireReads   Metric = "log reads, by bytes received"
	TotalCPU    Metric = "CPU ms"
	WaitingHeap Metric = "heap while waiting MiB"
	VisibleP50  Metric = "p50 to visible ms" // from the end of a call until a read-committed reader has its output
	VisibleP99  Metric = "p99 to visible ms"
)

// Figures are the results of one trial.
type Figures map[Metric]float64

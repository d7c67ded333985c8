package contestant

import (
	"bytes"
	"errors"
	"os"
	"runtime"
	"runtime/metrics"
	"runtime/pprof"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/keyweir/keyweir/bench/internal/trial"
)

// meter reads what this process has used.
type meter struct{ peak atomic.Uint64 }

func newMeter() *meter {
	m := new(meter)
	m.watchHeap()
	return m
}

// watchHeap notes the live heap after every collection. A timer would add to
// the idle CPU that one workload measures.
func (m *meter) watchHeap() {
	m.noteHeap()
	runtime.AddCleanup(new(*int), (*meter).watchHeap, m)
}

func (m *meter) noteHeap() uint64 {
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	for now := live[0].Value.Uint64(); ; {
		if peak := m.peak.Load(); now <= peak || m.peak.CompareAndSwap(peak, now) {
			return now
		}
	}
}

func (m *meter) read() trial.Usage {
	var used syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &used) // fails only on bad arguments
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	return trial.Usage{
		CPU:    time.Duration(used.Utime.Nano() + used.Stime.Nano()),
		Allocs: memory.Mallocs, AllocBytes: memory.TotalAlloc, PeakHeap: m.peak.Load(),
	}
}

// weigh is read, with a fresh figure for the heap whose cost is left out.
func (m *meter) weigh() trial.Usage {
	usage := m.read()
	runtime.GC()
	usage.Heap = m.noteHeap()
	usage.PeakHeap = m.peak.Load()
	return usage
}

// profiles is a CPU profile under way. Nil means that none was asked for.
type profiles struct {
	prefix string
	cpu    bytes.Buffer
}

func startProfiles(prefix string) (*profiles, error) {
	if prefix == "" {
		return nil, nil
	}
	p := &profiles{prefix: prefix}
	return p, pprof.StartCPUProfile(&p.cpu)
}

func (p *profiles) finish() error {
	if p == nil {
		return nil
	}
	pprof.StopCPUProfile()
	var heap bytes.Buffer
	return errors.Join(pprof.WriteHeapProfile(&heap),
		os.WriteFile(p.prefix+".cpu.prof", p.cpu.Bytes(), 0o600),
		os.WriteFile(p.prefix+".heap.prof", heap.Bytes(), 0o600))
}

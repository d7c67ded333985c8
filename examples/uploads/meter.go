package main

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/keyweir/keyweir/examples/internal/measure"
)

// meter measures one run.
type meter struct {
	ledger     measure.Ledger
	completion measure.Times // from sending an upload's first stage to having handled its last
	light      measure.Times // the same, for the light users alone
	lag        []int64       // each partition's unhandled records as the burst ends

	mu          sync.Mutex // guards the fields below
	began       map[UploadID]time.Time
	byPartition [partitions]int64
	byMember    [2]int
}

func newMeter() *meter { return &meter{began: map[UploadID]time.Time{}} }

func (m *meter) sent(e Event) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.ledger.Sent(string(e.Upload)) == 0 {
		m.began[e.Upload] = time.Now()
	}
}

func (m *meter) handled(member int, partition int32, e Event) {
	m.mu.Lock()
	defer m.mu.Unlock()
	stage := slices.Index(stages, e.Stage)
	if stage == len(stages)-1 {
		took := time.Since(m.began[e.Upload])
		m.completion.Add(took)
		if slices.Contains(lightUsers, e.User) {
			m.light.Add(took)
		}
	}
	m.byPartition[partition]++
	m.byMember[member]++
	m.ledger.Handled(string(e.Upload), stage)
}

// finish takes the lag, and then waits for the pipeline to work it off.
func (m *meter) finish(ctx context.Context, admin *kadm.Client, topic string) error {
	m.mu.Lock()
	handled := m.byPartition
	m.mu.Unlock()
	ends, err := admin.ListEndOffsets(ctx, topic)
	if err := cmp.Or(err, ends.Error()); err != nil {
		return err
	}
	for p, n := range handled {
		m.lag = append(m.lag, ends[topic][int32(p)].Offset-n)
	}
	return m.ledger.Wait(ctx)
}

package contestant

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/keyweir/keyweir/bench/internal/trial"
)

// What a peer may buffer, where it has such a limit. The bytes are keyweir's default.
const (
	queuedRecords = 100_000
	queuedBytes   = 32 << 20
)

// A sender is a producer that waits for all replicas and does not compress.
type sender interface {
	// send waits for the broker's answer only if the job is synchronous.
	send(ctx context.Context, key string, e trial.Event) error
	// flush waits for every answer, and reports any failure.
	flush(ctx context.Context) error
}

// produce sends a hundredth of the records to connect and warm up, and then
// times the rest, or as many as fit the window, up to the last answer.
func produce(job *trial.Job, m *meter) (trial.Usage, error) {
	s, err := producers[job.Contestant](job)
	if err != nil {
		return trial.Usage{}, err
	}
	ctx, pad, keys := context.Background(), job.Padding(), keyNames(job)
	// Keys is a multiple of Concurrency, so each key belongs to one goroutine.
	var sent atomic.Int64
	var late atomic.Bool
	sendRange := func(from, to int) error {
		var senders errgroup.Group
		for first := range job.Concurrency {
			senders.Go(func() error {
				n := int64(0)
				for id := from + first; id < to && !late.Load(); id += job.Concurrency {
					e := trial.Event{ID: uint32(id), Chain: uint32(id % job.Keys), Seq: uint32(id / job.Keys), Pad: pad(uint32(id))}
					if err := s.send(ctx, keys[e.Chain], e); err != nil {
						return err
					}
					n++
				}
				sent.Add(n)
				return nil
			})
		}
		return errors.Join(senders.Wait(), s.flush(ctx))
	}

	warm := (job.Records/100/job.Concurrency + 1) * job.Concurrency
	if err := sendRange(0, warm); err != nil {
		return trial.Usage{}, err
	}
	before, start := m.read(), time.Now()
	defer time.AfterFunc(job.Window, func() { late.Store(true) }).Stop()
	err = sendRange(warm, job.Records)
	elapsed := time.Since(start)
	usage := m.read().Since(before)
	usage.Sent, usage.Timed, usage.Elapsed = int(sent.Load()), int(sent.Load())-warm, elapsed
	return usage, err
}

func keyNames(job *trial.Job) []string {
	keys := make([]string, job.Keys)
	for key := range keys {
		keys[key] = trial.KeyName(uint32(key))
	}
	return keys
}

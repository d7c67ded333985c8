package contestant

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/plugin/kotel"

	"github.com/keyweir/keyweir/bench/internal/trial"
)

// joinGroup returns a franz-go client in the job's group.
func joinGroup(job *trial.Job, opts ...kgo.Opt) (*kgo.Client, error) {
	opts = append(opts, kgo.SeedBrokers(job.Brokers...), kgo.ConsumeTopics(job.Topic))
	if job.Protocol == trial.Share {
		return kgo.NewClient(append(opts, kgo.ShareGroup(job.Group))...)
	}
	if job.Protocol == trial.KIP848 {
		opts = append(opts, kgo.ServerSideBalancer())
	}
	if job.Heartbeat > 0 {
		opts = append(opts, kgo.HeartbeatInterval(job.Heartbeat))
	}
	return kgo.NewClient(append(opts, kgo.ConsumerGroup(job.Group))...)
}

// pollLoop gives each poll of up to limit records to handle. Zero is no limit.
func pollLoop(ctx context.Context, client *kgo.Client, limit int, handle func(kgo.Fetches)) error {
	for ctx.Err() == nil {
		fetches := client.PollRecords(ctx, limit)
		if err := unlessStopped(ctx, fetches.Err()); err != nil {
			return err
		}
		handle(fetches)
	}
	return nil
}

// consumeBare is the loop of franz-go's README: poll, handle each record, and
// let the client commit what earlier polls returned.
func consumeBare(ctx context.Context, job *trial.Job, h *trial.Handler) error {
	var opts []kgo.Opt
	handle := func(r *kgo.Record) { h.Insist(r.Value) }
	switch {
	case job.Telemetry:
		traces, meters := newTelemetry()
		tracer := kotel.NewTracer(kotel.TracerProvider(traces), kotel.ConsumerGroup(job.Group))
		hooks := kotel.NewKotel(kotel.WithTracer(tracer), kotel.WithMeter(kotel.NewMeter(kotel.MeterProvider(meters)))).Hooks()
		opts = append(opts, kgo.WithHooks(hooks...))
		handle = func(r *kgo.Record) {
			_, span := tracer.WithProcessSpan(r)
			h.Insist(r.Value)
			span.End()
		}
	case job.Floor:
		floor := &floorConsumer{born: time.Now()}
		handle = func(r *kgo.Record) { floor.handle(h, r) }
	case job.Delay > 0:
		// A whole poll would take minutes, so stop in the middle of it.
		handle = func(r *kgo.Record) {
			if ctx.Err() == nil {
				h.Insist(r.Value)
			}
		}
	}
	client, err := joinGroup(job, opts...)
	if err != nil {
		return err
	}
	defer client.Close()
	return pollLoop(ctx, client, 0, func(fetches kgo.Fetches) { fetches.EachRecord(handle) })
}

// consumePollAndWait is the safe way to use a share group with franz-go alone:
// the next poll accepts the last one's records, so it waits for all of them.
func consumePollAndWait(ctx context.Context, job *trial.Job, h *trial.Handler) error {
	client, err := joinGroup(job, kgo.ShareMaxRecords(int32(job.PollRecords)), kgo.ShareMaxRecordsStrict())
	if err != nil {
		return err
	}
	defer client.Close()
	pool := newPool(job.Concurrency, func(r *kgo.Record) { h.Insist(r.Value) })
	defer pool.close()
	return pollLoop(ctx, client, job.PollRecords, func(fetches kgo.Fetches) {
		fetches.EachRecord(func(r *kgo.Record) { pool.run([]*kgo.Record{r}) })
		pool.wait()
	})
}

type bareSender struct {
	job     *trial.Job
	client  *kgo.Client
	promise func(*kgo.Record, error)
	failure firstError
}

func newBareSender(job *trial.Job) (sender, error) {
	switch {
	case job.Floor:
		return newFloorSender(job)
	case job.Sync:
		return openBareSender(job, kgo.ProducerLinger(0))
	}
	return openBareSender(job)
}

func openBareSender(job *trial.Job, opts ...kgo.Opt) (*bareSender, error) {
	client, err := kgo.NewClient(append(opts,
		kgo.SeedBrokers(job.Brokers...), kgo.DefaultProduceTopic(job.Topic),
		kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.MaxBufferedRecords(queuedRecords), kgo.MaxBufferedBytes(queuedBytes))...)
	s := &bareSender{job: job, client: client}
	s.promise = func(_ *kgo.Record, err error) { s.failure.note(err) }
	return s, err
}

func (s *bareSender) send(ctx context.Context, key string, e trial.Event) error {
	record := &kgo.Record{Key: []byte(key), Value: s.job.Encode(e)}
	if s.job.Sync {
		return s.client.ProduceSync(ctx, record).FirstErr()
	}
	s.client.Produce(ctx, record, s.promise)
	return nil
}

func (s *bareSender) flush(ctx context.Context) error {
	return errors.Join(s.client.Flush(ctx), s.failure.get())
}

// firstError keeps the first failure that a callback reports.
type firstError struct {
	mu  sync.Mutex
	err error
}

func (f *firstError) note(err error) {
	if err == nil {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.err == nil {
		f.err = err
	}
}

func (f *firstError) get() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.err
}

package referee

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/keyweir/keyweir/bench/internal/trial"
)

type topic struct {
	name   string
	stream *trial.Stream
}

// create makes an empty topic, and waits until its leaders serve it.
func (r *Referee) create(ctx context.Context, data trial.Data) (*topic, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	t := &topic{name: newName(), stream: trial.NewStream(data)}
	if _, err := r.admin.CreateTopic(ctx, int32(data.Partitions), -1, nil, t.name); err != nil {
		return nil, fmt.Errorf("creating a topic: %w", err)
	}
	for ; ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
		if ends, err := r.admin.ListEndOffsets(ctx, t.name); err == nil && ends.Error() == nil && len(ends[t.name]) == data.Partitions {
			return t, nil
		}
	}
	return nil, errors.Join(fmt.Errorf("waiting for a new topic's leaders: %w", ctx.Err()), r.delete(ctx, t))
}

// delete outlasts an interruption only if the cluster will too.
func (r *Referee) delete(ctx context.Context, t *topic) error {
	if r.Broker == given {
		ctx = context.WithoutCancel(ctx)
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if _, err := r.admin.DeleteTopic(ctx, t.name); err != nil {
		return fmt.Errorf("deleting topic %s: %w", t.name, err)
	}
	return nil
}

// Release deletes the backlogs that are no longer needed.
func (r *Referee) Release(ctx context.Context, needed func(trial.Data) bool) (err error) {
	for data, t := range r.backlogs {
		if !needed(data) {
			delete(r.backlogs, data)
			err = errors.Join(err, r.delete(ctx, t))
		}
	}
	return err
}

// backlog returns the topic that holds data, loading it the first time.
func (r *Referee) backlog(ctx context.Context, data trial.Data) (*topic, error) {
	if t := r.backlogs[data]; t != nil {
		return t, nil
	}
	t, err := r.create(ctx, data)
	if err != nil {
		return nil, err
	}
	if err := r.load(ctx, t, 0, data.Records); err != nil {
		return nil, errors.Join(err, r.delete(ctx, t))
	}
	r.backlogs[data] = t
	return t, nil
}

// load writes the records of a topic's stream from one position up to another, in full batches.
func (r *Referee) load(ctx context.Context, t *topic, from, to int) error {
	w, err := r.newWriter(t, 20*time.Millisecond)
	if err != nil {
		return err
	}
	defer w.client.Close()
	for id := from; id < to && ctx.Err() == nil; id++ {
		w.write(ctx, id)
	}
	return w.flush(ctx)
}

// writer sends a topic's stream.
type writer struct {
	*topic
	client  *kgo.Client
	pad     func(uint32) string
	headers []kgo.RecordHeader
	failure atomic.Pointer[error]
}

func (r *Referee) newWriter(t *topic, linger time.Duration) (*writer, error) {
	codec := map[string]kgo.CompressionCodec{
		"": kgo.NoCompression(), "gzip": kgo.GzipCompression(), "snappy": kgo.SnappyCompression(),
		"lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
	}[t.stream.Codec]
	client, err := kgo.NewClient(kgo.SeedBrokers(r.brokers...), kgo.DefaultProduceTopic(t.name),
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(codec),
		kgo.ProducerBatchMaxBytes(int32(t.stream.BatchBytes)), kgo.ProducerLinger(linger),
		kgo.MaxBufferedRecords(100_000), kgo.MaxBufferedBytes(64<<20),
		kgo.MetadataMinAge(20*time.Millisecond), kgo.RecordDeliveryTimeout(patience))
	w := &writer{topic: t, client: client, pad: t.stream.Padding()}
	for i := range t.stream.Headers {
		w.headers = append(w.headers, kgo.RecordHeader{Key: fmt.Sprint("header-", i), Value: []byte("0123456789abcdef")})
	}
	return w, err
}

func (w *writer) write(ctx context.Context, id int) {
	e := w.stream.Event(id)
	e.Pad = w.pad(e.ID)
	w.client.Produce(ctx, &kgo.Record{
		Key: []byte(trial.KeyName(w.stream.Key(id))), Value: w.stream.Encode(e),
		Headers: w.headers, Partition: w.stream.Partition(id),
	}, w.answer)
}

func (w *writer) answer(_ *kgo.Record, err error) {
	if err != nil {
		failure := fmt.Errorf("loading a topic: %w", err)
		w.failure.CompareAndSwap(nil, &failure)
	}
}

func (w *writer) flush(ctx context.Context) error {
	err := cmp.Or(w.client.Flush(ctx), ctx.Err())
	if failure := w.failure.Load(); failure != nil {
		return *failure
	}
	return err
}

// shareFromStart makes a share group start at the earliest record, which only
// the group's own settings can say.
func (r *Referee) shareFromStart(ctx context.Context, group string) error {
	request := kmsg.NewPtrIncrementalAlterConfigsRequest()
	request.Resources = []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: group,
		Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: "share.auto.offset.reset", Value: new("earliest")}},
	}}
	response, err := request.RequestWith(ctx, r.client)
	if err == nil {
		err = kerr.ErrorForCode(response.Resources[0].ErrorCode)
	}
	if err != nil {
		return fmt.Errorf("configuring a share group: %w", err)
	}
	return nil
}

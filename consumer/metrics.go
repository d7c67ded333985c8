package consumer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/semconv/v1.45.0/messagingconv"

	"github.com/keyweir/keyweir/internal/telemetry"
	"github.com/keyweir/keyweir/rebalance"
)

// Apart from two histograms, the metrics are readings of [Status] taken when
// they are collected. So they cost a record nothing, and a partition's series
// end with its assignment.

// reading is one metric, taken from a view of type T.
type reading[T any] struct {
	name, unit, help string
	counter          bool
	of               func(T) float64
}

var (
	consumerReadings = []reading[Status]{
		{"buffered", "By", "Memory held by fetched, unfinished records.", false, func(s Status) float64 { return float64(s.BufferedBytes) }},
		{"concurrency", "{call}", "The limit on running calls.", false, func(s Status) float64 { return float64(s.Concurrency) }},
		{"stuck_calls", "{call}", "Calls that have outlasted StuckAfter.", false, func(s Status) float64 { return float64(len(s.Stuck)) }},
		{"cancelled_calls", "{call}", "Calls cut short by a handover or a stop.", true, func(s Status) float64 { return float64(s.CancelledCalls) }},
	}
	groupReadings = []reading[Status]{
		{"commit_failures", "{commit}", "Commits that failed.", true, func(s Status) float64 { return float64(s.CommitFailures) }},
		{"checkpoint_overflows", "{commit}", "Commits whose checkpoint could not be stored whole.", true, func(s Status) float64 { return float64(s.CheckpointOverflows) }},
		{"data_losses", "{event}", "Times that records were found deleted before they were handled.", true, func(s Status) float64 { return float64(s.DataLosses) }},
		{"transactions", "{transaction}", "Transactions committed.", true, func(s Status) float64 { return float64(s.Transactions) }},
		{"failed_transactions", "{transaction}", "Transactions aborted, or ended with no answer.", true, func(s Status) float64 { return float64(s.FailedTransactions) }},
		{"reread", "By", "Log bytes fetched again for parked keys.", true, func(s Status) float64 { return float64(s.RereadBytes) }},
	}
	shareReadings = []reading[Status]{
		{"share.renewals", "{message}", "Locks renewed.", true, func(s Status) float64 { return float64(s.Renewals) }},
		{"share.redeliveries", "{message}", "Records that arrived not for the first time.", true, func(s Status) float64 { return float64(s.Redeliveries) }},
		{"share.ack_failures", "{request}", "Acknowledgement requests that failed.", true, func(s Status) float64 { return float64(s.AckFailures) }},
		{"share.locks_lost", "{message}", "Records whose lock was lost.", true, func(s Status) float64 { return float64(s.LocksLost) }},
		{"share.waiting", "{message}", "The group's unfinished copies in its own topic.", false, func(s Status) float64 { return float64(s.Waiting) }},
		{"share.suspects", "{message}", "Held records that a crash has made suspects.", false, func(s Status) float64 { return float64(s.Suspects) }},
		{"share.can_copy", "{member}", "1 while the member can use the group's own topic.", false, func(s Status) float64 { return oneIf(s.CanCopy) }},
		{"share.copies", "{message}", "Records set aside in the group's own topic.", true, func(s Status) float64 { return float64(s.Copies) }},
		{"share.copy_failures", "{message}", "Copies that could not be written.", true, func(s Status) float64 { return float64(s.CopyFailures) }},
		{"share.discarded", "{message}", "Records left for the broker to discard.", true, func(s Status) float64 { return float64(s.Discarded) }},
	}
	shareLagReading = reading[int64]{
		"share.lag", "{message}", "The whole group's unfinished records.", false, func(lag int64) float64 { return float64(lag) },
	}
	topicReadings = []reading[TopicStatus]{
		{"running_calls", "{call}", "Calls that are running.", false, func(t TopicStatus) float64 { return float64(t.Running) }},
		{"outage", "{outage}", "1 while the handler's retries are paced as probes.", false, func(t TopicStatus) float64 { return oneIf(t.Outage) }},
		{"finished", "{message}", "Records finished in any way, each once.", true, func(t TopicStatus) float64 { return float64(t.Finished) }},
		{"retries", "{message}", "Failures that led to another attempt.", true, func(t TopicStatus) float64 { return float64(t.Retries) }},
		{"dead_letters", "{message}", "Records sent to the dead-letter topic.", true, func(t TopicStatus) float64 { return float64(t.DeadLetters) }},
		{"emitted", "{message}", "Outputs of the handler that the broker has.", true, func(t TopicStatus) float64 { return float64(t.Emitted) }},
		{"dropped", "{message}", "Records given to DeadLetter.Drop.", true, func(t TopicStatus) float64 { return float64(t.Dropped) }},
		{"lag_skew", "{ratio}", "The largest lag among this member's partitions over the mean of the others.", false, func(t TopicStatus) float64 { return t.LagSkew }},
		{"hottest_key_share", "1", "The most frequent key's share of a sample of recent records.", false, func(t TopicStatus) float64 { return t.HottestKeyShare }},
	}
	// A negative reading is one that is not known yet.
	partitionReadings = []reading[PartitionStatus]{
		{"lag", "{message}", "Offsets from the oldest unfinished record to the end of the log.", false, func(p PartitionStatus) float64 { return float64(p.Lag) }},
		{"oldest_age", "s", "The age of the oldest unfinished record.", false, func(p PartitionStatus) float64 { return p.OldestAge.Seconds() }},
		{"waiting_keys", "{key}", "Keys whose first record has failed or was deferred.", false, func(p PartitionStatus) float64 { return float64(p.WaitingKeys) }},
		{"parked_keys", "{key}", "Keys whose backlog is left in the log.", false, func(p PartitionStatus) float64 { return float64(p.ParkedKeys) }},
	}
	pauseReading = reading[PartitionStatus]{"paused", "{partition}", "1 while a limit has paused the partition's fetching.", false, func(PartitionStatus) float64 { return 1 }}
)

func oneIf(holds bool) float64 {
	if holds {
		return 1
	}
	return 0
}

// instruments collects a consumer's observable instruments as they are made.
type instruments struct {
	meter metric.Meter
	all   []metric.Observable
	err   error
	final atomic.Pointer[Status] // set when the consumer has stopped
}

func instrument[T any](in *instruments, readings ...reading[T]) func(metric.Observer, T, ...attribute.KeyValue) {
	made := make([]metric.Float64Observable, len(readings))
	for i, r := range readings {
		var err error
		name, unit, help := "keyweir.consumer."+r.name, metric.WithUnit(r.unit), metric.WithDescription(r.help)
		if r.counter {
			made[i], err = in.meter.Float64ObservableCounter(name, unit, help)
		} else {
			made[i], err = in.meter.Float64ObservableGauge(name, unit, help)
		}
		in.all, in.err = append(in.all, made[i]), errors.Join(in.err, err)
	}
	return func(o metric.Observer, view T, attributes ...attribute.KeyValue) {
		option := metric.WithAttributes(attributes...)
		for i, r := range readings {
			if value := r.of(view); value >= 0 && (r.counter || in.final.Load() == nil) {
				o.ObserveFloat64(made[i], value, option)
			}
		}
	}
}

// registerMetrics reports until stop is called, and then the final counts once
// more, for an exporter that is flushed after Run has returned.
func (c *Consumer) registerMetrics() (stop func(), err error) {
	in := &instruments{meter: telemetry.Meter(c.cfg.Cluster)}
	whole, kind := instrument(in, consumerReadings...), instrument(in, c.source.readings()...)
	byTopic, byPartition := instrument(in, topicReadings...), instrument(in, partitionReadings...)
	paused, shareLag := instrument(in, pauseReading), instrument(in, shareLagReading)
	consumed, err := messagingconv.NewClientConsumedMessagesObservable(in.meter)
	if err := errors.Join(in.err, err); err != nil {
		return nil, err
	}
	groupName, group := c.cfg.Group, telemetry.Group(c.cfg.Group)
	var running atomic.Pointer[Consumer] // so that the callback does not keep a stopped one in memory
	running.Store(c)
	var registration metric.Registration
	// Unregistering inside the callback would deadlock, and it has no one to report to.
	unregister := sync.OnceFunc(func() { go func() { _ = registration.Unregister() }() })
	registration, err = in.meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		var status Status
		if c := running.Load(); c != nil {
			status = c.Status()
		} else {
			status = *in.final.Load()
			unregister()
		}
		whole(o, status, group)
		kind(o, status, group)
		for _, t := range status.Topics {
			topic := semconv.MessagingDestinationName(t.Name)
			o.ObserveInt64(consumed.Inst(), t.Delivered, telemetry.Process(t.Name, groupName).Attributes(""))
			byTopic(o, t, group, topic)
			if lag, known := status.Lag[t.Name]; known {
				shareLag(o, lag, group, topic)
			}
			for _, p := range t.Partitions {
				byPartition(o, p, group, topic, telemetry.Partition(p.Index))
				if p.PausedBy != "" {
					paused(o, p, group, topic, telemetry.Partition(p.Index), attribute.String("keyweir.limit", string(p.PausedBy)))
				}
			}
		}
		return nil
	}, append(in.all, consumed.Inst())...)
	return func() {
		in.final.Store(new(c.Status()))
		running.Store(nil)
	}, err
}

// timeRebalances returns the OnSettled hook, extended to time rebalances and list the last ones.
func timeRebalances(cfg Config, last *atomic.Pointer[[]Rebalance]) (rebalance.Hook, error) {
	hook := cfg.Rebalance.OnSettled
	rebalances, err := telemetry.Meter(cfg.Cluster).Float64Histogram("keyweir.consumer.rebalance.duration", telemetry.Seconds,
		metric.WithUnit("s"), metric.WithDescription("How long this member's part in a rebalance took."))
	if err != nil {
		return nil, fmt.Errorf("Cluster.MeterProvider: %w", err)
	}
	return func(ctx context.Context, e rebalance.Event) error {
		if !e.Stopping {
			rebalances.Record(ctx, e.Elapsed.Seconds(), metric.WithAttributes(telemetry.Group(cfg.Group)))
			earlier := *last.Load()
			last.Store(new(append(slices.Clone(earlier[max(0, len(earlier)-9):]), Rebalance{time.Now(), e.Elapsed, len(e.Partitions), e.Cancelled})))
		}
		if hook == nil {
			return nil
		}
		return hook(ctx, e)
	}, nil
}

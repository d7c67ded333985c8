package rebalance_test

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/rebalance"
)

// loops handles each partition's records in order, on a goroutine of its own.
type loops struct {
	member *rebalance.Member
	handle func(context.Context, *kgo.Record) error
}

func (*loops) WaitForRoom(context.Context) error { return nil }

func (w *loops) Claim(_ rebalance.Partition, from int64, _ *rebalance.Checkpoint) (rebalance.Claim, int64) {
	l := &loop{loops: w, next: from, wake: make(chan struct{}, 1), halt: make(chan struct{}), ended: make(chan struct{})}
	ctx, cancel := context.WithCancelCause(context.Background())
	l.cancel = cancel
	go l.run(ctx)
	return l, from
}

type loop struct {
	*loops
	cancel            context.CancelCauseFunc
	wake, halt, ended chan struct{}

	mu    sync.Mutex // guards the fields below
	queue []*kgo.Record
	next  int64 // the offset after the last finished record
}

func (l *loop) run(ctx context.Context) {
	defer close(l.ended)
	for {
		select {
		case <-l.halt:
		case <-l.wake:
		}
		select {
		case <-l.halt:
			return
		default:
			l.step(ctx)
		}
	}
}

// step tries the oldest record, and asks for another step if there was one.
func (l *loop) step(ctx context.Context) {
	l.mu.Lock()
	queue := l.queue
	l.mu.Unlock()
	if len(queue) == 0 {
		return
	}
	defer l.Add(nil)
	if r := queue[0]; r.Attrs.IsControl() || l.member.Live() && l.handle(ctx, r) == nil && ctx.Err() == nil {
		l.mu.Lock()
		l.queue, l.next = l.queue[1:], r.Offset+1
		l.mu.Unlock()
		l.member.Reflow()
		return
	}
	select {
	case <-time.After(100 * time.Millisecond):
	case <-l.halt:
	}
}

func (l *loop) Add(records []*kgo.Record) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.queue = append(l.queue, records...)
	l.member.Reflow()
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

func (l *loop) Full() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.queue) > 1000
}

func (l *loop) Progress() *rebalance.Checkpoint {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.next < 0 {
		return nil
	}
	return &rebalance.Checkpoint{Horizon: l.next}
}

func (l *loop) Drain(ctx context.Context) (cancelled int) {
	close(l.halt)
	select {
	case <-l.ended:
		return 0
	case <-ctx.Done():
		l.cancel(context.Cause(ctx))
		return 1
	}
}

func (l *loop) Close() { l.cancel(nil) }

// A member can feed a loop of your own. Here one stops after two records, and
// the next goes on from its commit.
func ExampleMember() {
	broker := kfake.MustCluster(kfake.SeedTopics(1, "uploads"))
	defer broker.Close()
	writer, err := kgo.NewClient(kgo.SeedBrokers(broker.ListenAddrs()...), kgo.DefaultProduceTopic("uploads"))
	if err != nil {
		panic(err)
	}
	defer writer.Close()

	for _, stages := range [][]string{{"UPLOADED", "CONVERTING"}, {"COMPLETED"}} {
		for _, stage := range stages {
			if err := writer.ProduceSync(context.Background(), kgo.StringRecord(stage)).FirstErr(); err != nil {
				panic(err)
			}
		}
		member, err := rebalance.NewMember(rebalance.Options{
			Cluster: keyweir.Cluster{Brokers: broker.ListenAddrs(), Logger: slog.New(slog.DiscardHandler)},
			Group:   "transcoder",
			Topics:  []string{"uploads"},
			Config: rebalance.Config{OnRevoked: func(_ context.Context, e rebalance.Event) error {
				fmt.Println("committing", e.Offsets)
				return nil
			}},
		})
		if err != nil {
			panic(err)
		}
		ctx, stop := context.WithCancel(context.Background())
		fmt.Println("stopped:", member.Run(ctx, &loops{member, func(_ context.Context, r *kgo.Record) error {
			fmt.Println(r.Offset, string(r.Value))
			if string(r.Value) == stages[len(stages)-1] {
				stop()
			}
			return nil
		}}))
		stop()
	}
	// Output:
	// 0 UPLOADED
	// 1 CONVERTING
	// committing map[uploads/0:2]
	// stopped: <nil>
	// 2 COMPLETED
	// committing map[uploads/0:3]
	// stopped: <nil>
}

package faults

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	partitions = 6
	keyCount   = 50 * partitions
)

// load sends one group's records.
type load struct {
	scenario Scenario
	random   *rand.Rand
	pending  sync.WaitGroup

	mu   sync.Mutex // guards the fields below
	sent []Sent
	ends [partitions]int64
	err  error
}

// run sends perSecond records a second until enough is closed and it has sent at
// least atLeast, and then waits for the broker's answers.
func (l *load) run(ctx context.Context, producer *kgo.Client, perSecond float64, atLeast int, enough <-chan struct{}) {
	defer l.pending.Wait()
	const tick = 50 * time.Millisecond
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for count, due := 0, 0.0; ctx.Err() == nil; <-ticker.C {
		select {
		case <-enough:
			if count >= atLeast {
				return
			}
			due += 3 * perSecond * tick.Seconds()
		default:
			due += perSecond * tick.Seconds()
		}
		for ; count < int(due); count++ {
			l.send(ctx, producer)
		}
	}
}

func (l *load) send(ctx context.Context, producer *kgo.Client) {
	key, partition, j := l.next()
	value, _ := json.Marshal(j) // a job has only numbers, booleans and a string
	l.pending.Add(1)
	producer.Produce(ctx, &kgo.Record{Topic: l.scenario.String(), Partition: partition, Key: []byte(key), Value: value}, func(r *kgo.Record, err error) {
		defer l.pending.Done()
		l.mu.Lock()
		defer l.mu.Unlock()
		if err != nil {
			l.err = fmt.Errorf("sending: %w", err)
			return
		}
		l.sent, l.ends[partition] = append(l.sent, Sent{Place{partition, r.Offset}, key, j.Poison}), r.Offset+1
	})
}

func (l *load) next() (key string, partition int32, j job) {
	j.Padding = strings.Repeat(".", 20+l.random.IntN(200))
	flavour := l.scenario.Flavour
	if flavour == Parked {
		// In one partition, these two are soon thousands of offsets behind.
		switch l.random.IntN(5) {
		case 0:
			return stuckKey, 0, j
		case 1:
			return hotKey, 0, j
		}
	}
	// Slow calls make records finish out of order, and keep drains busy.
	switch n := l.random.IntN(100); {
	case n == 0:
		j.Takes = 300 * time.Millisecond
	case n < 10:
		j.Takes = 40 * time.Millisecond
	default:
		j.Takes = time.Duration(n%4) * 2 * time.Millisecond
	}
	if flavour == Failing || flavour == Batches {
		switch n := l.random.IntN(1000); {
		case n < 2:
			j.Poison, j.Permanent = true, n == 0
		case n < 50:
			j.Failures = 1 + n%2
		}
	}
	n := l.random.IntN(keyCount)
	return "k" + strconv.Itoa(n), int32(n % partitions), j
}

// acknowledged returns what has been sent, and one past each partition's last offset.
func (l *load) acknowledged() ([]Sent, [partitions]int64, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.sent, l.ends, l.err
}

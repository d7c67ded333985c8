package faults

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	partitions = 6
	keyCount   = 12 * partitions
	// crowdSize gives each partition about three times the keys that a commit holds.
	crowdSize = 1200 * partitions
	// leastRate is the fewest records a second that keep every member busy.
	leastRate = 250
)

// load sends one group's records.
type load struct {
	scenario Scenario
	random   *rand.Rand
	pending  sync.WaitGroup
	crowded  int // records for the crowd so far

	mu     sync.Mutex // guards the fields below
	sent   []Sent
	ends   [partitions]int64
	stalls []Stall
	err    error
}

// Stall is a time when the brokers were slow to answer the harness itself. It
// excuses nothing, but tells a starved machine from a fault in the consumer.
type Stall struct{ From, To time.Time }

// stallLength is about how slow two heartbeats must be to cost a member its lease.
const stallLength = session / 3

// run sends atLeast records at about perSecond, and more at the least rate until
// enough is closed. Then it waits for the broker's answers.
func (l *load) run(ctx context.Context, producer *kgo.Client, perSecond float64, atLeast int, enough <-chan struct{}) {
	defer l.pending.Wait()
	const tick = 50 * time.Millisecond
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for count, due := 0, 0.0; ctx.Err() == nil; <-ticker.C {
		rate := max(perSecond, leastRate)
		if count >= atLeast {
			rate = leastRate
		}
		select {
		case <-enough:
			if count >= atLeast {
				return
			}
			rate *= 2
		default:
		}
		if l.scenario.Flavour == Crowd && l.crowded < crowdSize {
			rate = max(rate, crowdSize/2) // so that the first faults meet it
		}
		due += rate * tick.Seconds()
		for ; count < int(due); count++ {
			l.send(ctx, producer)
		}
	}
}

func (l *load) send(ctx context.Context, producer *kgo.Client) {
	key, partition, j := l.next()
	if l.scenario.Mode.once() {
		j.Outputs = [...]int{0, 1, 1, 1, 1, 1, 1, 2, 2, 1}[l.random.IntN(10)]
	}
	if l.scenario.Flavour == Table {
		j.Outputs = 1
	}
	value, _ := json.Marshal(j) // a job has only numbers, booleans and a string
	l.pending.Add(1)
	began := time.Now()
	producer.Produce(ctx, &kgo.Record{Topic: l.scenario.String(), Partition: partition, Key: []byte(key), Value: value}, func(r *kgo.Record, err error) {
		defer l.pending.Done()
		l.mu.Lock()
		defer l.mu.Unlock()
		if err != nil {
			l.err = fmt.Errorf("sending: %w", err)
			return
		}
		l.sent, l.ends[partition] = append(l.sent, Sent{Place{partition, r.Offset}, key, j.Poison, j.Outputs}), r.Offset+1
		switch last := len(l.stalls) - 1; {
		case time.Since(began) < stallLength:
		case last >= 0 && began.Before(l.stalls[last].To):
			l.stalls[last].To = time.Now()
		default:
			l.stalls = append(l.stalls, Stall{began, time.Now()})
		}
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
	if flavour == Crowd && (l.random.IntN(3) == 0 || l.crowded < crowdSize && l.random.IntN(4) > 0) {
		// A few records come to every key, and many to a tenth of them.
		n := l.crowded % crowdSize
		if l.crowded++; l.crowded > crowdSize && l.random.IntN(2) == 0 {
			n = l.random.IntN(crowdSize / 10)
		}
		j.Cohort = 1 + n/partitions%cohorts
		return "c" + strconv.Itoa(n), int32(n % partitions), j
	}
	// Slow calls, with records of their keys queued behind them, make sure that most
	// faults meet unfinished records below finished ones.
	switch n := l.random.IntN(100); {
	case n == 0:
		j.Takes = 700 * time.Millisecond
	case n < 10:
		j.Takes = 40 * time.Millisecond
	default:
		j.Takes = time.Duration(n%4) * 2 * time.Millisecond
	}
	if flavour == Long {
		// The longest outlast several members, so deploys cut them short again and again.
		switch n := l.random.IntN(200); {
		case n == 0:
			j.Takes = 5 * drainTimeout
		case n < 4:
			j.Takes = drainTimeout * 3 / 2
		}
	}
	if flavour != Plain && flavour != Parked {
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

// stallsOutside leaves out the stalls that broker kills caused.
func (l *load) stallsOutside(log faultLog) []Stall {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(l.stalls), func(s Stall) bool {
		i := log.last(s.To)
		return i >= 0 && slices.Contains(brokerKinds, log[i].Kind) &&
			s.From.After(log[i].Start.Add(-stallLength)) && s.From.Before(log[i].Healed)
	})
}

// acknowledged returns what has been sent, and one past each partition's last offset.
func (l *load) acknowledged() ([]Sent, [partitions]int64, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.sent, l.ends, l.err
}

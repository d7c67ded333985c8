//go:build unix

package faults

import (
	"context"
	"encoding/json"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/keying"
	"github.com/keyweir/keyweir/rebalance"
	"github.com/keyweir/keyweir/share"
)

// memberVariable is set in the environment of the copies of the program that
// [Run] starts. It holds a memberSpec.
const memberVariable = "KEYWEIR_FAULTS_MEMBER"

// runMember consumes until SIGTERM, with its history on standard output and its
// log on standard error. SIGUSR1 ends the handler's outages and stuck spells.
func runMember(spec string) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	calm, stopCalm := signal.NotifyContext(context.Background(), syscall.SIGUSR1)
	defer stopCalm()
	h := &handler{history: &historyWriter{out: os.Stdout}}
	context.AfterFunc(calm, func() { h.calm.Store(true) })
	if err := json.Unmarshal([]byte(spec), &h.memberSpec); err != nil {
		return err
	}
	log := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelDebug}))
	h.outputs = keyweir.NewTopic(h.Scenario.outputsTopic(), keying.String[string]("key"), func(e emitted) string { return e.Key })
	cfg := h.config(log)
	run := func(route consumer.Handler) error {
		c, err := consumer.New(cfg, route)
		if err != nil {
			return err
		}
		go observe(c, h.history, log)
		return c.Run(ctx)
	}
	if h.Scenario.Flavour == Table {
		return h.consumeIntoTable(ctx, cfg, run)
	}
	return run(h.route())
}

func (m memberSpec) config(log *slog.Logger) consumer.Config {
	cfg := consumer.Config{
		Cluster:      keyweir.Cluster{Brokers: m.Brokers, Logger: log, Options: []kgo.Opt{kgo.ClientID(m.Name)}},
		Group:        m.Scenario.String(),
		DrainTimeout: drainTimeout,
		ExactlyOnce:  m.Scenario.Mode.once(),
		Retry:        consumer.Retry{MaxAttempts: 4, InitialWait: 20 * time.Millisecond, MaxWait: 200 * time.Millisecond},
		DeadLetter:   consumer.DeadLetter{Topic: m.Scenario.lettersTopic()},
		Rebalance:    rebalance.Config{SessionTimeout: session, HeartbeatInterval: heartbeat, CommitInterval: commitInterval},
	}
	switch m.Scenario.Mode.protocol() {
	case Eager:
		cfg.Rebalance.Strategies = []rebalance.Strategy{rebalance.Range}
	case KIP848:
		cfg.Rebalance.Protocol = rebalance.KIP848
	case Share:
		cfg.Rebalance, cfg.Share = rebalance.Config{}, &share.Config{}
		// A fetch takes a quarter of this, and on a busy machine a round trip is slow.
		cfg.Concurrency = 512
	}
	if m.Scenario.Flavour.longOutages() {
		cfg.Retry.MaxAttempts = 0
	}
	if m.Scenario.Flavour == Crowd {
		cfg.BufferBytes = 4 << 20
	}
	if m.Scenario.Flavour == Parked {
		cfg.BufferBytes, cfg.Retry.MaxAttempts = 256<<10, 1<<20
	}
	return cfg
}

// observe notes parked keys, to show that faults met them, and the process's own
// stalls, to tell a starved machine from a fault in the consumer.
func observe(c *consumer.Consumer, history *historyWriter, log *slog.Logger) {
	const tick = 100 * time.Millisecond
	for noted := 0; ; {
		before := time.Now()
		time.Sleep(tick)
		if late := time.Since(before) - tick; late > 400*time.Millisecond {
			log.Warn("this process did not run for a while", "for", late)
		}
		parked := 0
		for _, p := range c.Status().Topics[0].Partitions {
			parked += p.ParkedKeys
		}
		if parked != noted {
			history.parked(parked)
			noted = parked
		}
	}
}

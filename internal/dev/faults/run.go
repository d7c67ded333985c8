//go:build unix

package faults

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir/internal/dev/realkafka"
)

// Options describe a run. All are required.
type Options struct {
	Seed      uint64 // decides the faults and the records, but not the timing
	Records   int    // at least this many, over all scenarios
	Faults    int    // likewise; a broker kill counts once
	Scenarios []Scenario
	AtOnce    int    // the most scenarios that share the cluster at a time
	Dir       string // an empty directory for the histories and logs
	Log       *slog.Logger
}

const (
	nodes         = 3
	brokerSession = 5 * time.Second
)

// bed is what the groups share.
type bed struct {
	cluster  *realkafka.Cluster
	network  *network
	producer *kgo.Client // like admin, it goes round the proxies
	admin    *kadm.Client
	dir      string
	log      *slog.Logger
}

// Run runs the scenarios. An error means that the harness could not do its job;
// what the consumer did wrong is in the report.
func Run(ctx context.Context, opts Options) (report Report, err error) {
	began := time.Now()
	b := &bed{network: newNetwork(), dir: opts.Dir, log: opts.Log}
	defer b.network.close()
	millis := func(d time.Duration) string { return strconv.FormatInt(d.Milliseconds(), 10) }
	b.cluster, err = realkafka.Start(ctx, realkafka.Config{Nodes: nodes, Advertise: b.network.advertise, Properties: map[string]string{
		"broker.session.timeout.ms":           millis(brokerSession),
		"group.consumer.session.timeout.ms":   millis(session),
		"group.share.session.timeout.ms":      millis(session),
		"group.share.record.lock.duration.ms": millis(session),
		"auto.leader.rebalance.enable":        "false", // or leaders would move outside the schedule
		"log.message.timestamp.type":          "LogAppendTime",
	}})
	if err != nil {
		return report, err
	}
	defer func() { err = errors.Join(err, b.keepBrokerLogs(), b.cluster.Close()) }()
	b.producer, err = kgo.NewClient(kgo.SeedBrokers(b.cluster.DirectBrokers()...), kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.MaxBufferedRecords(1<<20), kgo.MetadataMinAge(250*time.Millisecond), kgo.UnknownTopicRetries(-1))
	if err != nil {
		return report, err
	}
	defer b.producer.Close()
	defer context.AfterFunc(ctx, b.producer.Close)() // records in flight ignore their context
	b.admin = kadm.NewClient(b.producer)
	b.log.Info("Kafka is ready", "version", b.cluster.Version())

	report = Report{Seed: opts.Seed, Kafka: b.cluster.Version()}
	faults := divideUp(opts.Faults, len(opts.Scenarios))
	for i, scenarios := range inWaves(opts.Scenarios, opts.AtOnce) {
		w := wave{seed: opts.Seed, records: divideUp(opts.Records, len(opts.Scenarios)), brokerKills: max(1, faults/12)}
		w.steps = max(0, faults-w.brokerKills/len(scenarios))
		w.firstVictim = int(opts.Seed%uint64(opts.AtOnce)) + i*w.brokerKills
		results, err := b.runWave(ctx, w, scenarios)
		report.Results, report.Took = append(report.Results, results...), time.Since(began)
		if err != nil {
			return report, err
		}
		report.BrokerKills += w.brokerKills
	}
	return report, nil
}

// wave is the work of each of the scenarios that run together.
type wave struct {
	seed                        uint64
	records, steps, brokerKills int
	firstVictim                 int // the groups take turns to have their coordinator killed
}

func (w wave) random(s Scenario, purpose string) *rand.Rand {
	hash := fnv.New64a()
	fmt.Fprint(hash, s, purpose)
	return rand.New(rand.NewPCG(w.seed, hash.Sum64()))
}

func (b *bed) runWave(ctx context.Context, w wave, scenarios []Scenario) (results []Result, err error) {
	var groups []*group
	steps := map[*group][]step{}
	for _, s := range scenarios {
		if err := b.createTopics(ctx, s); err != nil {
			return nil, err
		}
		g := &group{bed: b, scenario: s, epoch: time.Now(), finished: map[Place]bool{}, tails: map[string]*tail{}}
		g.load = &load{scenario: s, random: w.random(s, "load")}
		defer g.closeTails()
		stopDatabase, err := g.startDatabase(ctx)
		if err != nil {
			return nil, err
		}
		defer stopDatabase()
		groups, steps[g] = append(groups, g), schedule(w.random(s, "faults"), s, w.steps)
	}
	expected := time.Duration(w.steps)*usualStep + time.Duration(w.brokerKills)*usualBrokerKill
	enough := make(chan struct{})
	var loads sync.WaitGroup
	for _, g := range groups {
		loads.Go(func() {
			g.load.run(ctx, b.producer, float64(w.records)/expected.Seconds(), w.records, enough)
		})
	}
	each(groups, func(g *group) error {
		for range usualMembers {
			if err := g.add(); err != nil {
				return err
			}
		}
		return g.settle(ctx)
	})
	// The broker kills divide each group's steps into equal parts.
	parts := w.brokerKills + 1
	victims := slices.DeleteFunc(slices.Clone(groups), func(g *group) bool { return !g.scenario.Mode.once() })
	if len(victims) == 0 {
		victims = groups
	}
	for part := range parts {
		each(groups, func(g *group) error {
			n := len(steps[g])
			for _, s := range steps[g][n*part/parts : n*(part+1)/parts] {
				if err := g.apply(ctx, s); err != nil {
					return err
				}
			}
			return nil
		})
		if part < w.brokerKills {
			if err = b.killBroker(ctx, groups, victims[(w.firstVictim+part)%len(victims)]); err != nil {
				each(groups, func(*group) error { return err })
				break
			}
		}
	}
	close(enough)
	if err != nil {
		b.producer.Close()
	}
	loads.Wait()
	each(groups, func(g *group) error { return g.drain(ctx) })
	if err := cmp.Or(ctx.Err(), err); err != nil {
		return nil, err
	}
	for _, g := range groups {
		result, err := g.judge(ctx)
		if err != nil {
			return results, err
		}
		results = append(results, result)
		b.log.Info("checked", "group", g.scenario, "records", result.Records, "rules broken", len(result.Violations))
	}
	return results, nil
}

// each runs do for all the groups that have not been abandoned, at once.
func each(groups []*group, do func(*group) error) {
	var running sync.WaitGroup
	for _, g := range groups {
		running.Go(func() { g.attempt(func() error { return do(g) }) })
	}
	running.Wait()
}

func (b *bed) createTopics(ctx context.Context, s Scenario) error {
	for topic, count := range map[string]int32{s.String(): partitions, s.lettersTopic(): 1, s.outputsTopic(): nodes} {
		if _, err := b.admin.CreateTopic(ctx, count, nodes, nil, topic); err != nil {
			return fmt.Errorf("creating topic %s: %w", topic, err)
		}
		if err := b.awaitTopic(ctx, topic); err != nil {
			return err
		}
	}
	return nil
}

func (b *bed) keepBrokerLogs() error {
	for node := range nodes {
		name := fmt.Sprint("node-", node)
		log, err := os.ReadFile(filepath.Join(b.cluster.Dir(), name, "server.log"))
		if err == nil {
			err = os.WriteFile(filepath.Join(b.dir, name+".log"), log, 0o600)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

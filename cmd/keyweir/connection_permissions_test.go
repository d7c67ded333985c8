package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/internal/broker"
	"github.com/keyweir/keyweir/internal/client"
	"github.com/keyweir/keyweir/internal/dev/realkafka"
	"github.com/keyweir/keyweir/internal/dev/testkafka"
	"github.com/keyweir/keyweir/keying"
	"github.com/keyweir/keyweir/rebalance"
	"github.com/keyweir/keyweir/share"
)

// guarded is a Kafka with ACLs on, where the plain-text listener may do anything and the login only what it is granted.
type guarded struct {
	t     *testing.T
	admin *kadm.Client
	user  string
	file  string // the login's client.properties
}

func startGuarded(t *testing.T) *guarded {
	if !testkafka.Real() {
		t.Skip("starts its own Apache Kafka: go run ./internal/cmd/kafka -- go test ./...")
	}
	kafka, err := realkafka.Start(t.Context(), realkafka.Config{SASL: true, Properties: map[string]string{
		"authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
		"super.users":           "User:ANONYMOUS",
	}})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = kafka.Close() })
	admin, err := kadm.NewOptClient(kgo.SeedBrokers(kafka.Brokers()...))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(admin.Close)
	login := kafka.Login()
	return &guarded{t: t, admin: admin, user: "User:" + login.User, file: saveProperties(t,
		"bootstrap.servers="+strings.Join(login.Brokers, ","), "security.protocol=SASL_SSL", "sasl.mechanism=SCRAM-SHA-512",
		"ssl.truststore.type=PEM", "ssl.truststore.location="+login.CAFile,
		fmt.Sprintf("sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required username=%q password=%q;",
			login.User, login.Password))}
}

// A grant is one operation on one resource.
type grant = *kadm.ACLBuilder

func onTopic(op kadm.ACLOperation, name string) grant {
	return kadm.NewACLs().Topics(name).Operations(op).ResourcePatternType(kadm.ACLPatternLiteral)
}
func onGroup(op kadm.ACLOperation, name string) grant {
	return kadm.NewACLs().Groups(name).Operations(op).ResourcePatternType(kadm.ACLPatternLiteral)
}

// only replaces all the login's permissions.
func (g *guarded) only(grants ...grant) {
	g.t.Helper()
	ctx := testkafka.Context(g.t)
	all := kadm.NewACLs().AnyResource().ResourcePatternType(kadm.ACLPatternAny).Operations(kadm.OpAny).Allow().AllowHosts()
	await := func(n int) {
		testkafka.Eventually(g.t, "the broker to learn its ACLs", func() bool {
			found, err := g.admin.DescribeACLs(ctx, all)
			return err == nil && len(found[0].Described) == n
		})
	}
	if _, err := g.admin.DeleteACLs(ctx, all); err != nil {
		g.t.Fatal(err)
	}
	await(0)
	for _, one := range grants {
		if _, err := g.admin.CreateACLs(ctx, one.Allow(g.user)); err != nil {
			g.t.Fatal(err)
		}
	}
	await(len(grants))
}

func (g *guarded) topic(partitions int) string {
	g.t.Helper()
	name := testkafka.Name("topic")
	if err := broker.CreateTopic(testkafka.Context(g.t), g.admin, name, partitions); err != nil {
		g.t.Fatal(err)
	}
	return name
}

// command runs keyweir as the login, and wants no warning.
func (g *guarded) command(want string, args ...string) {
	g.t.Helper()
	r := invoke(testkafka.Context(g.t), append(args, "--quiet", "--properties", g.file)...)
	if r.code != 0 || r.stderr != "" {
		g.t.Errorf("keyweir %q: %+v", args, r)
	}
	mustHold(g.t, r.stdout, want)
}

// emit runs a consumer that copies the topic's words, until the broker has one.
func (g *guarded) emit(cfg consumer.Config, topic string, further ...grant) {
	g.t.Helper()
	copies := g.topic(1)
	g.only(append(further, onTopic(kadm.OpRead, topic), onGroup(kadm.OpRead, cfg.Group), onTopic(kadm.OpWrite, copies))...)
	c, err := consumer.New(cfg, consumer.Handle(wordsIn(topic), func(ctx context.Context, m consumer.Message[string, string]) error {
		return consumer.Emit(ctx, wordsIn(copies), m.Value)
	}))
	if err != nil {
		g.t.Fatal(err)
	}
	ctx, stop := context.WithCancel(testkafka.Context(g.t))
	defer stop()
	ended := make(chan error, 1)
	go func() { ended <- c.Run(ctx) }()
	testkafka.Eventually(g.t, "an output", func() bool { return c.Status().Topics[0].Emitted > 0 || len(ended) > 0 })
	stop()
	if err := <-ended; err != nil {
		g.t.Fatal(err)
	}
}

// The grants are the rows of the table in docs/connecting.md.
func TestListedPermissionsAreEnough(t *testing.T) {
	t.Parallel()
	g := startGuarded(t)
	cluster, err := keyweir.ClusterFromProperties(g.file)
	if err != nil {
		t.Fatal(err)
	}
	var warnings strings.Builder // The handler writes one line at a time.
	cluster.Logger = slog.New(slog.NewTextHandler(&warnings, &slog.HandlerOptions{Level: slog.LevelWarn}))

	topic := g.topic(3)
	if err := sendWords(testkafka.Context(t), cluster, topic, "a"); !errors.Is(err, kerr.TopicAuthorizationFailed) {
		t.Fatalf("with no permission: got %v", err)
	}
	warnings.Reset()
	g.only(onTopic(kadm.OpWrite, topic))
	if err := sendWords(testkafka.Context(t), cluster, topic, "a"); err != nil {
		t.Fatal(err)
	}

	consume := func(cfg consumer.Config, further ...grant) (letters string) {
		cfg.Cluster, cfg.DeadLetter.Topic = cluster, g.topic(1)
		g.only(append(further, onTopic(kadm.OpRead, topic), onGroup(kadm.OpRead, cfg.Group), onTopic(kadm.OpWrite, cfg.DeadLetter.Topic))...)
		failWords(t, g.admin, cfg, topic, 1)
		return cfg.DeadLetter.Topic
	}
	letters := consume(consumer.Config{Group: "classic"})
	partition := int32(keying.Java.Partition([]byte("a"), 3))
	if commits, err := g.admin.FetchOffsets(testkafka.Context(t), "classic"); err != nil || commits[topic][partition].At != 1 {
		t.Errorf("the commits are %v, %v", commits, err)
	}

	g.only(onTopic(kadm.OpRead, topic))
	g.command(topic, "keys", topic)
	g.only(onTopic(kadm.OpRead, letters))
	g.command("refused", "dlq", "list", letters)
	g.only(onTopic(kadm.OpRead, letters), onGroup(kadm.OpRead, "keyweir-replay."+letters),
		onTopic(kadm.OpRead, topic), onTopic(kadm.OpWrite, topic), onTopic(kadm.OpDescribeConfigs, topic),
		onGroup(kadm.OpDescribe, "*"), kadm.NewACLs().Clusters().Operations(kadm.OpDescribe).ResourcePatternType(kadm.ACLPatternLiteral))
	g.command("1 to send", "dlq", "replay", letters)
	g.only(onTopic(kadm.OpRead, topic), onGroup(kadm.OpDescribe, "classic"))
	g.command(topic, "lag", "classic")

	consume(consumer.Config{Group: "modern", Rebalance: rebalance.Config{Protocol: rebalance.KIP848}},
		onGroup(kadm.OpDescribeConfigs, "modern"))
	own := client.OwnTopic("queue")
	consume(consumer.Config{Group: "queue", Share: &share.Config{}},
		onGroup(kadm.OpDescribeConfigs, "queue"), onGroup(kadm.OpAlterConfigs, "queue"),
		onTopic(kadm.OpCreate, own), onTopic(kadm.OpWrite, own), onTopic(kadm.OpRead, own))
	g.emit(consumer.Config{Cluster: cluster, Group: "plain"}, topic)
	g.emit(consumer.Config{Cluster: cluster, Group: "exact", ExactlyOnce: true}, topic,
		kadm.NewACLs().TransactionalIDs("keyweir.exact.").Operations(kadm.OpWrite).ResourcePatternType(kadm.ACLPatternPrefixed))
	if strings.Contains(warnings.String(), "AUTHORIZATION_FAILED") {
		t.Errorf("something was forbidden:\n%s", &warnings)
	}
}

package consumer_test

import (
	"crypto/tls"
	"crypto/x509"
	"maps"
	"net"
	"net/http/httptest"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/internal/client"
	"github.com/keyweir/keyweir/internal/dev/testkafka"
)

// unreachableBroker returns an address that refuses connections. The test keeps
// it as one end of a connection, so that nothing else can listen there.
func unreachableBroker(t *testing.T) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	conn, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	return conn.LocalAddr().String()
}

func (w *world) failsToStart(cfg consumer.Config, topic string, parts ...string) {
	w.t.Helper()
	began := time.Now()
	wantErrorNaming(w.t, w.start(cfg, raw(topic, refuseHeld)).result(), parts...)
	if took := time.Since(began); took > 15*time.Second {
		w.t.Errorf("start-up took %v to fail", took)
	}
}

func TestUnreachableBrokerFailsTheStart(t *testing.T) {
	overAtOnce(t, bothKinds, func(t *testing.T, w *world) {
		cfg, address := w.config(), unreachableBroker(t)
		cfg.Cluster.Brokers = []string{address}
		w.failsToStart(cfg, "t", "cannot reach", address, "Cluster.Brokers")
	})
}

func TestMissingTopicFailsTheStart(t *testing.T) {
	overAtOnce(t, bothKinds, func(_ *testing.T, w *world) {
		missing := testkafka.Name("missing")
		w.failsToStart(w.config(), missing, missing, "does not exist")
	})
}

func TestSessionTimeoutThatTheBrokerRefusesFailsTheStart(t *testing.T) {
	overAtOnce(t, []mode{cooperative}, func(_ *testing.T, w *world) {
		cfg := w.config()
		cfg.Rebalance.SessionTimeout = 24 * time.Hour
		w.failsToStart(cfg, w.Topic(1), "Rebalance.SessionTimeout", "group.max.session.timeout.ms")
	})
}

var loginMechanisms = map[string]func(user, password string) sasl.Mechanism{
	"PLAIN":         func(u, p string) sasl.Mechanism { return plain.Auth{User: u, Pass: p}.AsMechanism() },
	"SCRAM-SHA-256": func(u, p string) sasl.Mechanism { return scram.Auth{User: u, Pass: p}.AsSha256Mechanism() },
	"SCRAM-SHA-512": func(u, p string) sasl.Mechanism { return scram.Auth{User: u, Pass: p}.AsSha512Mechanism() },
}

// loggedInWorld is a world whose clients all use TLS and a login, which is also
// returned. The options apply to an embedded cluster.
func loggedInWorld(t *testing.T, m mode, mechanism string, opts ...kfake.Opt) (w *world, user, password string) {
	t.Helper()
	var c *testkafka.Cluster
	roots := x509.NewCertPool()
	if testkafka.Real() {
		brokers := os.Getenv("KEYWEIR_TEST_SASL_BROKERS")
		if brokers == "" {
			t.Skip("needs KEYWEIR_TEST_SASL_BROKERS")
		}
		ca, err := os.ReadFile(os.Getenv("KEYWEIR_TEST_CA_FILE"))
		if err != nil || !roots.AppendCertsFromPEM(ca) {
			t.Fatalf("KEYWEIR_TEST_CA_FILE gives no certificate: %v", err)
		}
		c = testkafka.New(t)
		c.Brokers, user, password = []string{brokers}, os.Getenv("KEYWEIR_TEST_USER"), os.Getenv("KEYWEIR_TEST_PASSWORD")
	} else {
		web := httptest.NewTLSServer(nil) // lends its certificate for 127.0.0.1
		web.Close()
		roots.AddCert(web.Certificate())
		user, password = "service", "correct-horse"
		c = testkafka.Fake(t, append(opts, kfake.TLS(&tls.Config{Certificates: web.TLS.Certificates}), kfake.EnableSASL(), kfake.Superuser(mechanism, user, password))...)
	}
	c.TLS, c.SASL = &tls.Config{RootCAs: roots}, loginMechanisms[mechanism](user, password)
	cl, err := client.New(c.Cluster, nil, kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.UnknownTopicRetries(40))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(cl.Close)
	c.Client, c.Admin = cl, kadm.NewClient(cl)
	return newWorld(t, m, c), user, password
}

func TestLoginOverTLSWorksAndAWrongOneFailsTheStart(t *testing.T) {
	t.Parallel()
	eachAtOnce(t, slices.Sorted(maps.Keys(loginMechanisms)), func(t *testing.T, mechanism string) {
		w, user, password := loggedInWorld(t, cooperative, mechanism)
		topic, j := w.Topic(1), w.journal()
		w.stopAroundHeld(topic, j)
		w.start(w.config(), j.handle(topic, nil))
		j.exactlyOnce(aroundHeld)

		wrong, untrusting := w.config(), w.config()
		wrong.Cluster.SASL = loginMechanisms[mechanism](user, password+"!")
		w.failsToStart(wrong, topic, "login", "Cluster.SASL")
		untrusting.Cluster.TLS = &tls.Config{RootCAs: x509.NewCertPool()}
		w.failsToStart(untrusting, topic, "not trusted", "Cluster.TLS")
		if w.Log.Count(password) > 0 {
			t.Error("the password was logged")
		}
	})
}

func TestReadOnTheTopicAndTheGroupIsNeededAndEnough(t *testing.T) {
	if testkafka.Real() {
		t.Skip("needs the embedded broker")
	}
	t.Parallel()
	allow := func(resource kmsg.ACLResourceType, op kmsg.ACLOperation) kfake.ACL {
		return kfake.ACL{Resource: resource, Name: "*", Pattern: kmsg.ACLResourcePatternTypeLiteral, Operation: op, Allow: true}
	}
	topics, groups := allow(kmsg.ACLResourceTypeTopic, kmsg.ACLOperationRead), allow(kmsg.ACLResourceTypeGroup, kmsg.ACLOperationRead)
	eachAtOnce(t, []mode{cooperative, kip848}, func(t *testing.T, m mode) {
		w, _, _ := loggedInWorld(t, m, "PLAIN", kfake.EnableACLs(),
			kfake.User("PLAIN", "reader", "x", topics, groups),
			kfake.User("PLAIN", "no-topic", "x", groups),
			kfake.User("PLAIN", "no-group", "x", topics),
			kfake.User("PLAIN", "describer", "x", groups, allow(kmsg.ACLResourceTypeTopic, kmsg.ACLOperationDescribe)))
		as := func(user string) consumer.Config {
			cfg := w.config()
			cfg.Cluster.SASL = loginMechanisms["PLAIN"](user, "x")
			return cfg
		}
		topic, j := w.Topic(1), w.journal()
		w.send(topic, 0, "a")
		w.failsToStart(as("no-topic"), topic, topic, "forbidden")
		w.failsToStart(as("no-group"), topic, w.group, "forbidden")
		w.failsToStart(as("describer"), topic, topic, "forbidden")
		w.start(as("reader"), j.handle(topic, nil))
		w.awaitCommit(topic, 0, 1)
	})
}

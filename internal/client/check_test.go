package client_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/internal/client"
	"github.com/keyweir/keyweir/internal/dev/testkafka"
)

func check(t *testing.T, cluster keyweir.Cluster, topics ...string) (map[string]client.Topic, error) {
	t.Helper()
	cl, err := client.New(cluster, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer cl.Close()
	return client.Check(testkafka.Context(t), cl, topics...)
}

// silentListener accepts connections and never answers.
func silentListener(t *testing.T) net.Listener {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

// deadAddress returns an address that refuses connections. It is the local end
// of an open connection, so that no other listener is given the port meanwhile.
func deadAddress(t *testing.T) string {
	t.Helper()
	conn, err := net.Dial("tcp", silentListener(t).Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	return conn.LocalAddr().String()
}

func TestCheckDescribesTopicsDespiteDeadSeeds(t *testing.T) {
	c := testkafka.New(t)
	topic, cluster := c.Topic(3), c.Cluster
	cluster.Brokers = append([]string{deadAddress(t), silentListener(t).Addr().String()}, c.Brokers...)
	found, err := check(t, cluster, topic)
	if err != nil || len(found) != 1 || found[topic].Partitions != 3 || found[topic].ID == [16]byte{} {
		t.Errorf("got %v, %v", found, err)
	}
}

func TestUnreachableBrokerIsNamed(t *testing.T) {
	address := deadAddress(t)
	_, err := check(t, keyweir.Cluster{Brokers: []string{address}})
	wantError(t, err, "cannot reach", address, "Cluster.Brokers")
}

func TestCheckEndsWithItsContext(t *testing.T) {
	listener := silentListener(t)
	cl, err := client.New(keyweir.Cluster{Brokers: []string{listener.Addr().String()}}, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer cl.Close()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	done := make(chan error, 1)
	go func() {
		_, err := client.Check(ctx, cl)
		done <- err
	}()
	conn, err := listener.Accept()
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = conn.Close() }()
	cancel()
	if err := <-done; !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestMissingTopicIsNamedAndNotCreated(t *testing.T) {
	t.Parallel()
	c := testkafka.New(t, kfake.AllowAutoTopicCreation())
	missing := testkafka.Name("missing")
	_, err := check(t, c.Cluster, c.Topic(1), missing)
	wantError(t, err, missing, "does not exist")
	if !errors.Is(err, kerr.UnknownTopicOrPartition) {
		t.Errorf("%v does not wrap the broker's error", err)
	}
}

func TestLoginAndTLSMistakesNameTheField(t *testing.T) {
	t.Parallel()
	web := httptest.NewTLSServer(nil) // lends its certificate for 127.0.0.1
	defer web.Close()
	roots := x509.NewCertPool()
	roots.AddCert(web.Certificate())
	trusting := &tls.Config{RootCAs: roots}
	secure := testkafka.Fake(t, kfake.TLS(&tls.Config{Certificates: web.TLS.Certificates}), kfake.SeedTopics(1, "t"),
		kfake.EnableSASL(), kfake.EnableACLs(), kfake.Superuser("SCRAM-SHA-256", "ada", "secret"),
		kfake.Superuser("PLAIN", "ada", "secret"), kfake.User("PLAIN", "guest", "secret"))
	open := testkafka.Fake(t, kfake.SeedTopics(1, "t"))
	login := scram.Auth{User: "ada", Pass: "secret"}.AsSha256Mechanism()

	for name, c := range map[string]struct {
		on   *testkafka.Cluster
		tls  *tls.Config
		sasl sasl.Mechanism
		want []string
	}{
		"all correct":          {secure, trusting, login, nil},
		"wrong SCRAM password": {secure, trusting, scram.Auth{User: "ada", Pass: "secret2"}.AsSha256Mechanism(), []string{"login", "Cluster.SASL"}},
		"wrong PLAIN password": {secure, trusting, plain.Auth{User: "ada", Pass: "secret2"}.AsMechanism(), []string{"login", "Cluster.SASL"}},
		"wrong mechanism":      {secure, trusting, scram.Auth{User: "ada", Pass: "secret"}.AsSha512Mechanism(), []string{"login", "Cluster.SASL"}},
		"no login":             {secure, trusting, nil, []string{"Cluster.SASL"}},
		"forbidden topic":      {secure, trusting, plain.Auth{User: "guest", Pass: "secret"}.AsMechanism(), []string{`"t" is forbidden`}},
		"unknown authority":    {secure, &tls.Config{RootCAs: x509.NewCertPool()}, login, []string{"not trusted", "RootCAs"}},
		"wrong server name":    {secure, &tls.Config{RootCAs: roots, ServerName: "other.invalid"}, login, []string{"not trusted", "ServerName"}},
		"no TLS":               {secure, nil, login, []string{"Cluster.TLS"}},
		"needless TLS":         {open, trusting, nil, []string{"Cluster.TLS"}},
		"needless login":       {open, nil, login, []string{"Cluster.SASL"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cluster := c.on.Cluster
			cluster.TLS, cluster.SASL = c.tls, c.sasl
			if c.on == open && c.tls != nil {
				// kfake takes the handshake for a long request and waits for the rest.
				cluster.Options = []kgo.Opt{kgo.DialTimeout(200 * time.Millisecond)}
			}
			_, err := check(t, cluster, "t")
			if c.want != nil {
				wantError(t, err, c.want...)
			} else if err != nil {
				t.Error(err)
			}
			if c.on.Log.Count("secret") > 0 {
				t.Error("the password was logged")
			}
		})
	}
}

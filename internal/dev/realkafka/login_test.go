package realkafka

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

func TestSecureListenerAdmitsOnlyTheRightPassword(t *testing.T) {
	brokers := os.Getenv("KEYWEIR_TEST_SASL_BROKERS")
	if os.Getenv("KEYWEIR_TEST_BROKERS") == "" || brokers == "" {
		t.Skip("needs Kafka: go run ./internal/cmd/kafka -- go test ./...")
	}
	ca, err := os.ReadFile(os.Getenv("KEYWEIR_TEST_CA_FILE"))
	if err != nil {
		t.Fatal(err)
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(ca) {
		t.Fatal("KEYWEIR_TEST_CA_FILE holds no certificate")
	}
	user, password := os.Getenv("KEYWEIR_TEST_USER"), os.Getenv("KEYWEIR_TEST_PASSWORD")

	for name, mechanism := range map[string]func(string) sasl.Mechanism{
		"PLAIN":         func(p string) sasl.Mechanism { return plain.Auth{User: user, Pass: p}.AsMechanism() },
		"SCRAM-SHA-256": func(p string) sasl.Mechanism { return scram.Auth{User: user, Pass: p}.AsSha256Mechanism() },
		"SCRAM-SHA-512": func(p string) sasl.Mechanism { return scram.Auth{User: user, Pass: p}.AsSha512Mechanism() },
	} {
		t.Run(name, func(t *testing.T) {
			logIn := func(password string) error {
				client, err := kgo.NewClient(kgo.SeedBrokers(strings.Split(brokers, ",")...),
					kgo.DialTLSConfig(&tls.Config{RootCAs: roots}), kgo.SASL(mechanism(password)))
				if err != nil {
					t.Fatal(err)
				}
				defer client.Close()
				return client.Ping(t.Context())
			}
			if err := logIn(password); err != nil {
				t.Errorf("right password: %v", err)
			}
			if err := logIn("mistyped"); !errors.Is(err, kerr.SaslAuthenticationFailed) {
				t.Errorf("wrong password: got %v, want SASL_AUTHENTICATION_FAILED", err)
			}
		})
	}
}

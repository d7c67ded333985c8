package main

import (
	"crypto/tls"
	"encoding/pem"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/keyweir/keyweir/internal/dev/testkafka"
)

// secureCluster returns a listener that needs TLS and SCRAM-SHA-512.
func secureCluster(t *testing.T) (brokers, ca, user, password string) {
	if testkafka.Real() {
		data, err := os.ReadFile(os.Getenv("KEYWEIR_TEST_CA_FILE"))
		if err != nil {
			t.Skip("the brokers have no secure listener")
		}
		return os.Getenv("KEYWEIR_TEST_SASL_BROKERS"), string(data), os.Getenv("KEYWEIR_TEST_USER"), os.Getenv("KEYWEIR_TEST_PASSWORD")
	}
	issuer := httptest.NewTLSServer(nil) // for its loopback certificate
	issuer.Close()
	fake, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.TLS(&tls.Config{Certificates: issuer.TLS.Certificates}),
		kfake.EnableSASL(), kfake.Superuser("SCRAM-SHA-512", "operator", "open sesame"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(fake.Close)
	return fake.ListenAddrs()[0], string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: issuer.Certificate().Raw})), "operator", "open sesame"
}

func TestTLSAndSASLComeFromTheEnvironment(t *testing.T) {
	brokers, ca, user, password := secureCluster(t)
	file := filepath.Join(t.TempDir(), "ca.pem")
	t.Setenv("KEYWEIR_BROKERS", " "+brokers+" ")
	t.Setenv("KEYWEIR_TLS_CA", file)
	t.Setenv("KEYWEIR_SASL", " SCRAM_SHA_512")
	t.Setenv("KEYWEIR_USER", user+"\n")
	t.Setenv("KEYWEIR_PASSWORD", password+"\r\n")
	// Only a client that has logged in learns that the group is missing.
	lag := func(args ...string) string {
		return invoke(testkafka.Context(t), append(args, "lag", "no-such-group")...).stderr
	}
	for _, saved := range []string{ca, "\ufeff" + strings.ReplaceAll(ca, "\n", "\r\n"), "  " + strings.ReplaceAll(ca, "\n", " \n  ")} {
		if err := os.WriteFile(file, []byte(saved), 0o600); err != nil {
			t.Fatal(err)
		}
		mustHold(t, lag(), "does not exist")
	}
	mustHold(t, lag("--tls-server-name", "other.invalid"), "not trusted", "--tls-ca")

	t.Setenv("KEYWEIR_PASSWORD", "wrong-secret")
	refusal := lag()
	mustHold(t, refusal, "refused the login", "--sasl")
	if strings.Contains(refusal, "wrong-secret") {
		t.Errorf("the password is in %q", refusal)
	}
}

package realkafka

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"time"
)

// Login is what a client needs to use the SASL_SSL listener, which accepts
// PLAIN, SCRAM-SHA-256 and SCRAM-SHA-512.
type Login struct {
	Brokers  []string // host:port of each node's SASL_SSL listener
	CAFile   string   // PEM certificate to trust, valid for 127.0.0.1 and localhost
	User     string
	Password string

	keystore string
}

// newLogin makes up a password and writes a self-signed certificate into dir.
func newLogin(dir string) (*Login, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: "keyweir test broker"},
		NotBefore:             time.Now().Add(-time.Hour),
		NotAfter:              time.Now().AddDate(1, 0, 0),
		KeyUsage:              x509.KeyUsageDigitalSignature | x509.KeyUsageCertSign,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		IsCA:                  true,
		BasicConstraintsValid: true,
		DNSNames:              []string{"localhost"},
		IPAddresses:           []net.IP{net.IPv4(127, 0, 0, 1)},
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, err
	}
	certPEM := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER})
	keyPEM := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})

	l := &Login{
		CAFile:   filepath.Join(dir, "ca.pem"),
		User:     "keyweir",
		Password: rand.Text(),
		keystore: filepath.Join(dir, "keystore.pem"),
	}
	return l, errors.Join(os.WriteFile(l.CAFile, certPEM, 0o600), os.WriteFile(l.keystore, append(keyPEM, certPEM...), 0o600))
}

func (l *Login) properties() map[string]string {
	const (
		listener = "listener.name.secure."
		scram    = "org.apache.kafka.common.security.scram.ScramLoginModule required;"
		plain    = "org.apache.kafka.common.security.plain.PlainLoginModule required user_%s=%q;"
	)
	return map[string]string{
		listener + "ssl.keystore.type":              "PEM",
		listener + "ssl.keystore.location":          l.keystore,
		listener + "sasl.enabled.mechanisms":        "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
		listener + "plain.sasl.jaas.config":         fmt.Sprintf(plain, l.User, l.Password),
		listener + "scram-sha-256.sasl.jaas.config": scram,
		listener + "scram-sha-512.sasl.jaas.config": scram,
	}
}

// formatArgs put the SCRAM credentials in a new cluster's metadata.
func (l *Login) formatArgs() []string {
	credential := fmt.Sprintf("=[name=%s,password=%s]", l.User, l.Password)
	return []string{"--add-scram", "SCRAM-SHA-256" + credential, "--add-scram", "SCRAM-SHA-512" + credential}
}

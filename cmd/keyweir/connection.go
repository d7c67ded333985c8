package main

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strings"

	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/internal/client"
)

const maxPEMBytes = 4 << 20

// flagNames makes the library's errors speak of flags.
var flagNames = strings.NewReplacer(
	"RootCAs and ServerName in Cluster.TLS", "--tls-ca and --tls-server-name",
	"the mechanism, user and password in Cluster.SASL", "--sasl, --user and KEYWEIR_PASSWORD or KEYWEIR_TOKEN",
	"Cluster.Brokers", "--brokers", "Cluster.TLS", "--tls", "Cluster.SASL", "--sasl",
	"keying: AnalyzerConfig.Fields", "--field", "\n", "; ",
)

type connectionFlags struct {
	Brokers       []string `short:"b" env:"KEYWEIR_BROKERS" aliases:"bootstrap-server" placeholder:"HOST:PORT" help:"Brokers to start from."`
	TLS           bool     `name:"tls" env:"KEYWEIR_TLS" help:"Use TLS. The other --tls flags imply it."`
	TLSCA         string   `name:"tls-ca" env:"KEYWEIR_TLS_CA" placeholder:"FILE" help:"PEM certificates to trust in place of the system's."`
	TLSCert       string   `name:"tls-cert" env:"KEYWEIR_TLS_CERT" placeholder:"FILE" help:"PEM client certificate."`
	TLSKey        string   `name:"tls-key" env:"KEYWEIR_TLS_KEY" placeholder:"FILE" help:"PEM client key, unless it is in the certificate's file."`
	TLSServerName string   `name:"tls-server-name" env:"KEYWEIR_TLS_SERVER_NAME" placeholder:"NAME" help:"Name to expect in the brokers' certificates."`
	SASL          string   `name:"sasl" env:"KEYWEIR_SASL" placeholder:"MECHANISM" help:"plain, scram-sha-256 or scram-sha-512 with the password in KEYWEIR_PASSWORD, or oauthbearer with the token in KEYWEIR_TOKEN."`
	User          string   `env:"KEYWEIR_USER" placeholder:"NAME" help:"SASL user."`
}

func (f *connectionFlags) cluster() (keyweir.Cluster, error) {
	// Every failure comes back as an error, so the client's log would repeat it.
	cluster := keyweir.Cluster{Brokers: f.Brokers, Logger: slog.New(slog.DiscardHandler)}
	brokersErr := client.Validate(cluster)
	if len(f.Brokers) == 0 {
		brokersErr = errors.New("no brokers: pass --brokers HOST:PORT, or set KEYWEIR_BROKERS")
	}
	var tlsErr, saslErr error
	cluster.TLS, tlsErr = f.tlsConfig()
	cluster.SASL, saslErr = f.mechanism()
	return cluster, errors.Join(brokersErr, tlsErr, saslErr)
}

func (f *connectionFlags) tlsConfig() (*tls.Config, error) {
	if !f.TLS && f.TLSCA+f.TLSCert+f.TLSKey+f.TLSServerName == "" {
		return nil, nil
	}
	config := &tls.Config{ServerName: f.TLSServerName}
	if f.TLSCA != "" {
		authorities, err := readPEM(f.TLSCA)
		if err != nil {
			return nil, fmt.Errorf("--tls-ca: %w", err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(authorities) {
			return nil, fmt.Errorf("--tls-ca: %q holds no PEM certificate: export one from a DER, JKS or PKCS#12 file first", f.TLSCA)
		}
	}
	if f.TLSCert == "" {
		if f.TLSKey != "" {
			return nil, errors.New("--tls-key needs --tls-cert")
		}
		return config, nil
	}
	certificate, err := readPEM(f.TLSCert)
	if err != nil {
		return nil, fmt.Errorf("--tls-cert: %w", err)
	}
	key := certificate
	if f.TLSKey != "" {
		if key, err = readPEM(f.TLSKey); err != nil {
			return nil, fmt.Errorf("--tls-key: %w", err)
		}
	}
	pair, err := tls.X509KeyPair(certificate, key)
	if err != nil {
		return nil, fmt.Errorf("--tls-cert and --tls-key must be a PEM certificate and its unencrypted key: %w", err)
	}
	config.Certificates = []tls.Certificate{pair}
	return config, nil
}

// readPEM undoes what editors and pasting do to a PEM file: byte order marks,
// other line ends and indentation.
func readPEM(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close() //nolint:errcheck // only read
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxPEMBytes+1))
	if err != nil {
		return nil, err
	}
	if len(text) > maxPEMBytes {
		return nil, fmt.Errorf("%q is larger than %d MiB: is it a PEM file?", path, maxPEMBytes>>20)
	}
	var clean []byte
	for line := range strings.FieldsFuncSeq(string(text), func(r rune) bool { return r == '\r' || r == '\n' }) {
		clean = append(append(clean, strings.TrimSpace(line)...), '\n')
	}
	return clean, nil
}

func (f *connectionFlags) mechanism() (sasl.Mechanism, error) {
	// Spaces may be part of a password, but a line end comes from a file.
	password := strings.TrimRight(os.Getenv("KEYWEIR_PASSWORD"), "\r\n")
	var mechanism sasl.Mechanism
	switch squeeze(f.SASL) {
	case "":
		if f.User != "" {
			return nil, errors.New("--user needs --sasl: plain, scram-sha-256 or scram-sha-512")
		}
		return nil, nil
	case "oauthbearer":
		token := strings.TrimSpace(os.Getenv("KEYWEIR_TOKEN"))
		if token == "" {
			return nil, errors.New("--sasl oauthbearer needs a token in KEYWEIR_TOKEN")
		}
		return oauth.Auth{Token: token}.AsMechanism(), nil
	case "plain":
		mechanism = plain.Auth{User: f.User, Pass: password}.AsMechanism()
	case "scramsha256":
		mechanism = scram.Auth{User: f.User, Pass: password}.AsSha256Mechanism()
	case "scramsha512":
		mechanism = scram.Auth{User: f.User, Pass: password}.AsSha512Mechanism()
	default:
		return nil, fmt.Errorf("unknown --sasl %q: want plain, scram-sha-256, scram-sha-512 or oauthbearer", f.SASL)
	}
	if f.User == "" || password == "" {
		return nil, errors.New("--sasl needs --user, and a password in KEYWEIR_PASSWORD")
	}
	return mechanism, nil
}

package main

import (
	"fmt"
	"io"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/internal/connect"
)

// flagNames makes the library's errors speak of flags.
var flagNames = strings.NewReplacer(
	"RootCAs and ServerName in Cluster.TLS", "--tls-ca and --tls-server-name",
	"the mechanism, user and password in Cluster.SASL", "--sasl, --user and KEYWEIR_PASSWORD or KEYWEIR_TOKEN",
	"Cluster.Brokers", "--brokers", "Cluster.TLS", "--tls", "Cluster.SASL", "--sasl",
	"DeadLetter.Topic: ", "--dead-letter-topic: ", "keying: AnalyzerConfig.Fields", "--field", "\n", "; ",
)

type connectionFlags struct {
	Brokers       []string `short:"b" env:"KEYWEIR_BROKERS" aliases:"bootstrap-server" placeholder:"HOST:PORT" help:"Brokers to start from."`
	Properties    string   `env:"KEYWEIR_PROPERTIES" aliases:"command-config" placeholder:"FILE" help:"A Java or librdkafka client.properties file."`
	TLS           bool     `name:"tls" env:"KEYWEIR_TLS" help:"Use TLS. The other --tls flags imply it."`
	TLSCA         string   `name:"tls-ca" env:"KEYWEIR_TLS_CA" placeholder:"FILE" help:"PEM certificates to trust in place of the system's."`
	TLSCert       string   `name:"tls-cert" env:"KEYWEIR_TLS_CERT" placeholder:"FILE" help:"PEM client certificate."`
	TLSKey        string   `name:"tls-key" env:"KEYWEIR_TLS_KEY" placeholder:"FILE" help:"PEM client key, unless it is in the certificate's file."`
	TLSServerName string   `name:"tls-server-name" env:"KEYWEIR_TLS_SERVER_NAME" placeholder:"NAME" help:"Name to expect in the brokers' certificates."`
	SASL          string   `name:"sasl" env:"KEYWEIR_SASL" placeholder:"MECHANISM" help:"plain, scram-sha-256 or scram-sha-512 with the password in KEYWEIR_PASSWORD, oauthbearer with the token in KEYWEIR_TOKEN, or aws-msk-iam."`
	User          string   `env:"KEYWEIR_USER" placeholder:"NAME" help:"SASL user."`

	Compression     string `env:"KEYWEIR_COMPRESSION" placeholder:"CODEC" help:"For what is sent: none, gzip, snappy, lz4 or zstd."`
	MaxRequestBytes string `env:"KEYWEIR_MAX_REQUEST_BYTES" placeholder:"N" help:"The largest request that the brokers take."`
}

func (f *connectionFlags) cluster() (keyweir.Cluster, error) {
	settings, err := connect.FromEnv()
	if err != nil {
		return keyweir.Cluster{}, err
	}
	// The parser has given each flag its variable's value, unless the flag was passed.
	set := func(field connect.Field, flag, value string) {
		if value == "" || value != settings[field].Value {
			settings[field] = connect.Setting{Name: flag, Value: value}
		} else {
			settings[field].Name += " (" + flag + ")"
		}
	}
	set(connect.Properties, "--properties", f.Properties)
	set(connect.Brokers, "--brokers", strings.Join(f.Brokers, ","))
	set(connect.TLS, "--tls", map[bool]string{true: "true"}[f.TLS])
	set(connect.CA, "--tls-ca", f.TLSCA)
	set(connect.Cert, "--tls-cert", f.TLSCert)
	set(connect.Key, "--tls-key", f.TLSKey)
	set(connect.ServerName, "--tls-server-name", f.TLSServerName)
	set(connect.SASL, "--sasl", f.SASL)
	set(connect.User, "--user", f.User)
	set(connect.Compression, "--compression", f.Compression)
	set(connect.MaxRequestBytes, "--max-request-bytes", f.MaxRequestBytes)
	if f.SASL == "" && f.Properties == "" {
		// Secrets have no flag, so a shell may hold them for the runs that pass --sasl.
		settings[connect.Password].Value, settings[connect.Token].Value = "", ""
	}
	c, err := settings.Connection()
	// Every failure comes back as an error, so the client's log would repeat it.
	return keyweir.Cluster{Brokers: c.Brokers, TLS: c.TLS, SASL: c.SASL, Options: c.Options, Logger: slog.New(slog.DiscardHandler)}, err
}

// quotaNotice says once that a quota slows the command, whose clients have no log.
type quotaNotice struct {
	stderr io.Writer
	once   sync.Once
}

// OnBrokerThrottle is a [kgo.HookBrokerThrottle].
func (q *quotaNotice) OnBrokerThrottle(kgo.BrokerMetadata, time.Duration, bool) {
	q.once.Do(func() {
		fmt.Fprintln(q.stderr, "keyweir: a broker's quota is throttling this login, so the command takes longer")
	})
}

// Package connect turns settings from outside a program, such as variables, flags and a
// client.properties file, into what a client needs to reach Kafka.
//
// Its errors name settings and do not quote their values, since a slip can put a secret in any of them.
package connect

import (
	"crypto/tls"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
)

// Field is one of the settings.
type Field int

// The settings. docs/connecting.md describes them.
const (
	Properties Field = iota // the path of a file with further settings
	Brokers
	TLS
	CA
	Cert
	Key
	ServerName
	SASL
	User
	Password
	Token
	Compression
	MaxRequestBytes
	ClientID
	Rack
	fieldCount
)

// Setting is a value, which is empty if it is not set, and the name by which the user knows it.
type Setting struct{ Name, Value string }

// Settings has a Setting for each Field.
type Settings [fieldCount]Setting

// Connection is the part of a keyweir.Cluster that settings decide.
type Connection struct {
	Brokers []string
	TLS     *tls.Config
	SASL    sasl.Mechanism
	Options []kgo.Opt
}

// Connection reads the files that s names, and checks the settings.
func (s Settings) Connection() (c Connection, _ error) {
	needsLogin := false
	if path := s[Properties].Value; path != "" {
		file, err := readProperties(path)
		if err == nil {
			err = s.add(file.settings)
		}
		if err != nil {
			return c, fmt.Errorf("%s: %w", s[Properties].Name, err)
		}
		needsLogin = file.needsLogin
	}
	var brokersErr, tlsErr, saslErr, optionsErr error
	c.Brokers, brokersErr = s.brokers()
	c.TLS, tlsErr = s.tlsConfig()
	c.SASL, saslErr = s.mechanism(needsLogin)
	c.Options, optionsErr = s.options()
	if err := errors.Join(brokersErr, tlsErr, saslErr, optionsErr); err != nil {
		return Connection{}, err
	}
	return c, nil
}

// add fills in the settings of a file. Neither side wins a disagreement, because a
// variable left over from another cluster would then send work or a password there.
func (s *Settings) add(file Settings) error {
	for f, theirs := range file {
		switch ours := s[f]; {
		case ours.Value != "" && theirs.Value != "" && !same(Field(f), ours.Value, theirs.Value):
			return fmt.Errorf("%s disagrees with %s: keep one of the two", theirs.Name, ours.Name)
		case ours.Value != "" || theirs.Name == "":
		case theirs.Value != "" || ours.Name == "":
			s[f] = theirs
		default:
			s[f].Name = theirs.Name + " or " + ours.Name
		}
	}
	return nil
}

func same(f Field, a, b string) bool {
	switch f {
	case TLS:
		onA, known := switches[squeeze(a)]
		return known && onA == switches[squeeze(b)]
	case SASL, Compression:
		return squeeze(a) == squeeze(b)
	}
	return a == b
}

func (s Settings) brokers() ([]string, error) {
	if s[Brokers].Value == "" {
		return nil, fmt.Errorf(`no brokers: set %s to "host:port"`, s[Brokers].Name)
	}
	seeds, err := Seeds([]string{s[Brokers].Value})
	if err != nil {
		names := strings.NewReplacer("Cluster.Brokers", s[Brokers].Name, "Cluster.TLS", s[TLS].Name, "Cluster.SASL", s[SASL].Name)
		return nil, errors.New(names.Replace(err.Error()))
	}
	return seeds, nil
}

var compressions = map[string]kgo.CompressionCodec{
	"none": kgo.NoCompression(), "gzip": kgo.GzipCompression(), "snappy": kgo.SnappyCompression(),
	"lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
}

func (s Settings) options() (opts []kgo.Opt, _ error) {
	if name := s[Compression].Value; name != "" {
		codec, ok := compressions[squeeze(name)]
		if !ok {
			return nil, fmt.Errorf("unknown %s: want none, gzip, snappy, lz4 or zstd", s[Compression].Name)
		}
		opts = append(opts, kgo.ProducerBatchCompression(codec))
	}
	if text := s[MaxRequestBytes].Value; text != "" {
		const least, most = 1 << 10, 1 << 30 // franz-go's bounds
		limit, err := strconv.ParseInt(strings.NewReplacer(",", "", "_", "").Replace(text), 10, 64)
		if err != nil || limit < least {
			return nil, fmt.Errorf("bad %s: want a number of bytes, at least %d", s[MaxRequestBytes].Name, least)
		}
		opts = append(opts, kgo.BrokerMaxWriteBytes(int32(min(limit, most))))
	}
	if id := s[ClientID].Value; id != "" {
		opts = append(opts, kgo.ClientID(id))
	}
	if rack := s[Rack].Value; rack != "" {
		opts = append(opts, kgo.Rack(rack))
	}
	return opts, nil
}

// squeeze reduces a name to what tells it apart: "SCRAM_SHA-256" is "scramsha256".
func squeeze(name string) string {
	return strings.NewReplacer(" ", "", "-", "", "_", "").Replace(strings.ToLower(name))
}

package keyweir

import (
	"errors"
	"fmt"

	"github.com/keyweir/keyweir/internal/connect"
)

// ClusterFromEnv returns the cluster that these variables describe, which the keyweir command reads too:
//
//	KEYWEIR_BROKERS                    host:port list
//	KEYWEIR_PROPERTIES                 a file for ClusterFromProperties
//	KEYWEIR_TLS                        true to use TLS, which the next four imply
//	KEYWEIR_TLS_CA                     certificates to trust, as a PEM file's path or text
//	KEYWEIR_TLS_CERT, KEYWEIR_TLS_KEY  client certificate and key, likewise
//	KEYWEIR_TLS_SERVER_NAME            name to expect in the brokers' certificates
//	KEYWEIR_SASL                       plain, scram-sha-256, scram-sha-512, oauthbearer or aws-msk-iam
//	KEYWEIR_USER, KEYWEIR_PASSWORD     for plain and scram
//	KEYWEIR_TOKEN                      for oauthbearer
//	KEYWEIR_COMPRESSION                none, gzip, snappy, lz4 or zstd
//	KEYWEIR_MAX_REQUEST_BYTES          the largest request that the brokers take
//	KEYWEIR_CLIENT_ID, KEYWEIR_RACK    as kgo.ClientID and kgo.Rack
//
// The variables add to the file, and one that disagrees with it is an error. So is a
// security setting that is not understood. No error holds a secret.
func ClusterFromEnv() (Cluster, error) {
	settings, err := connect.FromEnv()
	if err != nil {
		return Cluster{}, fmt.Errorf("keyweir: %w", err)
	}
	return clusterFrom(settings)
}

// ClusterFromProperties returns the cluster that a client.properties file describes, in Java's
// spelling or librdkafka's. It reads the brokers, TLS, the login, compression, the request size
// and the client's ID and rack. It ignores settings for groups, batching, timeouts and a schema
// registry. Any other setting is an error, which holds no secret.
func ClusterFromProperties(path string) (Cluster, error) {
	if path == "" {
		return Cluster{}, errors.New("keyweir: the path of the properties file is empty")
	}
	return clusterFrom(connect.Settings{connect.Properties: {Name: "properties file", Value: path}})
}

func clusterFrom(settings connect.Settings) (Cluster, error) {
	c, err := settings.Connection()
	if err != nil {
		return Cluster{}, fmt.Errorf("keyweir: %w", err)
	}
	return Cluster{Brokers: c.Brokers, TLS: c.TLS, SASL: c.SASL, Options: c.Options}, nil
}

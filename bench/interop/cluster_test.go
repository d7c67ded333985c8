package interop

import (
	"os"
	"strings"
	"testing"

	"github.com/keyweir/keyweir/internal/dev/testkafka"
	"github.com/keyweir/keyweir/rebalance"
)

// realCluster skips the test unless it runs against Kafka itself.
func realCluster(t *testing.T) *testkafka.Cluster {
	t.Helper()
	if !testkafka.Real() {
		t.Skip("needs Kafka: go run ./internal/cmd/kafka -- go -C bench test ./interop")
	}
	t.Parallel()
	return testkafka.New(t)
}

// oldBrokers reports whether the brokers have only classic groups.
func oldBrokers() bool { return strings.HasPrefix(os.Getenv("KEYWEIR_TEST_KAFKA_VERSION"), "3.") }

// clusterFor is realCluster for a test that needs a group protocol.
func clusterFor(t *testing.T, protocol rebalance.Protocol) *testkafka.Cluster {
	t.Helper()
	if protocol == rebalance.KIP848 && oldBrokers() {
		t.Skip("needs KIP-848 groups")
	}
	return realCluster(t)
}

// shareCluster is realCluster for a test that needs share groups.
func shareCluster(t *testing.T) *testkafka.Cluster {
	t.Helper()
	if oldBrokers() {
		t.Skip("needs share groups")
	}
	return realCluster(t)
}

package keyweir_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir"
)

// setenv sets variables, as a deployment would, until the returned function is called.
func setenv(variables map[string]string) (undo func()) {
	for name, value := range variables {
		_ = os.Setenv(name, value)
	}
	return func() {
		for name := range variables {
			_ = os.Unsetenv(name)
		}
	}
}

func ExampleClusterFromEnv() {
	defer setenv(map[string]string{"KEYWEIR_BROKERS": "a.example.com:9093, b.example.com:9093", "KEYWEIR_TLS": "true"})()

	cluster, err := keyweir.ClusterFromEnv()
	if err != nil {
		log.Panic(err)
	}
	fmt.Println(cluster.Brokers, cluster.TLS != nil)
	// Output: [a.example.com:9093 b.example.com:9093] true
}

// Azure Event Hubs needs a connection string, no compression, and small requests.
func ExampleClusterFromEnv_eventHubs() {
	defer setenv(map[string]string{
		"KEYWEIR_BROKERS":           "NAMESPACE.servicebus.windows.net:9093",
		"KEYWEIR_TLS":               "true",
		"KEYWEIR_SASL":              "plain",
		"KEYWEIR_USER":              "$ConnectionString",
		"KEYWEIR_PASSWORD":          "Endpoint=sb://...",
		"KEYWEIR_COMPRESSION":       "none",
		"KEYWEIR_MAX_REQUEST_BYTES": "1000000",
	})()

	cluster, err := keyweir.ClusterFromEnv() // for producers, consumers and their dead letters
	if err != nil {
		log.Panic(err)
	}
	fmt.Println(cluster.SASL.Name(), "with", len(cluster.Options), "options")
	// Output: PLAIN with 2 options
}

func ExampleClusterFromProperties() {
	cluster, err := keyweir.ClusterFromProperties("testdata/client.properties")
	if err != nil {
		log.Panic(err)
	}
	fmt.Println(cluster.Brokers, cluster.TLS != nil, cluster.SASL.Name())
	// Output: [broker.example.com:9092] true PLAIN
}

func ExampleCluster_ClientOptions() {
	broker := kfake.MustCluster()
	defer broker.Close()
	cluster := keyweir.Cluster{Brokers: broker.ListenAddrs(), Options: []kgo.Opt{kgo.BrokerMaxWriteBytes(1_000_000)}}

	opts, err := cluster.ClientOptions()
	if err != nil {
		log.Panic(err)
	}
	admin, err := kadm.NewOptClient(opts...)
	if err != nil {
		log.Panic(err)
	}
	defer admin.Close()
	created, err := admin.CreateTopic(context.Background(), 6, -1, nil, "orders")
	fmt.Println(created.Topic, created.NumPartitions, err)
	// Output: orders 6 <nil>
}

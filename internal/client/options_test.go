package client_test

import (
	"context"
	"crypto/tls"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/internal/client"
	"github.com/keyweir/keyweir/internal/dev/testkafka"
)

// passedOn are the options that reach the clients that they concern.
var passedOn = strings.Fields(`ClientID SoftwareNameAndVersion WithLogger RequestTimeoutOverhead ConnIdleTimeout Dialer DialTimeout
	DialTLSConfig DialTLS MaxVersions MinVersions RetryBackoffFn RequestRetries RetryTimeout RetryTimeoutFn AllowAutoTopicCreation
	BrokerMaxWriteBytes BrokerMaxReadBytes MaxDecompressBatchBytes MetadataMaxAge MetadataMinAge SASL WithHooks
	ConsiderMissingTopicDeletedAfter OnRebootstrapRequired DisableClientMetrics UserMetricsFn AlwaysRetryEOF
	ProducerBatchCompression WithCompressor ProduceRequestTimeout RecordRetries UnknownTopicRetries StopProducerOnDataLossDetected
	ProducerOnDataLossDetected ProducerLinger StreamingCompression
	FetchMaxWait FetchMinBytes Rack BalanceRacks DisableFetchSessions ConsumePreferringLagFn WithDecompressor
	KeepRetryableFetchErrors DisableFetchCRCValidation RecheckPreferredReplicaInterval`)

// refusedOptions has franz-go's own default where keyweir uses another value.
var refusedOptions = map[string]kgo.Opt{
	"SeedBrokers":                         kgo.SeedBrokers("127.0.0.1:2"),
	"WithContext":                         kgo.WithContext(valueContext),
	"WithPools":                           kgo.WithPools(pool{}),
	"DefaultProduceTopic":                 kgo.DefaultProduceTopic("t"),
	"DefaultProduceTopicAlways":           kgo.DefaultProduceTopicAlways(),
	"RequiredAcks":                        kgo.RequiredAcks(kgo.LeaderAck()),
	"DisableIdempotentWrite":              kgo.DisableIdempotentWrite(),
	"MaxProduceRequestsInflightPerBroker": kgo.MaxProduceRequestsInflightPerBroker(5),
	"AllowIdempotentProduceCancellation":  kgo.AllowIdempotentProduceCancellation(),
	"RecordDeliveryTimeout":               kgo.RecordDeliveryTimeout(0),
	"ProducerBatchMaxBytes":               kgo.ProducerBatchMaxBytes(1000012),
	"ProducerBatchMaxBytesFn":             kgo.ProducerBatchMaxBytesFn(func(string) int32 { return 1 << 20 }),
	"MaxBufferedRecords":                  kgo.MaxBufferedRecords(10000),
	"MaxBufferedBytes":                    kgo.MaxBufferedBytes(1 << 20),
	"RecordPartitioner":                   kgo.RecordPartitioner(kgo.UniformBytesPartitioner(64<<10, true, true, nil)),
	"RackAwarePartitioning":               kgo.RackAwarePartitioning(),
	"ManualFlushing":                      kgo.ManualFlushing(),
	"TransactionalID":                     kgo.TransactionalID("x"),
	"TransactionTimeout":                  kgo.TransactionTimeout(time.Second),
	"ConcurrentTransactionsBackoff":       kgo.ConcurrentTransactionsBackoff(time.Second),
	"ConsumeTopics":                       kgo.ConsumeTopics("t"),
	"ConsumePartitions":                   kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{"t": {0: kgo.NewOffset()}}),
	"ConsumeRegex":                        kgo.ConsumeRegex(),
	"ConsumeExcludeTopics":                kgo.ConsumeExcludeTopics("t"),
	"FetchMaxBytes":                       kgo.FetchMaxBytes(50 << 20),
	"FetchMaxPartitionBytes":              kgo.FetchMaxPartitionBytes(2 << 20),
	"MaxConcurrentFetches":                kgo.MaxConcurrentFetches(2),
	"ConsumeStartOffset":                  kgo.ConsumeStartOffset(kgo.NewOffset().AtEnd()),
	"ConsumeResetOffset":                  kgo.ConsumeResetOffset(kgo.NewOffset().AtEnd()),
	"FetchIsolationLevel":                 kgo.FetchIsolationLevel(kgo.ReadUncommitted()),
	"KeepControlRecords":                  kgo.KeepControlRecords(),
	"SessionTimeout":                      kgo.SessionTimeout(time.Minute), // stands for every group option
}

var valueContext = context.WithoutCancel(context.Background())

func TestEveryFranzGoOptionIsPassedOnOrRefused(t *testing.T) {
	dir, err := exec.CommandContext(t.Context(), "go", "list", "-f", "{{.Dir}}", "github.com/twmb/franz-go/pkg/kgo").Output()
	if err != nil {
		t.Fatal(err)
	}
	files, _ := filepath.Glob(filepath.Join(strings.TrimSpace(string(dir)), "*.go"))
	constructor := regexp.MustCompile(`(?m)^func ([A-Z]\w*)\((?:.*|(?:\n\t.*)+\n)\) (|Producer|Consumer|Group)Opt \{`)
	found := 0
	for _, file := range files {
		source, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		for _, match := range constructor.FindAllStringSubmatch(string(source), -1) {
			found++
			if name := match[1]; match[2] != "Group" && refusedOptions[name] == nil && !slices.Contains(passedOn, name) {
				t.Errorf("kgo.%s is new: refuse it in options.go, or check that it works and add it to passedOn", name)
			}
		}
	}
	if found < len(passedOn)+len(refusedOptions) {
		t.Errorf("found only %d options in franz-go's source", found)
	}
}

func TestOptionsThatKeyweirOverridesAreRefusedByName(t *testing.T) {
	for name, opt := range refusedOptions {
		cluster := keyweir.Cluster{Brokers: []string{"127.0.0.1:1"}, Options: []kgo.Opt{opt}}
		wantError(t, client.Validate(cluster), "kgo."+name, "is not allowed")
	}
	both := keyweir.Cluster{Brokers: []string{"127.0.0.1:1"}, TLS: new(tls.Config), Options: []kgo.Opt{kgo.DialTLSConfig(new(tls.Config))}}
	wantError(t, client.Validate(both), "kgo.DialTLSConfig", "Cluster.TLS")
}

func TestOptionsAreNotRefusedForLimitsThatKeyweirReplaced(t *testing.T) {
	cluster := testkafka.Fake(t).Cluster
	for _, c := range []struct {
		name string
		opt  kgo.Opt
		want any
	}{
		{"MetadataMaxAge", kgo.MetadataMaxAge(time.Second), time.Second},
		{"MetadataMaxAge", kgo.MetadataMaxAge(50 * time.Millisecond), 50 * time.Millisecond},
		{"MetadataMinAge", kgo.MetadataMinAge(time.Minute), time.Minute},
		{"BrokerMaxReadBytes", kgo.BrokerMaxReadBytes(40 << 20), int32(40 << 20)},
		{"RequiredAcks", kgo.RequiredAcks(kgo.AllISRAcks()), kgo.AllISRAcks()},
		{"FetchIsolationLevel", kgo.FetchIsolationLevel(kgo.ReadCommitted()), int8(1)},
	} {
		cluster.Options = []kgo.Opt{c.opt}
		cl, err := client.New(cluster, nil)
		if err != nil {
			t.Errorf("%s: %v", c.name, err)
			continue
		}
		if got := cl.OptValue(c.name); got != c.want {
			t.Errorf("%s is %v, want %v", c.name, got, c.want)
		}
		cl.Close()
	}
}

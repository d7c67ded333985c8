package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"reflect"
	"regexp"
	"runtime"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/internal/connect"
)

const (
	// franz-go waits 5 s between refreshes, which is how long a moved leader or
	// a new partition would go unnoticed.
	metadataMinAge = 250 * time.Millisecond
	metadataMaxAge = 30 * time.Second

	useConsumerConfig = "use the fields of consumer.Config and its Rebalance and Share"
	useHandlers       = "a consumer reads the topics of its handlers"
	useBuffer         = "fetches are sized from consumer.Config.BufferBytes"
	useStart          = "set consumer.Config.Start"
	useTopic          = "each record goes to the topic given to producer.For"
	useIdempotence    = "sends are always idempotent and acknowledged by all replicas, which keeps each key in order"
	useNoTransactions = "keyweir decides which of its clients use transactions"
)

// refused maps the options that keyweir overrides, or that would break a
// promise, to what to do instead. Every kgo.GroupOpt is refused too.
var refused = map[string]string{
	"SeedBrokers": "set Cluster.Brokers",
	"WithContext": "cancel the context given to Run, or call Close",
	"WithPools":   "keyweir pools records itself",

	"DefaultProduceTopic":                 useTopic,
	"DefaultProduceTopicAlways":           useTopic,
	"RequiredAcks":                        useIdempotence,
	"DisableIdempotentWrite":              useIdempotence,
	"MaxProduceRequestsInflightPerBroker": useIdempotence,
	"AllowIdempotentProduceCancellation":  "producer.Config.DeliveryTimeout already ends every send",
	"RecordDeliveryTimeout":               "set producer.Config.DeliveryTimeout",
	"ProducerBatchMaxBytes":               "set producer.Config.MaxBatchBytes",
	"ProducerBatchMaxBytesFn":             "set producer.Config.MaxBatchBytes in place of it and of kgo.ProducerBatchMaxBytes, which calls it",
	"MaxBufferedRecords":                  "set producer.Config.MaxBufferedBytes",
	"MaxBufferedBytes":                    "set producer.Config.MaxBufferedBytes",
	"RecordPartitioner":                   "give the topic a keying.Partitioner with Topic.WithPartitioner",
	"RackAwarePartitioning":               "the topic's keying.Partitioner chooses partitions",
	"ManualFlushing":                      "use kgo.ProducerLinger to gather larger batches",
	"TransactionalID":                     useNoTransactions,
	"TransactionTimeout":                  useNoTransactions,
	"ConcurrentTransactionsBackoff":       useNoTransactions,

	"ConsumeTopics":          useHandlers,
	"ConsumePartitions":      useHandlers,
	"ConsumeRegex":           useHandlers,
	"ConsumeExcludeTopics":   useHandlers,
	"FetchMaxBytes":          useBuffer,
	"FetchMaxPartitionBytes": useBuffer,
	"MaxConcurrentFetches":   useBuffer,
	"ConsumeStartOffset":     useStart,
	"ConsumeResetOffset":     useStart,
	"FetchIsolationLevel":    "consumers always read committed records only",
	"KeepControlRecords":     "handlers never get transaction markers",
}

// options returns the options for a client, or says which of the user's is refused.
func options(c keyweir.Cluster, defaults []kgo.Opt) ([]kgo.Opt, error) {
	seeds, err := Seeds(c.Brokers)
	if err != nil {
		return nil, err
	}
	ages, err := inspect(c, seeds)
	if err != nil {
		return nil, err
	}
	opts := slices.Concat([]kgo.Opt{
		kgo.ClientID("keyweir"),
		kgo.WithLogger(logAdapter{Logger(c)}),
		kgo.FetchMaxBytes(MaxFetch),
		kgo.MetadataMinAge(ages.least),
		kgo.MetadataMaxAge(ages.most),
	}, defaults, c.Options, []kgo.Opt{kgo.SeedBrokers(seeds...)})
	if c.TLS != nil {
		opts = append(opts, kgo.DialTLSConfig(c.TLS))
	}
	if c.SASL != nil {
		opts = append(opts, kgo.SASL(c.SASL))
	}
	if err := kgo.ValidateOpts(connect.FitBatches(opts, c.Options)...); err != nil {
		return nil, fmt.Errorf("bad Cluster.Options: %w", err)
	}
	return opts, nil
}

// metadataAges are the default ages, moved so as not to contradict one that the user set.
type metadataAges struct{ least, most time.Duration }

// inspect tries each of the user's options on a client that cannot dial. Options
// are opaque, so their effect is what shows whether they change keyweir's values.
func inspect(c keyweir.Cluster, seeds []string) (metadataAges, error) {
	ages := metadataAges{metadataMinAge, metadataMaxAge}
	if len(c.Options) == 0 {
		return ages, nil
	}
	plain, err := probe(seeds)
	if err != nil {
		return ages, err
	}
	for i, opt := range c.Options {
		if opt == nil {
			return ages, fmt.Errorf("nil option in Cluster.Options[%d]", i)
		}
		name := optionName(opt)
		if _, ok := opt.(kgo.GroupOpt); ok {
			return ages, refusal(name, useConsumerConfig)
		}
		if c.TLS != nil && (name == "DialTLSConfig" || name == "DialTLS" || name == "Dialer") {
			return ages, refusal(name, "Cluster.TLS is set too: keep one of the two")
		}
		tried, err := probe(seeds, opt)
		if err != nil {
			if advice, ok := refused[name]; ok {
				return ages, fmt.Errorf("bad Cluster.Options: %w", refusal(name, advice))
			}
			return ages, fmt.Errorf("bad Cluster.Options: kgo.%s: %w", name, err)
		}
		for _, setting := range slices.Sorted(maps.Keys(refused)) {
			// Functions cannot be compared. ProducerBatchMaxBytes shows this one's effect.
			if setting != "ProducerBatchMaxBytesFn" && !reflect.DeepEqual(tried.OptValues(setting), plain.OptValues(setting)) {
				return ages, refusal(cmp.Or(name, setting), cmp.Or(refused[name], refused[setting]))
			}
		}
		ages.least = min(ages.least, tried.OptValue(kgo.MetadataMaxAge).(time.Duration))
		ages.most = max(ages.most, tried.OptValue(kgo.MetadataMinAge).(time.Duration))
	}
	return ages, nil
}

func refusal(name, advice string) error {
	return errors.New("kgo." + name + " is not allowed in Cluster.Options: " + advice)
}

// probe returns a closed client that has keyweir's values and then opts.
func probe(seeds []string, opts ...kgo.Opt) (*kgo.Client, error) {
	cl, err := kgo.NewClient(slices.Concat([]kgo.Opt{
		kgo.SeedBrokers(seeds...),
		kgo.FetchMaxBytes(MaxFetch),
		kgo.FetchMaxPartitionBytes(MaxPartitionFetch),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.ConsumeStartOffset(kgo.NewOffset().AtStart()),
		kgo.ConsumeResetOffset(kgo.NewOffset().AtStart()),
		// The widest ages that franz-go allows, so that any one of the user's fits.
		kgo.MetadataMinAge(10 * time.Millisecond),
		kgo.MetadataMaxAge(time.Hour),
		// These follow from producer.Config, so they get values that no user would choose.
		kgo.ProducerBatchMaxBytes(513),
		kgo.RecordDeliveryTimeout(time.Second + 1),
		kgo.MaxBufferedRecords(1<<31 - 1),
		kgo.RecordPartitioner(struct{ kgo.Partitioner }{}), // the default one cannot be compared
	}, opts, []kgo.Opt{
		kgo.DialTLSConfig(nil),
		kgo.Dialer(func(context.Context, string, string) (net.Conn, error) { return nil, net.ErrClosed }),
	})...)
	if err == nil {
		cl.Close()
	}
	return cl, err
}

// closureOwner finds "Rack" in a name such as "kgo.Rack.func1", or "main.main.Rack.func2" once inlined.
var closureOwner = regexp.MustCompile(`\.([A-Z]\w*)(?:\.(?:func)?\d+)+$`)

// optionName returns the name of the kgo function that made opt, which is a
// struct that holds one closure. It returns "" for any other shape.
func optionName(opt kgo.Opt) string {
	v := reflect.ValueOf(opt)
	if v.Kind() != reflect.Struct || v.NumField() != 1 || v.Field(0).Kind() != reflect.Func {
		return ""
	}
	if match := closureOwner.FindStringSubmatch(runtime.FuncForPC(v.Field(0).Pointer()).Name()); match != nil {
		return match[1]
	}
	return ""
}

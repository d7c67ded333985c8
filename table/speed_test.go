package table_test

import (
	"fmt"
	"iter"
	"maps"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir/internal/dev/testkafka"
	"github.com/keyweir/keyweir/table"
)

const (
	loadRecords    = 5_000_000
	loadKeys       = 1_000_000
	loadPartitions = 6
)

// BenchmarkLoad reads one topic in each round with Open and with a bare loop, which take
// turns to go first. It logs each round and reports medians. Run it with -benchtime 3x.
func BenchmarkLoad(b *testing.B) {
	kafka := testkafka.New(b)
	topic := kafka.Topic(loadPartitions) // not compacted, so that every round has the same records
	writePrices(kafka, topic)

	var bareRates, tableRates, ratios []float64
	for b.Loop() {
		var bareRate, tableRate float64
		if len(ratios)%2 == 0 {
			bareRate, tableRate = loadBare(b, kafka, topic), loadTable(b, kafka, topic)
		} else {
			tableRate, bareRate = loadTable(b, kafka, topic), loadBare(b, kafka, topic)
		}
		b.Logf("records/s: bare %.0f, table %.0f, ratio %.2f", bareRate, tableRate, tableRate/bareRate)
		bareRates, tableRates, ratios = append(bareRates, bareRate), append(tableRates, tableRate), append(ratios, tableRate/bareRate)
	}
	b.ReportMetric(median(bareRates), "bare-records/s")
	b.ReportMetric(median(tableRates), "table-records/s")
	b.ReportMetric(median(ratios), "table/bare")
	b.ReportMetric(0, "ns/op")
}

// writePrices goes through the keys in turn. A record's price is its number.
func writePrices(kafka *testkafka.Cluster, topic string) {
	records := make([]*kgo.Record, 0, loadKeys/20)
	for n := range loadRecords {
		key := fmt.Appendf(nil, "sku-%d", n%loadKeys)
		records = append(records, &kgo.Record{
			Topic: topic, Partition: int32(n % loadKeys % loadPartitions),
			Key: key, Value: fmt.Appendf(nil, `{"SKU":"%s","Cents":%d}`, key, n),
		})
		if len(records) == cap(records) {
			kafka.Produce(records...)
			records = records[:0]
		}
	}
}

// loadTable returns the records a second that Open reads.
func loadTable(b *testing.B, kafka *testkafka.Cluster, topic string) float64 {
	runtime.GC()
	began := time.Now()
	prices, err := table.Open(b.Context(), kafka.Cluster, Prices.WithName(topic))
	if err != nil {
		b.Fatal(err)
	}
	defer prices.Close()
	took := time.Since(began)
	expectLatest(b, prices.All())
	return loadRecords / took.Seconds()
}

// loadBare returns the records a second that franz-go reads into a map. It decodes with the
// topic's codec, so that the comparison is not one of JSON libraries.
func loadBare(b *testing.B, kafka *testkafka.Cluster, topic string) float64 {
	runtime.GC()
	began := time.Now()
	cl, err := kgo.NewClient(kgo.SeedBrokers(kafka.Brokers...), kgo.ConsumeTopics(topic))
	if err != nil {
		b.Fatal(err)
	}
	defer cl.Close()
	ctx, codec, prices := b.Context(), Prices.Codec(), map[string]Price{}
	for left := loadRecords; left > 0; {
		fetches := cl.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			b.Fatal(err)
		}
		for record := range fetches.RecordsAll() {
			price, err := codec.Decode(ctx, record.Value, record.Headers)
			if err != nil {
				b.Fatal(err)
			}
			prices[string(record.Key)] = price
			left--
		}
	}
	took := time.Since(began)
	expectLatest(b, maps.All(prices))
	return loadRecords / took.Seconds()
}

func expectLatest(b *testing.B, prices iter.Seq2[string, Price]) {
	latest := 0
	for key, price := range prices {
		if price.SKU == key && price.Cents >= loadRecords-loadKeys {
			latest++
		}
	}
	if latest != loadKeys {
		b.Fatalf("%d keys have their latest price, want %d", latest, loadKeys)
	}
}

func median(values []float64) float64 {
	return slices.Sorted(slices.Values(values))[len(values)/2]
}

package main

import (
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir/internal/dev/testkafka"
)

// BenchmarkCommands times each command that reads a whole topic, on a small and
// a large one. Run it with -benchtime 1x.
func BenchmarkCommands(b *testing.B) {
	for _, records := range []int{100_000, 1_000_000} {
		kafka := testkafka.New(b)
		topic, dlq := kafka.Topic(3), kafka.Topic(3)
		const step = 10_000
		for from := 0; from < records; from += step {
			var letters []*kgo.Record
			for i := from; i < from+step; i++ {
				l := letter(dlq, topic, i%3, i, fmt.Sprint("upload-", i%30_000), "it failed")
				l.Value = fmt.Appendf(nil, `{"uploadId":"upload-%d","userId":"user-%d"}`, i%30_000, i%100)
				letters = append(letters, l)
			}
			kafka.Produce(letters...)
		}
		for _, command := range []string{"keys TOPIC --sample 1m", "dlq list TOPIC", "dlq replay TOPIC --again --partitioner origin"} {
			name, _, _ := strings.Cut(command, " TOPIC")
			args := append(strings.Fields(strings.Replace(command, "TOPIC", dlq, 1)), "--brokers", strings.Join(kafka.Brokers, ","))
			b.Run(fmt.Sprint(name, "/", records), func(b *testing.B) {
				for b.Loop() {
					var stderr strings.Builder
					if code := run(b.Context(), args, io.Discard, &stderr); code != 0 {
						b.Fatalf("exit code %d: %s", code, &stderr)
					}
				}
			})
		}
	}
}

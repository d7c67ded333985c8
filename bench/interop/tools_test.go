package interop

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/internal/dev/testkafka"
	"github.com/keyweir/keyweir/rebalance"
)

// The classes behind kafka-consumer-groups.sh and kafka-share-groups.sh.
const (
	consumerGroups = "org.apache.kafka.tools.consumer.group.ConsumerGroupCommand"
	shareGroups    = "org.apache.kafka.tools.consumer.group.ShareGroupCommand"
)

// wantTable runs a tool on the group, and checks columns of each partition's row.
func (g *group) wantTable(want map[string]int, tool string, args ...string) {
	g.t.Helper()
	patience := fmt.Sprint(testkafka.Patience.Milliseconds()) // The default of 5 s is too short for a busy machine.
	out := runJava(g.t, tool, append([]string{"--bootstrap-server", g.Brokers[0], "--group", g.name, "--timeout", patience}, args...)...)
	var header []string
	rows := 0
	// Kafka 3.9 prints a reset's rows with no line ends.
	for line := range strings.Lines(strings.ReplaceAll(out, g.name, "\n"+g.name)) {
		cells := strings.Fields(line)
		if slices.Contains(cells, "PARTITION") {
			header = cells
		}
		if !slices.Contains(cells, g.topic) {
			continue
		}
		rows++
		for column, n := range want {
			if i := slices.Index(header, column); i < 0 || i >= len(cells) || cells[i] != strconv.Itoa(n) {
				g.t.Fatalf("want %s %d in every row:\n%s", column, n, out)
			}
		}
	}
	if rows != groupPartitions {
		g.t.Fatalf("want a row for each of %d partitions:\n%s", groupPartitions, out)
	}
}

// awaitCommits waits until every partition's commit is at offset, and returns one's metadata.
func (g *group) awaitCommits(offset int64) (metadata string) {
	g.t.Helper()
	testkafka.Eventually(g.t, fmt.Sprint("commits at ", offset), func() bool {
		commits, err := g.Admin.FetchOffsets(g.t.Context(), g.name)
		there := 0
		commits.Each(func(c kadm.OffsetResponse) {
			if c.At == offset {
				there, metadata = there+1, c.Metadata
			}
		})
		return err == nil && there == groupPartitions
	})
	return metadata
}

func TestKafkasToolReadsOurOffsetsAndItsResetReplays(t *testing.T) {
	t.Parallel()
	for name, protocol := range map[string]rebalance.Config{"classic": cooperative, "kip848": kip848} {
		t.Run(name, func(t *testing.T) {
			const end, stuckAt = keysInPartition, 2
			g, config := newGroup(t, clusterFor(t, protocol.Protocol)), consumer.Config{Rebalance: protocol}
			g.Produce(g.round()...)

			stuck := g.joinKeyweir(config, func(m message) bool { return m.Offset == stuckAt })
			testkafka.Eventually(t, "all but the stuck records", func() bool { return g.workOf(stuck) == groupPartitions*(end-1) })
			g.leave(stuck)
			if metadata := g.awaitCommits(stuckAt); !strings.HasPrefix(metadata, "kw1:") {
				t.Fatalf("the commit's metadata is %q, want a checkpoint", metadata)
			}
			g.wantTable(map[string]int{"CURRENT-OFFSET": stuckAt, "LAG": end - stuckAt}, consumerGroups, "--describe")

			// A reset to the very offset that is committed differs from it only in the checkpoint.
			g.wantTable(map[string]int{"NEW-OFFSET": stuckAt}, consumerGroups,
				"--reset-offsets", "--topic", g.topic, "--to-offset", strconv.Itoa(stuckAt), "--execute")
			replay := g.joinKeyweir(config, nil)
			g.awaitCommits(end)
			if got, want := g.workOf(replay), groupPartitions*(end-stuckAt); got != want {
				t.Errorf("handled %d records after the reset, want %d: those that the checkpoint had as done too", got, want)
			}
			g.wantTable(map[string]int{"CURRENT-OFFSET": end, "LAG": 0}, consumerGroups, "--describe")
			g.leave(replay)

			g.wantTable(map[string]int{"NEW-OFFSET": 0}, consumerGroups, "--reset-offsets", "--all-topics", "--to-earliest", "--execute")
			replay = g.joinKeyweir(config, nil)
			g.awaitCommits(end)
			if got, want := g.workOf(replay), groupPartitions*end; got != want {
				t.Errorf("handled %d records after a reset to the start, want %d", got, want)
			}
		})
	}
}

func TestKafkasToolDescribesOurShareGroup(t *testing.T) {
	g := newGroup(t, shareCluster(t))
	g.Produce(g.round()...)
	m := g.joinKeyweir(g.shareConfig(), nil)
	g.wantNoLoss()
	g.leave(m)
	g.wantTable(map[string]int{"LAG": 0}, shareGroups, "--describe")
}

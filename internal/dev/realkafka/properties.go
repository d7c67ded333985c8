package realkafka

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"unicode/utf16"
)

// quickProperties shorten the waits that would otherwise set the pace of a test.
// A release ignores the settings that it does not know.
var quickProperties = map[string]string{
	"auto.create.topics.enable": "false",

	"group.initial.rebalance.delay.ms": "0",
	"group.min.session.timeout.ms":     "500",

	"group.consumer.heartbeat.interval.ms":     "300",
	"group.consumer.min.heartbeat.interval.ms": "50",
	"group.consumer.session.timeout.ms":        "6000",
	"group.consumer.min.session.timeout.ms":    "500",
	"group.consumer.assignment.interval.ms":    "0",

	"group.share.heartbeat.interval.ms":       "300",
	"group.share.min.heartbeat.interval.ms":   "50",
	"group.share.session.timeout.ms":          "6000",
	"group.share.min.session.timeout.ms":      "500",
	"group.share.assignment.interval.ms":      "0",
	"group.share.min.record.lock.duration.ms": "1000",

	"transaction.abort.timed.out.transaction.cleanup.interval.ms": "1000",

	// Without the first, retention does not run in a broker's first 30 seconds.
	"log.initial.task.delay.ms":       "500",
	"log.retention.check.interval.ms": "500",
	"log.segment.delete.delay.ms":     "1000",
	"log.cleaner.backoff.ms":          "500",
	"log.cleaner.dedupe.buffer.size":  "8388608",

	// A killed node keeps its partitions, and cannot return, until its session ends.
	"broker.heartbeat.interval.ms": "500",
	"broker.session.timeout.ms":    "5000",

	"num.network.threads": "2",
	"num.io.threads":      "4",
	"background.threads":  "2",
}

// properties returns the whole configuration of one node.
func (c *Cluster) properties(n *node) map[string]string {
	p := maps.Clone(quickProperties)

	count, majority := strconv.Itoa(len(c.nodes)), strconv.Itoa(c.majority())
	for _, key := range []string{
		"default.replication.factor",
		"offsets.topic.replication.factor", "offsets.topic.num.partitions",
		"transaction.state.log.replication.factor", "transaction.state.log.num.partitions",
		"share.coordinator.state.topic.replication.factor", "share.coordinator.state.topic.num.partitions",
	} {
		p[key] = count
	}
	for _, key := range []string{"min.insync.replicas", "transaction.state.log.min.isr", "share.coordinator.state.topic.min.isr"} {
		p[key] = majority
	}

	voters := make([]string, len(c.nodes))
	for i, voter := range c.nodes {
		voters[i] = fmt.Sprintf("%d@%s", voter.id, voter.controller)
	}
	others := ",DIRECT://" + n.direct + ",CONTROLLER://" + n.controller
	if c.login != nil {
		others += ",SECURE://" + n.secure
		maps.Copy(p, c.login.properties())
	}
	p["node.id"] = strconv.Itoa(n.id)
	p["process.roles"] = "broker,controller"
	p["log.dirs"] = filepath.Join(n.dir, "data")
	p["listeners"] = "CLIENT://" + n.client + others
	p["advertised.listeners"] = "CLIENT://" + n.advertised + others
	p["listener.security.protocol.map"] = "CLIENT:PLAINTEXT,DIRECT:PLAINTEXT,CONTROLLER:PLAINTEXT,SECURE:SASL_SSL"
	p["inter.broker.listener.name"] = "DIRECT"
	p["controller.listener.names"] = "CONTROLLER"
	p["controller.quorum.voters"] = strings.Join(voters, ",")

	maps.Copy(p, c.config.Properties)
	return p
}

// encodeProperties writes the format of java.util.Properties.
func encodeProperties(p map[string]string) []byte {
	var out []byte
	for _, key := range slices.Sorted(maps.Keys(p)) {
		out = append(appendEscaped(out, key, ` =:#!\`), '=')
		out = append(appendEscaped(out, p[key], `\`), '\n')
	}
	return out
}

func appendEscaped(out []byte, text, special string) []byte {
	for _, unit := range utf16.Encode([]rune(text)) {
		if unit < ' ' || unit > '~' || strings.ContainsRune(special, rune(unit)) {
			out = fmt.Appendf(out, `\u%04x`, unit)
		} else {
			out = append(out, byte(unit))
		}
	}
	return out
}

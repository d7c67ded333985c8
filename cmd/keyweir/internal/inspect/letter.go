package inspect

import (
	"encoding/binary"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/internal/deadletter"
	"github.com/keyweir/keyweir/internal/replay"
	"github.com/keyweir/keyweir/internal/timestamp"
)

// Letter is a record of a dead-letter topic, with what its headers say.
type Letter struct {
	*kgo.Record
	// Format is "kafka" (which keyweir writes too), "connect", "spring" or "".
	Format string
	Origin Origin
	// Group is the group that gave up on the record, and Message its reason.
	Group, Message string
	// Attempts is how often the record was tried, or -1.
	Attempts int64
	// HeadersOnly is set for a letter that only points to its record, as Kafka's
	// own share-group letters do by default, until that record has been read.
	HeadersOnly bool

	// lacksHeaders is set for a letter into which Kafka copied the key and the value,
	// until the record has been read. Kafka never copies the record's headers.
	lacksHeaders bool
	connector    string // the Connect connector that gave up on the record
}

// Origin is where a record was first written. Unknown parts are "" and -1.
type Origin struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Offset    int64  `json:"offset"`
}

// headerFormat names the headers of one writer of dead letters.
type headerFormat struct {
	name                     string
	topic, partition, offset string
	group, message, attempts string
	connector                string
	binary                   bool // numbers are big-endian, not text
}

var (
	kafkaFormat = headerFormat{
		name: "kafka", topic: deadletter.TopicHeader, partition: deadletter.PartitionHeader, offset: deadletter.OffsetHeader,
		group: deadletter.GroupHeader, message: deadletter.MessageHeader, attempts: deadletter.CountHeader,
	}
	otherFormats = []headerFormat{{
		name: "connect", topic: "__connect.errors.topic", partition: "__connect.errors.partition", offset: "__connect.errors.offset",
		message: "__connect.errors.exception.message", connector: "__connect.errors.connector.name",
	}, {
		name: "spring", topic: "kafka_original-topic", partition: "kafka_original-partition", offset: "kafka_original-offset",
		group: "kafka_dlt-original-consumer-group", message: "kafka_exception-message", binary: true,
	}, {
		name: "spring", topic: "kafka_dlt-original-topic", partition: "kafka_dlt-original-partition", offset: "kafka_dlt-original-offset",
		group: "kafka_dlt-original-consumer-group", message: "kafka_dlt-exception-message", binary: true,
	}}
	// brokerMessages are the reasons that Kafka gives in the letters that it writes for a share group.
	brokerMessages = []string{"Offset rejected by client.", "Offset delivery count exceeded the threshold."}
	// failurePrefixes start the headers that describe a failure and not the record.
	failurePrefixes = []string{"__dlq.errors.", "__connect.errors.", "kafka_dlt-", "kafka_original-", "kafka_exception-", "retry_topic-"}
)

// isUsers reports whether a header belongs to the record, and not to a failure or an earlier replay.
func isUsers(h kgo.RecordHeader) bool {
	startsKey := func(prefix string) bool { return strings.HasPrefix(h.Key, prefix) }
	return h.Key != replay.Header && !slices.ContainsFunc(failurePrefixes, startsKey)
}

func parseLetter(r *kgo.Record) Letter {
	ours := kafkaFormat.parse(r)
	if ours.Origin.Topic != "" && (ours.Group != "" || ours.Message != "") {
		if !slices.ContainsFunc(r.Headers, isUsers) {
			ours.HeadersOnly = r.Key == nil && r.Value == nil
			ours.lacksHeaders = !ours.HeadersOnly && slices.Contains(brokerMessages, ours.Message)
		}
		return ours
	}
	// What is left is at most the origin that an earlier replay passed on. It
	// holds unless the record has since been copied to another topic.
	for _, format := range otherFormats {
		if theirs := format.parse(r); theirs.Origin.Topic != "" {
			if theirs.Origin.Topic == ours.Origin.Topic {
				theirs.Origin = ours.Origin
			}
			return theirs
		}
	}
	return ours
}

// parse takes the first origin and the last failure, since some writers append
// their headers in every round.
func (f *headerFormat) parse(r *kgo.Record) Letter {
	first := func(name string) []byte {
		for _, h := range r.Headers {
			if h.Key == name {
				return h.Value
			}
		}
		return nil
	}
	last := func(name string) []byte {
		if name == "" {
			return nil
		}
		value, _ := keyweir.Headers(r.Headers).Get(name)
		return value
	}
	l := Letter{Record: r, Origin: Origin{string(first(f.topic)), -1, -1}, Attempts: f.number(last(f.attempts), 32)}
	l.Group, l.Message, l.connector = string(last(f.group)), string(last(f.message)), string(last(f.connector))
	if l.Origin.Topic != "" {
		l.Format = f.name
		l.Origin.Partition, l.Origin.Offset = int32(f.number(first(f.partition), 32)), f.number(first(f.offset), 64)
	}
	return l
}

// number returns -1 for anything but a whole number from 0 up.
func (f *headerFormat) number(value []byte, bits int) int64 {
	switch {
	case !f.binary:
		if n, err := strconv.ParseInt(strings.TrimSpace(string(value)), 10, bits); err == nil {
			return max(n, -1)
		}
	case len(value) == 4 && bits == 32:
		return max(int64(int32(binary.BigEndian.Uint32(value))), -1)
	case len(value) == 8 && bits == 64:
		return max(int64(binary.BigEndian.Uint64(value)), -1)
	}
	return -1
}

// Dated reports whether the letter's timestamp is a real time, unlike -1 or a count of seconds.
func (l *Letter) Dated() bool { return timestamp.Plausible(l.Timestamp) }

// failedGroup returns the group that gave up on the record, or "". Connect names
// only the connector, whose group has this name unless it was given another.
func (l *Letter) failedGroup() string {
	if l.Group == "" && l.connector != "" {
		return "connect-" + l.connector
	}
	return l.Group
}

// replayHeaders returns the user's headers, the first origin, and the group that
// the record is for in the topic that it goes to, each once.
func (l *Letter) replayHeaders(topic, group string) []kgo.RecordHeader {
	headers := make([]kgo.RecordHeader, 0, len(l.Headers))
	for _, h := range l.Headers {
		if isUsers(h) {
			headers = append(headers, h)
		}
	}
	if l.Origin.Topic != "" {
		headers = append(headers, kgo.RecordHeader{Key: kafkaFormat.topic, Value: []byte(l.Origin.Topic)})
	}
	if l.Origin.Partition >= 0 {
		headers = append(headers, kgo.RecordHeader{Key: kafkaFormat.partition, Value: strconv.AppendInt(nil, int64(l.Origin.Partition), 10)})
	}
	if l.Origin.Offset >= 0 {
		headers = append(headers, kgo.RecordHeader{Key: kafkaFormat.offset, Value: strconv.AppendInt(nil, l.Origin.Offset, 10)})
	}
	if group != "" {
		headers = append(headers, replay.For(topic, group))
	}
	return headers
}

// detach copies the record, which would otherwise keep its whole fetch in memory.
func (l *Letter) detach() {
	l.Record = &kgo.Record{
		Partition: l.Partition, Offset: l.Offset, Timestamp: l.Timestamp,
		Key: slices.Clone(l.Key), Value: slices.Clone(l.Value), Headers: slices.Clone(l.Headers),
	}
	for i, h := range l.Headers {
		l.Headers[i] = kgo.RecordHeader{Key: strings.Clone(h.Key), Value: slices.Clone(h.Value)}
	}
}

// size is an upper bound on the bytes that the replayed record takes in a batch,
// apart from the names in its replay header.
func (l *Letter) size() int {
	const framing, headerFraming, addedHeaders = 32, 10, 150
	n := len(l.Key) + len(l.Value) + len(l.Origin.Topic) + framing + addedHeaders
	for _, h := range l.Headers {
		n += len(h.Key) + len(h.Value) + headerFraming
	}
	return n
}

// Package inspect holds the logic of the keyweir command: it samples topics,
// explains a group's lag, and lists and replays dead letters. It joins no group,
// and works on topics and groups that other clients wrote.
package inspect

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/internal/client"
)

// parallelReads is how many partitions are read at a time.
const parallelReads = 4

// Conn is a connection to a cluster.
type Conn struct {
	// Progress hears how far a long step has come. Calls never overlap.
	Progress func(step string, done, total int64)

	cluster keyweir.Cluster
	client  *kgo.Client
	admin   *kadm.Client
}

// Dial reaches a broker and logs in.
func Dial(ctx context.Context, cluster keyweir.Cluster) (*Conn, error) {
	cl, err := client.New(cluster, nil)
	if err != nil {
		return nil, err
	}
	if _, err := client.Check(ctx, cl); err != nil {
		cl.Close()
		return nil, err
	}
	return &Conn{Progress: func(string, int64, int64) {}, cluster: cluster, client: cl, admin: kadm.NewClient(cl)}, nil
}

// Close closes the connection.
func (c *Conn) Close() { c.client.Close() }

// span is the offsets from from up to, but not including, to.
type span struct{ from, to int64 }

func (s span) size() int64 { return max(s.to-s.from, 0) }

func (s span) holds(offset int64) bool { return s.from <= offset && offset < s.to }

func totalSize(spans []span) (n int64) {
	for _, s := range spans {
		n += s.size()
	}
	return n
}

// topicLog is a topic as it was at one moment.
type topicLog struct {
	name string
	id   [16]byte
	// spans holds each partition's readable offsets, which end below the first
	// open transaction.
	spans []span
}

func (c *Conn) openLog(ctx context.Context, topic string) (*topicLog, error) {
	found, err := client.Check(ctx, c.client, topic)
	if err != nil {
		return nil, err
	}
	log := &topicLog{name: topic, id: found[topic].ID, spans: make([]span, found[topic].Partitions)}
	starts, err := log.offsets(c.admin.ListStartOffsets(ctx, topic))
	if err != nil {
		return nil, err
	}
	ends, err := log.offsets(c.admin.ListCommittedOffsets(ctx, topic))
	if err != nil {
		return nil, err
	}
	for p := range log.spans {
		log.spans[p] = span{starts[p], ends[p]}
	}
	return log, nil
}

// offsets turns an answer into one offset for each partition. A partition
// without an answer is an error, since it would otherwise pass for empty.
func (l *topicLog) offsets(listed kadm.ListedOffsets, err error) ([]int64, error) {
	if err = errors.Join(err, listed.Error()); err != nil {
		return nil, client.TopicError(l.name, err)
	}
	offsets := make([]int64, len(l.spans))
	for p := range offsets {
		o, ok := listed.Lookup(l.name, int32(p))
		if !ok {
			return nil, fmt.Errorf("topic %q: the brokers gave no offset for partition %d: try again", l.name, p)
		}
		offsets[p] = o.Offset
	}
	return offsets, nil
}

// Bytes is a key or a value. In JSON it is null, a string if it is UTF-8, and
// otherwise an object with the field "base64".
type Bytes []byte

// MarshalJSON writes b without loss.
func (b Bytes) MarshalJSON() ([]byte, error) {
	switch {
	case b == nil:
		return []byte("null"), nil
	case utf8.Valid(b):
		return json.Marshal(string(b))
	}
	return json.Marshal(map[string][]byte{"base64": b})
}

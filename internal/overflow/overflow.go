// Package overflow keeps checkpoints that are too large for a commit in the
// group's own topic. The records are stored data, and are documented in
// docs/formats.md.
//
// Each copy has keys of its own, so no writer's records ever replace another's
// in compaction. A copy is deleted only by the member whose confirmed commit has
// made it obsolete. One that a crash leaves behind goes with the topic's retention.
package overflow

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/internal/checkpoint"
	"github.com/keyweir/keyweir/internal/client"
	"github.com/keyweir/keyweir/internal/fetch"
)

const (
	version   = 1
	saltSize  = 8
	chunkSize = 200 << 10
	// maxSize is far above what a buffer of several gigabytes can hold.
	maxSize = 256 << 20

	// RenewAfter is the age at which a copy in use is written again, so that
	// retention does not take it.
	RenewAfter = time.Hour
)

var topicSettings = map[string]string{
	"cleanup.policy":      "compact,delete",
	"retention.ms":        "1209600000", // twice the default retention of commits
	"delete.retention.ms": "600000",
	"segment.bytes":       "67108864",
	"segment.ms":          "3600000",
}

// ErrGone matches the errors about a copy that waiting will not bring back.
var ErrGone = errors.New("the whole checkpoint is missing or damaged")

// Store writes one group's copies. It connects when it is first used.
type Store struct {
	Cluster keyweir.Cluster
	Group   string
	Topic   string // empty for the default name

	mu sync.Mutex // guards cl
	cl *kgo.Client
}

func topicName(group, name string) string {
	if name == "" {
		return client.OwnTopic(group)
	}
	return name
}

func chunkKey(sum uint64, index int64) []byte {
	return fmt.Appendf(nil, "checkpoint/%016x/%d", sum, index)
}

// Write stores the bytes from [checkpoint.Marshal], and returns once the broker has them.
func (s *Store) Write(ctx context.Context, data []byte) (checkpoint.Pointer, error) {
	cl, err := s.connect(ctx)
	if err != nil {
		return checkpoint.Pointer{}, err
	}
	payload := append(make([]byte, 1+saltSize, 1+saltSize+len(data)), data...)
	payload[0] = version
	_, _ = rand.Read(payload[1:][:saltSize]) // it cannot fail
	at := checkpoint.Pointer{Topic: s.Topic, Sum: xxhash.Sum64(payload)}
	topic := topicName(s.Group, s.Topic)
	var chunks []*kgo.Record
	for ; len(payload) > 0; payload = payload[min(len(payload), chunkSize):] {
		chunks = append(chunks, &kgo.Record{Topic: topic, Key: chunkKey(at.Sum, int64(len(chunks))), Value: payload[:min(len(payload), chunkSize)]})
	}
	if err := produce(ctx, cl, chunks); err != nil {
		s.Close() // a client remembers a recreated topic or a refusal for life
		if errors.Is(err, kerr.TopicAuthorizationFailed) {
			return checkpoint.Pointer{}, fmt.Errorf("cannot write to the group's own topic %q; have an administrator run: %s: %w",
				topic, client.GrantOwnTopic(topic), err)
		}
		return checkpoint.Pointer{}, client.TopicError(topic, err)
	}
	at.First, at.Last = chunks[0].Offset, chunks[len(chunks)-1].Offset
	return at, nil
}

// produce returns when ctx ends. ProduceSync alone would go on waiting behind
// a Delete that the broker has not answered, since that has no deadline.
func produce(ctx context.Context, cl *kgo.Client, chunks []*kgo.Record) error {
	stop := context.AfterFunc(ctx, cl.Close)
	err := cl.ProduceSync(ctx, chunks...).FirstErr()
	if closed := !stop(); closed && (err == nil || errors.Is(err, kgo.ErrClientClosed)) {
		return ctx.Err()
	}
	return err
}

func (s *Store) connect(ctx context.Context) (*kgo.Client, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.cl != nil {
		return s.cl, nil
	}
	cl, err := client.New(s.Cluster, nil, kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0),
		kgo.ProducerBatchMaxBytes(chunkSize+4<<10), kgo.AllowIdempotentProduceCancellation())
	if err != nil {
		return nil, err
	}
	if err := client.EnsureOwnTopic(ctx, cl, topicName(s.Group, s.Topic), topicSettings); err != nil {
		cl.Close()
		return nil, err
	}
	s.cl = cl
	return cl, nil
}

// Delete lets compaction take a copy, and does not wait for that. If it fails,
// retention takes the copy later.
func (s *Store) Delete(at checkpoint.Pointer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.cl == nil || at.Sum == 0 || at.Topic != s.Topic {
		return
	}
	// Other members' records can lie between the chunks, so this may be a few too many.
	for i := range min(at.Last-at.First+1, maxSize/chunkSize) {
		s.cl.TryProduce(context.Background(), &kgo.Record{Topic: topicName(s.Group, s.Topic), Key: chunkKey(at.Sum, i)}, nil)
	}
}

// Close closes the connections. A later Write opens new ones.
func (s *Store) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.cl != nil {
		s.cl.Close()
		s.cl = nil
	}
}

// Read returns the whole checkpoint that a commit's shortened one points to, with
// that one's notes. If it points to none, Read returns it as it is.
func Read(ctx context.Context, cl *kgo.Client, group string, short *checkpoint.Checkpoint) (*checkpoint.Checkpoint, error) {
	if short == nil || short.Notes == nil || short.Notes.Whole.Sum == 0 {
		return short, nil
	}
	at := short.Notes.Whole
	topic := topicName(group, at.Topic)
	size := fetch.Size{Budget: 8 << 20}
	var payload []byte
	chunks := int64(0)
	for from := at.First; from <= at.Last && len(payload) <= maxSize; {
		stretch, err := fetch.Once(ctx, cl, &size, fetch.Partition{Topic: topic}, from)
		switch {
		case errors.Is(err, kerr.OffsetOutOfRange), errors.Is(err, kerr.UnknownTopicOrPartition), errors.Is(err, fetch.ErrAtEnd):
			return nil, fmt.Errorf("%w in topic %q: %w", ErrGone, topic, err)
		case err != nil:
			return nil, client.TopicError(topic, err)
		}
		for _, r := range stretch.Records {
			if r.Offset <= at.Last && string(r.Key) == string(chunkKey(at.Sum, chunks)) {
				payload, chunks = append(payload, r.Value...), chunks+1
			}
		}
		from = stretch.Next
	}
	var whole *checkpoint.Checkpoint
	if len(payload) > saltSize && payload[0] == version && xxhash.Sum64(payload) == at.Sum {
		whole, _ = checkpoint.Unmarshal(payload[1+saltSize:], short.Offset())
	}
	if whole == nil {
		return nil, fmt.Errorf("%w in topic %q", ErrGone, topic)
	}
	whole.Notes = short.Notes
	return whole, nil
}

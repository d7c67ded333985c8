// Package output writes the records that handlers emit: at least once with a
// [Writer], or together with the consumer's progress with [Transactions].
package output

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/internal/client"
	"github.com/keyweir/keyweir/internal/outgoing"
	"github.com/keyweir/keyweir/keying"
)

const (
	// defaultLimit is for a login that may not read a topic's settings. It fits
	// the defaults of Kafka, Redpanda and Event Hubs.
	defaultLimit = 1_000_012
	// overhead is the most that a batch adds to one record, apart from its headers' lengths.
	overhead = 128

	goodFor, badFor = time.Minute, time.Second // how long an answer about a topic is believed
	lookTimeout     = 5 * time.Second
)

// Topics knows which records the brokers would take. Asking before a record counts
// as done makes a bad output the failure of the record that emitted it, and not of
// every transaction that holds it.
type Topics struct {
	Cluster keyweir.Cluster
	Admin   *kgo.Client

	known      sync.Map // topic name to *topic
	anyRefused atomic.Bool
}

type topic struct {
	partitioner atomic.Uint64
	batchLimit  atomic.Int64 // that the latest client has fixed
	facts       atomic.Pointer[facts]
	looking     sync.Mutex // held while the brokers are asked
}

// facts are never changed once they are stored.
type facts struct {
	err error
	rules
	ceiling int // set by a refusal that limit did not foresee; 0 for none
	looked  time.Time
	expires time.Time
	refused map[Origin]refusal
}

// rules are what a topic's settings say of its records.
type rules struct {
	limit  int
	window timeWindow
	unread error // why the settings are not known, if that may pass
}

// most returns the size of the largest batch.
func (f *facts) most() int { return min(f.limit, cmp.Or(f.ceiling, f.limit)) }

func (known *topic) change(change func(*facts)) {
	known.looking.Lock()
	defer known.looking.Unlock()
	f := *known.facts.Load()
	change(&f)
	known.facts.Store(&f)
}

func (t *Topics) topic(name string) *topic {
	known, ok := t.known.Load(name)
	if !ok {
		fresh := new(topic)
		fresh.facts.Store(&facts{rules: rules{limit: defaultLimit}, err: errors.New("it has not been looked up")})
		known, _ = t.known.LoadOrStore(strings.Clone(name), fresh) // the name may be part of a record
	}
	return known.(*topic)
}

// Admit is Check for one new record, and says how its topic's keys are placed. Default: as Java does.
func (t *Topics) Admit(r *kgo.Record, p keying.Partitioner) error {
	known := t.topic(r.Topic)
	if known.partitioner.Load() != uint64(p) {
		known.partitioner.Store(uint64(p))
	}
	return t.check(known, r)
}

// Check returns why the records cannot be written. The error matches [outgoing.ErrTooLarge]
// or [ErrRefused] if a record is at fault, and otherwise its topic is.
func (t *Topics) Check(rs *Records) error {
	records := rs.Unpack()
	for i := range records {
		if err := t.check(t.topic(records[i].Topic), &records[i]); err != nil {
			return err
		}
	}
	return t.Refused(rs)
}

func (t *Topics) check(known *topic, r *kgo.Record) error {
	f := t.factsOf(known, r.Topic)
	size := outgoing.Size(r) + overhead + 10*len(r.Headers)
	if (size > f.most() || f.window.check(r) != nil) && time.Since(f.looked) > badFor {
		f = t.lookAgain(r.Topic) // an operator may have mended the topic
	}
	switch {
	case f.err != nil:
		return f.err
	case size > f.most() && f.unread != nil:
		return fmt.Errorf("reading whether topic %q allows %d bytes: %w", r.Topic, size, f.unread)
	case size > f.most():
		return fmt.Errorf("%w: it takes about %d bytes, and topic %q allows %d: emit less, or raise the topic's max.message.bytes",
			outgoing.ErrTooLarge, size, r.Topic, f.most())
	}
	return f.window.check(r)
}

func (t *Topics) factsOf(known *topic, name string) *facts {
	f := known.facts.Load()
	switch {
	case time.Until(f.expires) > 0:
		return f
	case f.err != nil:
		known.looking.Lock()
	case !known.looking.TryLock():
		return f // another call is asking, and the last answer was good
	}
	defer known.looking.Unlock()
	if f = known.facts.Load(); time.Now().Before(f.expires) {
		return f
	}
	now := *f
	found, refusal, err := t.look(name)
	switch {
	case err == nil && refusal == nil && found.unread != nil:
		now.err, now.unread = nil, found.unread
	case err == nil && refusal == nil:
		if found.limit != f.limit {
			now.ceiling = 0
		}
		now.err, now.rules = nil, found
	case refusal != nil:
		now.err = refusal
	case f.err != nil:
		now.err = fmt.Errorf("looking up topic %q: %w", name, err)
	}
	now.looked, now.expires = time.Now(), time.Now().Add(goodFor)
	if now.err != nil || now.unread != nil {
		now.expires = time.Now().Add(badFor)
	}
	known.facts.Store(&now)
	return &now
}

// look returns an error if the brokers do not answer, and a refusal if they say no.
func (t *Topics) look(name string) (_ rules, refusal, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), lookTimeout)
	defer cancel()
	req := kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &name}}, IncludeTopicAuthorizedOperations: true}
	resp, err := req.RequestWith(ctx, t.Admin)
	if err != nil {
		return rules{}, nil, err
	}
	for _, found := range resp.Topics {
		// Brokers that do not list the operations give a negative number or zero.
		mayNotWrite := found.AuthorizedOperations > 0 && found.AuthorizedOperations&(1<<kmsg.ACLOperationWrite) == 0
		if err := kerr.ErrorForCode(found.ErrorCode); err != nil {
			return rules{}, client.TopicError(name, err), nil
		} else if mayNotWrite {
			return rules{}, client.TopicError(name, kerr.TopicAuthorizationFailed), nil
		}
	}
	settings, err := client.Settings(ctx, t.Admin, kmsg.ConfigResourceTypeTopic, name)
	// A lasting refusal leaves the defaults, since a login may only be allowed to write.
	if refused, ok := errors.AsType[*kerr.Error](err); err != nil && (!ok || refused.Retriable) {
		return rules{unread: err}, nil, nil
	}
	limit, _ := strconv.Atoi(settings["max.message.bytes"].Value)
	return rules{limit: cmp.Or(limit, defaultLimit), window: timeWindowOf(settings)}, nil, nil
}

// lookAgain replaces what is known of a topic, however fresh that is.
func (t *Topics) lookAgain(name string) *facts {
	known := t.topic(name)
	known.change(func(f *facts) { f.expires = time.Time{} })
	return t.factsOf(known, name)
}

// learn corrects what is known of a topic after a write to it has failed.
func (t *Topics) learn(name string, err error) {
	known := t.topic(name)
	f, used := t.lookAgain(name), int(known.batchLimit.Load())
	tooLarge := errors.Is(err, kerr.MessageTooLarge) || errors.Is(err, kerr.RecordListTooLarge)
	if tooLarge && used == batchLimit(f) { // the settings do not show the real limit
		known.change(func(f *facts) { f.ceiling = max(1<<10, used*3/4) })
	}
}

func batchLimit(f *facts) int { return min(max(f.most(), 512), 64<<20) }

// connect makes a client that writes by what is known. It fixes a topic's batch
// limit at its first record, so a refusal calls for a new client.
func (t *Topics) connect(more ...kgo.Opt) (*kgo.Client, error) {
	return client.New(t.Cluster, []kgo.Opt{kgo.ProducerLinger(0)}, append([]kgo.Opt{
		kgo.RecordPartitioner(kgo.BasicConsistentPartitioner(func(name string) func(*kgo.Record, int) int {
			known := t.topic(name)
			return func(r *kgo.Record, n int) int {
				return keying.Partitioner(known.partitioner.Load()).Partition(r.Key, n)
			}
		})),
		kgo.ProducerBatchMaxBytesFn(func(name string) int32 {
			known := t.topic(name)
			limit := batchLimit(known.facts.Load())
			known.batchLimit.Store(int64(limit))
			return int32(limit)
		}),
		kgo.MaxBufferedRecords(1 << 30), // the consumer's buffer bounds them
		kgo.MaxBufferedBytes(0),
	}, more...)...)
}

package checkpoint

import (
	"cmp"
	"encoding/base64"
	"encoding/binary"
	"hash/crc32"
	"math"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"
)

const (
	prefix = "kw1:"

	// MaxSize is the brokers' default limit on commit metadata, and the most
	// that Decode reads.
	MaxSize = 4096

	kindOffset = 0
	kindRun    = 1
	kindKey    = 2

	// maxOffset leaves room for an entry's kind in the low bits of its delta.
	maxOffset = 1 << 61
)

var encoding = base64.RawURLEncoding.Strict()

// Log identifies the topic that a checkpoint is about.
type Log struct {
	Cluster uint32
	Topic   uint64
}

// LogOf identifies a topic by its cluster's ID and its own.
func LogOf(clusterID string, topicID [16]byte) Log {
	return Log{Cluster: uint32(xxhash.Sum64String(clusterID)), Topic: xxhash.Sum64(topicID[:])}
}

type entry struct {
	from int64
	kind uint64
	arg  uint64 // a run's length, or a key's hash
}

// Encode returns the metadata to commit with c.Offset(), in at most limit
// bytes. If c does not fit, its horizon is lowered and whole is false: finished
// records above the new horizon will be repeated. c must be normalized.
func Encode(c *Checkpoint, log Log, limit int) (metadata string, whole bool) {
	return NewEncoder(c, log).Encode(limit)
}

// Marshal returns the bytes that Encode would put in base64, with no limit on their size.
func Marshal(c *Checkpoint, log Log) []byte { return NewEncoder(c, log).Marshal() }

// Encoder writes one checkpoint several times, and sorts its entries only once.
// The checkpoint's Notes may change in between, and nothing else.
type Encoder struct {
	c       *Checkpoint
	log     Log
	entries []entry
}

// NewEncoder returns the encoder of c, which must be normalized.
func NewEncoder(c *Checkpoint, log Log) Encoder {
	entries := make([]entry, 0, len(c.Runs)+len(c.Keys))
	for _, run := range c.Runs {
		if run.To == run.From+1 {
			entries = append(entries, entry{run.From, kindOffset, 0})
		} else {
			entries = append(entries, entry{run.From, kindRun, uint64(run.To - run.From)})
		}
	}
	for hash, first := range c.Keys {
		entries = append(entries, entry{first, kindKey, hash})
	}
	slices.SortFunc(entries, func(a, b entry) int {
		if a.from != b.from {
			return cmp.Compare(a.from, b.from)
		}
		return cmp.Or(cmp.Compare(a.kind, b.kind), cmp.Compare(a.arg, b.arg))
	})
	return Encoder{c, log, entries}
}

// Encode is the function [Encode].
func (enc Encoder) Encode(limit int) (metadata string, whole bool) {
	raw, whole := enc.marshal(encoding.DecodedLen(max(0, min(limit, MaxSize)-len(prefix))))
	if raw == nil {
		return "", whole
	}
	return prefix + encoding.EncodeToString(raw), whole
}

// Marshal is the function [Marshal].
func (enc Encoder) Marshal() []byte {
	raw, _ := enc.marshal(math.MaxInt)
	return raw
}

func (enc Encoder) marshal(limit int) (raw []byte, whole bool) {
	c, log, offset := enc.c, enc.log, enc.c.Horizon
	if len(enc.entries) > 0 {
		offset = min(offset, enc.entries[0].from)
	}
	header := func(horizon int64) []byte {
		b := binary.BigEndian.AppendUint32(nil, log.Cluster)
		b = binary.BigEndian.AppendUint64(b, log.Topic)
		b = binary.AppendUvarint(b, uint64(offset))
		b = binary.AppendUvarint(b, uint64(horizon-offset))
		return binary.AppendUvarint(b, uint64(int64(c.Epoch)+1))
	}
	notes := func(b []byte, previous, horizon int64) []byte {
		for _, hash := range c.Notes.hashes() {
			b, previous = entry{horizon, kindKey, hash}.append(b, previous), horizon
		}
		return b
	}
	room := limit - len(notes(header(c.Horizon), offset, c.Horizon)) - crc32.Size
	if room < 0 {
		return nil, offset == c.Horizon
	}
	var body []byte
	horizon, previous := c.Horizon, offset
	for _, e := range enc.entries {
		longer := e.append(body, previous)
		if len(longer) > room {
			horizon = e.from
			break
		}
		body, previous = longer, e.from
	}
	raw = notes(append(header(horizon), body...), previous, horizon)
	return binary.BigEndian.AppendUint32(raw, crc32.ChecksumIEEE(raw)), horizon == c.Horizon
}

func (e entry) append(b []byte, previous int64) []byte {
	b = binary.AppendUvarint(b, uint64(e.from-previous)<<2|e.kind)
	switch e.kind {
	case kindRun:
		b = binary.AppendUvarint(b, e.arg)
	case kindKey:
		b = appendHash(b, e.arg)
	}
	return b
}

func appendHash(b []byte, hash uint64) []byte {
	return binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint16(b, uint16(hash>>32)), uint32(hash))
}

// Decode reads the metadata that was committed with offset. It returns nil for
// anything unreadable, foreign or meant for another offset, which means that
// nothing at or above offset is done. The caller compares the Log.
func Decode(metadata string, offset int64) (*Checkpoint, Log) {
	text, ours := strings.CutPrefix(metadata, prefix)
	if !ours || len(metadata) > MaxSize {
		return nil, Log{}
	}
	raw, err := encoding.DecodeString(text)
	if err != nil {
		return nil, Log{}
	}
	return Unmarshal(raw, offset)
}

// Unmarshal is Decode for the bytes from Marshal.
func Unmarshal(raw []byte, offset int64) (*Checkpoint, Log) {
	const logSize = 12
	if len(raw) < logSize+crc32.Size {
		return nil, Log{}
	}
	raw, sum := raw[:len(raw)-crc32.Size], raw[len(raw)-crc32.Size:]
	if crc32.ChecksumIEEE(raw) != binary.BigEndian.Uint32(sum) {
		return nil, Log{}
	}
	log := Log{binary.BigEndian.Uint32(raw), binary.BigEndian.Uint64(raw[4:])}
	r := reader{rest: raw[logSize:]}
	at := r.number(maxOffset)
	c := &Checkpoint{Horizon: at + r.number(maxOffset-at)}
	c.Epoch = int32(r.number(math.MaxInt32) - 1)
	if at != offset {
		return nil, Log{}
	}
	var atHorizon []uint64
	for len(r.rest) > 0 {
		tag := r.number(math.MaxInt64)
		if at += tag >> 2; at > c.Horizon {
			return nil, Log{}
		}
		switch tag & 3 {
		case kindOffset:
			c.HoldOffset(at)
		case kindRun:
			c.Runs = append(c.Runs, Run{at, at + max(1, r.number(maxOffset))})
		case kindKey:
			if hash := r.hash(); at < c.Horizon {
				c.HoldKey(hash, at)
			} else {
				atHorizon = append(atHorizon, hash)
			}
		default:
			r.fail()
		}
	}
	if i := slices.Index(atHorizon, notesMark); i >= 0 {
		c.Notes = notesFrom(atHorizon[i+1:])
	}
	c.Normalize()
	// The committed offset is unfinished by definition.
	if r.failed || c.Offset() != offset {
		return nil, Log{}
	}
	return c, log
}

// reader yields zeros once it has failed.
type reader struct {
	rest   []byte
	failed bool
}

func (r *reader) fail() { r.rest, r.failed = nil, true }

func (r *reader) number(most int64) int64 {
	v, n := binary.Uvarint(r.rest)
	if n <= 0 || v > uint64(most) {
		r.fail()
		return 0
	}
	r.rest = r.rest[n:]
	return int64(v)
}

func (r *reader) hash() uint64 {
	if len(r.rest) < 6 {
		r.fail()
		return 0
	}
	hash := uint64(binary.BigEndian.Uint16(r.rest))<<32 | uint64(binary.BigEndian.Uint32(r.rest[2:]))
	r.rest = r.rest[6:]
	return hash
}

package registry

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/keyweir/keyweir"
)

// Format is what follows the schema ID in a record. Its functions are called
// from many goroutines at once.
type Format[V any] struct {
	// Schema is what values are written with. A codec whose Schema has only a
	// Type can decode but not encode.
	Schema sr.Schema

	// Append appends the encoding of value to dst.
	Append func(dst []byte, value V) ([]byte, error)

	// Reader returns the function that decodes values written with the given
	// schema, or an error if it cannot read them. For Avro, imports holds the
	// schemas that writer refers to, each after those it refers to itself.
	Reader func(writer string, imports []string) (func(payload []byte) (V, error), error)
}

// New returns a codec that puts the schema's ID before each value. It does not
// reach the registry until it is used.
func New[V any](cfg Config, format Format[V]) (keyweir.Codec[V], error) {
	c, err := newCodec(cfg, format, fetchTimeout)
	if err != nil {
		return nil, err
	}
	return c, nil
}

// newCodec returns a codec whose callers wait up to maxWait for each lookup.
func newCodec[V any](cfg Config, format Format[V], maxWait time.Duration) (*codec[V], error) {
	cfg.Subject = strings.TrimSpace(cfg.Subject)
	cfg.Patience = cmp.Or(cfg.Patience, 30*time.Second)
	if err := cfg.validate(); err != nil {
		return nil, err
	}
	if format.Append == nil || format.Reader == nil {
		return nil, errors.New("registry: nil Format.Append or Format.Reader")
	}
	c := &codec[V]{cfg: cfg, format: format, doubts: newDoubts(cfg.Patience)}
	c.ownID = newCache(c.fetchOwnID, maxWait)
	c.writers = newCache(c.fetchWriter, maxWait)
	c.inSubject = newCache(c.findInSubject, maxWait)
	return c, nil
}

// schemaHeader is where Confluent's newer clients can name the schema, in place
// of a prefix to the value.
const schemaHeader = "__value_schema_id"

// wire is Confluent's framing. It has no state.
var wire sr.ConfluentHeader

// schemaID names a schema by number or, from schemaHeader, by GUID.
type schemaID struct {
	number int
	guid   string
}

func (id schemaID) String() string { return cmp.Or(id.guid, strconv.Itoa(id.number)) }

type codec[V any] struct {
	cfg       Config
	format    Format[V]
	ownID     *cache[string, int]
	writers   *cache[schemaID, *writer[V]]
	inSubject *cache[schemaID, struct{}]
	doubts    *doubts
	proven    atomic.Bool // a record has been read with one of this registry's schemas
}

// A writer is the schema that the registry has under an ID. If none of its values
// can be read, read says why.
type writer[V any] struct {
	schema  sr.Schema
	foreign *foreignSchema // in place of schema
	read    func(payload []byte) (V, error)
	proven  atomic.Bool // a record has been read with this schema
}

func (c *codec[V]) Encode(ctx context.Context, value V, headers keyweir.Headers) ([]byte, keyweir.Headers, error) {
	if c.format.Schema.Schema == "" {
		return nil, nil, errors.New("registry: this codec was made without a schema, so it can only decode")
	}
	id, err := c.ownID.get(ctx, c.cfg.Subject)
	if errors.Is(err, errRefused) {
		return nil, nil, err
	}
	if err != nil {
		return nil, nil, unavailable(err)
	}
	data, _ := wire.AppendEncode(make([]byte, 0, 128), id, nil) // never fails
	if data, err = c.format.Append(data, value); err != nil {
		return nil, nil, err
	}
	if _, ok := headers.Get(schemaHeader); ok {
		// Passed on from another record, it would overrule the prefix.
		headers = slices.DeleteFunc(slices.Clone(headers), func(h keyweir.Header) bool { return h.Key == schemaHeader })
	}
	return data, headers, nil
}

func (c *codec[V]) Decode(ctx context.Context, data []byte, headers keyweir.Headers) (zero V, _ error) {
	id, payload, err := unframe(data, headers)
	if err != nil {
		return zero, err
	}
	w, err := c.writers.get(ctx, id)
	if errors.Is(err, errNotRegistered) {
		return zero, c.doubt(id, payload, err)
	}
	if err != nil {
		return zero, unavailable(err)
	}
	value, err := w.read(payload)
	if err != nil {
		return zero, c.blame(ctx, id, w, payload, err)
	}
	if !w.proven.Load() { // Writing these for each record would slow parallel callers.
		w.proven.Store(true)
		c.proven.Store(true)
	}
	return value, nil
}

func unframe(data []byte, headers keyweir.Headers) (schemaID, []byte, error) {
	if header, _ := headers.Get(schemaHeader); len(header) > 0 {
		if guid, indexes, err := wire.DecodeGUID(header); err == nil {
			return schemaID{guid: guid}, slices.Concat(indexes, data), nil
		}
		if id, indexes, err := unframe(header, nil); err == nil {
			return id, slices.Concat(indexes, data), nil
		}
		return schemaID{}, nil, errors.New("registry: the " + schemaHeader + " header holds no schema GUID or ID")
	}
	number, payload, err := wire.DecodeID(data)
	if err != nil || number <= 0 || number > math.MaxInt32 {
		return schemaID{}, nil, errors.New("registry: the data does not start with a zero byte and a schema ID")
	}
	return schemaID{number: number}, payload, nil
}

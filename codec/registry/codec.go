package registry

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"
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
	cfg.Subject = strings.TrimSpace(cfg.Subject)
	cfg.Patience = cmp.Or(cfg.Patience, 30*time.Second)
	if err := cfg.validate(); err != nil {
		return nil, err
	}
	if format.Append == nil || format.Reader == nil {
		return nil, errors.New("registry: nil Format.Append or Format.Reader")
	}
	c := &codec[V]{cfg: cfg, format: format, doubts: newDoubts(cfg.Patience)}
	c.ownID, c.readers = newCache(c.fetchOwnID), newCache(c.fetchReader)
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
	cfg     Config
	format  Format[V]
	ownID   *cache[string, int]
	readers *cache[schemaID, func([]byte) (V, error)]
	doubts  *doubts
}

func (c *codec[V]) Encode(ctx context.Context, value V, headers keyweir.Headers) ([]byte, keyweir.Headers, error) {
	if c.format.Schema.Schema == "" {
		return nil, nil, errors.New("registry: this codec was made without a schema, so it can only decode")
	}
	id, err := c.ownID.get(ctx, c.cfg.Subject)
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
	read, err := c.readers.get(ctx, id)
	switch {
	case err == nil:
		return read(payload)
	case errors.Is(err, ErrUnknownSchema) && c.doubts.giveUp(id, payload):
		return zero, err
	}
	return zero, unavailable(err)
}

func unframe(data []byte, headers keyweir.Headers) (schemaID, []byte, error) {
	if header, ok := headers.Get(schemaHeader); ok {
		guid, indexes, err := wire.DecodeGUID(header)
		if err != nil {
			return schemaID{}, nil, errors.New("registry: the " + schemaHeader + " header holds no schema GUID")
		}
		return schemaID{guid: guid}, slices.Concat(indexes, data), nil
	}
	number, payload, err := wire.DecodeID(data)
	if err != nil || number <= 0 || number > math.MaxInt32 {
		return schemaID{}, nil, errors.New("registry: the value does not start with a zero byte and a schema ID")
	}
	return schemaID{number: number}, payload, nil
}

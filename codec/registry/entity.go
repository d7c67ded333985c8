package registry

import (
	"context"
	"time"

	"github.com/keyweir/keyweir/keying"
)

// keyWait is how long an entity waits for the registry. It has no context to end
// the wait, and a consumer that is stopping must not be held for long.
const keyWait = 3 * time.Second

// NewEntity returns an entity whose keys start with a schema ID. Its errors are
// those of a codec, so in an outage they wrap keyweir.ErrUnavailable. It waits
// up to three seconds for a lookup, which then goes on for the next call.
//
// The format must give equal bytes for equal IDs, and must refuse a key of another
// shape. No ID counts as empty. The schema ID is part of the key, so a new version
// of the key's schema moves each entity, as any change of its key does.
func NewEntity[K any](name string, cfg Config, format Format[K]) (keying.Entity[K], error) {
	c, err := newCodec(cfg, format, keyWait)
	if err != nil {
		return keying.Entity[K]{}, err
	}
	encode := func(id K) ([]byte, error) {
		key, _, err := c.Encode(context.Background(), id, nil)
		return key, err
	}
	return keying.Custom(name, encode, func(key []byte) (K, error) { return c.Decode(context.Background(), key, nil) }), nil
}

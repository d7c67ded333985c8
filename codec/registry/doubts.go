package registry

import (
	"errors"
	"hash/crc32"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

// ErrUnknownSchema says that the registry does not know a record's schema ID,
// or that the codec cannot read the schema it has under that ID. The package's
// documentation says when such a record counts as corrupt.
var ErrUnknownSchema = errors.New("unknown schema")

// maxVerdicts lets several handlers, or a redelivery, give up on one record,
// but not on a topic whose values are all alike.
const maxVerdicts = 16

// doubts tells a corrupt record from a registry that lacks a schema in real use.
type doubts struct {
	patience time.Duration
	mu       sync.Mutex // guards byID and its values
	byID     *simplelru.LRU[schemaID, *doubt]
}

type doubt struct {
	since    time.Time
	verdicts int
	record   uint32 // checksum of the payload given up on
}

func newDoubts(patience time.Duration) *doubts {
	byID, _ := simplelru.NewLRU[schemaID, *doubt](10*cacheSize, nil) // fails only for a bad size
	return &doubts{patience: patience, byID: byID}
}

// giveUp reports whether this record, whose schema is unknown, counts as corrupt.
func (ds *doubts) giveUp(id schemaID, payload []byte) bool {
	record := crc32.ChecksumIEEE(payload)
	ds.mu.Lock()
	defer ds.mu.Unlock()
	d, ok := ds.byID.Get(id)
	if !ok {
		ds.byID.Add(id, &doubt{since: time.Now()})
		return false
	}
	if time.Since(d.since) < ds.patience || d.verdicts == maxVerdicts || d.verdicts > 0 && d.record != record {
		return false
	}
	d.record = record
	d.verdicts++
	return true
}

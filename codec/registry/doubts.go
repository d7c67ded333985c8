package registry

import (
	"hash/crc32"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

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
	record   uint32 // checksum of the first payload
	inUse    bool   // another payload has had the ID too
}

func newDoubts(patience time.Duration) *doubts {
	byID, _ := simplelru.NewLRU[schemaID, *doubt](10*cacheSize, nil) // fails only for a bad size
	return &doubts{patience: patience, byID: byID}
}

// giveUp reports whether this record, whose schema ID is in doubt, counts as corrupt.
// Corruption seldom repeats itself, so an ID on two different records never does.
func (ds *doubts) giveUp(id schemaID, payload []byte, registryProven bool) bool {
	record := crc32.ChecksumIEEE(payload)
	ds.mu.Lock()
	defer ds.mu.Unlock()
	d, ok := ds.byID.Get(id)
	if !ok {
		ds.byID.Add(id, &doubt{since: time.Now(), record: record})
		return false
	}
	d.inUse = d.inUse || d.record != record
	if !registryProven || d.inUse || time.Since(d.since) < ds.patience || d.verdicts == maxVerdicts {
		return false
	}
	d.verdicts++
	return true
}

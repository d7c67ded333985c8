package trial

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"time"
)

// Event is a record's value. Raw, it is the four numbers in little-endian order
// and then the padding.
type Event struct {
	ID    uint32 `json:"id"`    // position in the whole stream
	Chain uint32 `json:"chain"` // the records that must stay in order: usually the key's number
	Seq   uint32 `json:"seq"`   // position in the chain
	Marks uint32 `json:"marks"`
	Pad   string `json:"pad"`
}

// Purchase is an event with the mix of fields that services really send.
type Purchase struct {
	Event
	Status   string    `json:"status"`
	Total    float64   `json:"total"`
	Paid     bool      `json:"paid"`
	PlacedAt time.Time `json:"placedAt"`
	Items    []item    `json:"items"`
}

type item struct {
	SKU      string `json:"sku"`
	Quantity int    `json:"qty"`
}

// The bits of Event.Marks. They have an effect only if the Spec says so.
const (
	markSlow = 1 << iota
	markFails
	markCrowd
)

const (
	rawHeader      = 16
	jsonHeader     = 56 // roughly, since the numbers vary in length
	purchaseHeader = jsonHeader + 125
)

// Flaky reports whether a key is in the fifth of keys whose records can fail.
// Half of their records do, which makes a tenth of all.
func Flaky(key uint32) bool { return key%5 == 4 }

// Marks returns the marks of a record. Each hundred records hold exactly one
// slow one, so that a short window sees the same share as a long one.
func Marks(id, key uint32) uint32 {
	var marks uint32
	if id%100 == scramble(id/100)%100 {
		marks |= markSlow
	}
	if Flaky(key) && scramble(id)&1 == 0 {
		marks |= markFails
	}
	return marks
}

func scramble(n uint32) uint32 {
	x := (uint64(n) + 1) * 0x9e3779b97f4a7c15
	return uint32((x ^ x>>32) * 0x9e3779b97f4a7c15 >> 32)
}

// KeyName returns the record key of a key's number.
func KeyName(key uint32) string { return "key-" + strconv.FormatUint(uint64(key), 10) }

// Encode returns e's bytes in newly allocated memory.
func (d *Data) Encode(e Event) []byte {
	if d.Purchases {
		value, _ := json.Marshal(Purchase{e, "CONFIRMED", 149.95, true, time.Unix(1_700_000_000, 0).UTC(), []item{{"KB-1042-BLK", 1}}})
		return value
	}
	if d.JSON {
		value, _ := json.Marshal(e) // numbers and a string always encode
		return value
	}
	value := make([]byte, 0, rawHeader+len(e.Pad))
	for _, n := range [...]uint32{e.ID, e.Chain, e.Seq, e.Marks} {
		value = binary.LittleEndian.AppendUint32(value, n)
	}
	return append(value, e.Pad...)
}

// Decode reads a value, leaving out the padding of a raw one. A value that the
// benchmark did not write panics, which fails the trial.
func (d *Data) Decode(value []byte) Event {
	if d.Purchases {
		return decodeJSON[Purchase](value).Event
	}
	if d.JSON {
		return decodeJSON[Event](value)
	}
	le := binary.LittleEndian
	return Event{ID: le.Uint32(value), Chain: le.Uint32(value[4:]), Seq: le.Uint32(value[8:]), Marks: le.Uint32(value[12:])}
}

func decodeJSON[V any](value []byte) (e V) {
	if err := json.Unmarshal(value, &e); err != nil {
		panic(fmt.Errorf("damaged value: %w", err))
	}
	return e
}

// Padding returns the function that pads each record to d.ValueBytes, with text
// that compresses about threefold unless d.Blank is set.
func (d *Data) Padding() func(id uint32) string {
	size := d.ValueBytes - rawHeader
	if d.JSON {
		size = d.ValueBytes - jsonHeader
	}
	if d.Purchases {
		size = d.ValueBytes - purchaseHeader
	}
	if d.Blank {
		blank := strings.Repeat("x", size)
		return func(uint32) string { return blank }
	}
	const choices = 1 << 20
	random := rand.New(rand.NewPCG(1, 1))
	var words strings.Builder
	for words.Len() < choices+size {
		words.WriteString(strconv.FormatUint(uint64(scramble(random.Uint32N(256))), 36))
		words.WriteByte(' ')
	}
	text := words.String()
	return func(id uint32) string { return text[scramble(id)%choices:][:size] }
}

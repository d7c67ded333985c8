package avrobin

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/big"
	"time"
)

// Registries compare only the types beneath logical types. They let a writer go
// from milliseconds to microseconds, or move a decimal point, so that the same
// number means something else. The steps in this file keep the meaning.

type timeUnit struct {
	kind, measures string
	length         time.Duration
}

var timeUnits = map[string]timeUnit{
	"date":                   {"int", "instant", 24 * time.Hour},
	"timestamp-millis":       {"long", "instant", time.Millisecond},
	"timestamp-micros":       {"long", "instant", time.Microsecond},
	"timestamp-nanos":        {"long", "instant", time.Nanosecond},
	"local-timestamp-millis": {"long", "wall clock", time.Millisecond},
	"local-timestamp-micros": {"long", "wall clock", time.Microsecond},
	"local-timestamp-nanos":  {"long", "wall clock", time.Nanosecond},
	"time-millis":            {"int", "time of day", time.Millisecond},
	"time-micros":            {"long", "time of day", time.Microsecond},
}

var errNoRoom = errors.New("a time or a decimal does not fit the unit or scale of the reader's schema")

// convertTime rounds down to a coarser unit, unless exact is set.
func convertTime(from, to timeUnit, exact bool) step {
	times, per := max(int64(from.length/to.length), 1), max(int64(to.length/from.length), 1)
	return func(c *cursor) {
		n := c.long()
		if n*times/times != n || exact && n%per != 0 {
			c.fail(errNoRoom)
		}
		converted := n * times / per
		if n%per < 0 {
			converted--
		}
		c.out = binary.AppendVarint(c.out, converted)
	}
}

// maxDecimal bounds the bytes of a decimal that is rescaled, and the digits by which.
const maxDecimal = 1000

// rescale never rounds.
func rescale(w, r *node) (step, error) {
	shift := r.scale - w.scale
	if max(shift, -shift) > maxDecimal || r.size > maxDecimal {
		return nil, fmt.Errorf("a decimal cannot go from scale %d to %d", w.scale, r.scale)
	}
	factor := new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(max(shift, -shift))), nil)
	return func(c *cursor) {
		size := int64(w.size)
		if w.kind == "bytes" {
			size = c.long()
		}
		data := c.take(size)
		if len(data) > maxDecimal {
			c.fail(errNoRoom)
			return
		}
		n, rest := new(big.Int).SetBytes(data), new(big.Int)
		if len(data) > 0 && data[0] >= 0x80 {
			n.Sub(n, byteRange(len(data)))
		}
		if shift > 0 {
			n.Mul(n, factor)
		} else {
			n.QuoRem(n, factor, rest)
		}
		width := max(signedWidth(n), r.size)
		if rest.Sign() != 0 || r.kind == "fixed" && width > r.size {
			c.fail(errNoRoom)
			return
		}
		if r.kind == "bytes" {
			c.out = binary.AppendVarint(c.out, int64(width))
		}
		c.out = append(c.out, n.Mod(n, byteRange(width)).FillBytes(make([]byte, width))...)
	}, nil
}

// byteRange returns how many numbers fit in n bytes.
func byteRange(n int) *big.Int { return new(big.Int).Lsh(big.NewInt(1), uint(8*n)) }

// signedWidth returns how many bytes n needs in two's complement.
func signedWidth(n *big.Int) int {
	if n.Sign() < 0 {
		n = new(big.Int).Not(n)
	}
	return n.BitLen()/8 + 1
}

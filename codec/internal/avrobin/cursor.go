package avrobin

import (
	"encoding/binary"
	"fmt"
	"math"

	"github.com/keyweir/keyweir/codec/internal/malformed"
)

const (
	// maxDepth bounds the nesting of a value.
	maxDepth = 1000
	// maxEmpty bounds the records and array items in one value that take no
	// bytes, because the length of the data does not bound them.
	maxEmpty = 1 << 16
)

// A cursor reads a value from in and writes it to out. It keeps the first error,
// after which there is nothing left to read.
type cursor struct {
	in, out      []byte
	depth, empty int
	err          error
}

// A step moves one value of a known type through a cursor.
type step func(*cursor)

func (s step) run(data []byte) ([]byte, error) {
	c := cursor{in: data, out: make([]byte, 0, len(data)+32)}
	if s(&c); len(c.in) > 0 {
		c.corrupt(fmt.Sprintf("%d bytes follow the value", len(c.in)))
	}
	return c.out, c.err
}

func (c *cursor) fail(err error) {
	if c.err == nil {
		c.in, c.err = nil, err
	}
}

func (c *cursor) corrupt(how string) { c.fail(fmt.Errorf("%w: %s", malformed.Err, how)) }

func (c *cursor) long() int64 {
	value, n := binary.Varint(c.in)
	if n <= 0 {
		c.corrupt("a number is cut short or too long")
		return 0
	}
	c.in = c.in[n:]
	return value
}

func (c *cursor) take(n int64) []byte {
	if n < 0 || n > int64(len(c.in)) {
		c.corrupt("the data ends too soon")
		return nil
	}
	taken := c.in[:n]
	c.in = c.in[n:]
	return taken
}

// index reads the number of an enum's symbol or of a union's branch.
func (c *cursor) index(choices int) (int, bool) {
	i := c.long()
	if i < 0 || i >= int64(choices) {
		c.corrupt("an enum or a union has no such member")
	}
	return int(i), c.err == nil
}

// nested runs s on a record or an item, within the limits.
func (c *cursor) nested(s step) {
	before := len(c.in)
	if c.depth++; c.depth > maxDepth {
		c.fail(fmt.Errorf("the value is nested more than %d deep", maxDepth))
	}
	if c.err == nil {
		s(c)
	}
	c.depth--
	if len(c.in) == before {
		c.empty++
	}
	if c.empty > maxEmpty {
		c.fail(fmt.Errorf("the value has more than %d empty parts", maxEmpty))
	}
}

// blocks moves an array or a map, running item on each member.
func (c *cursor) blocks(item step) {
	for c.err == nil {
		n := c.long()
		if n < 0 {
			n = -n
			c.long() // the block's size in bytes
		}
		c.out = binary.AppendVarint(c.out, n)
		if n == 0 {
			return
		}
		for ; n != 0 && c.err == nil; n-- {
			c.nested(item)
		}
	}
}

func copyLong(c *cursor)  { c.out = binary.AppendVarint(c.out, c.long()) }
func copySized(c *cursor) { c.out = appendSized(c.out, c.take(c.long())) }

func copyBytes(n int) step {
	return func(c *cursor) { c.out = append(c.out, c.take(int64(n))...) }
}

func appendSized(dst, data []byte) []byte {
	return append(binary.AppendVarint(dst, int64(len(data))), data...)
}

func appendFloat(dst []byte, kind string, f float64) []byte {
	if kind == "float" {
		return binary.LittleEndian.AppendUint32(dst, math.Float32bits(float32(f)))
	}
	return binary.LittleEndian.AppendUint64(dst, math.Float64bits(f))
}

package checkpoint_test

import (
	"encoding/base64"
	"encoding/binary"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/keyweir/keyweir/internal/checkpoint"
)

// decodeSoundly checks what must hold of anything that Decode accepts.
func decodeSoundly(t *testing.T, metadata string, offset int64) *checkpoint.Checkpoint {
	c, log := checkpoint.Decode(metadata, offset)
	if c == nil {
		return nil
	}
	if c.Offset() != offset || offset < 0 || c.Horizon < offset || c.Epoch < -1 || cap(c.Runs)+len(c.Keys) > 2*len(metadata) {
		t.Fatalf("%d bytes for offset %d decoded as %+v", len(metadata), offset, c)
	}
	end := offset - 1
	for _, run := range c.Runs {
		if run.From <= end || run.To <= run.From || run.To >= c.Horizon || c.Done(run.From, 0) || c.Done(run.To-1, 0) {
			t.Fatalf("run %v is out of place in %+v", run, c)
		}
		end = run.To
	}
	again, whole := checkpoint.Encode(c, log, checkpoint.MaxSize)
	if got, _ := checkpoint.Decode(again, offset); got == nil || whole && !same(got, c) {
		t.Fatalf("%+v came back as %+v", c, got)
	}
	return c
}

// FuzzDecode splices bytes into real metadata. A splice can be the whole string.
func FuzzDecode(f *testing.F) {
	f.Add(uint64(1), uint16(0), uint16(0), "", int8(0))
	f.Add(uint64(2), uint16(30), uint16(1), "B", int8(0))
	f.Add(uint64(3), uint16(9), uint16(0), "\r\n", int8(0))
	f.Add(uint64(4), uint16(0), uint16(9999), golden[2].metadata, int8(1))
	f.Fuzz(func(t *testing.T, seed uint64, at, cut uint16, insert string, shift int8) {
		s := newSample(rand.New(rand.NewPCG(seed, 0)))
		metadata, _ := checkpoint.Encode(s.Checkpoint, testLog, checkpoint.MaxSize)
		from := min(int(at), len(metadata))
		altered := metadata[:from] + insert + metadata[min(from+int(cut), len(metadata)):]
		c := decodeSoundly(t, altered, s.Offset()+int64(shift))
		if c == nil || from == 0 && strings.HasPrefix(insert, "kw1:") { // another checkpoint, not damage to this one
			return
		}
		for i, unfinished := range s.unfinished {
			if offset := s.base + int64(i); unfinished && c.Done(offset, s.hashes[i]) {
				t.Fatalf("%q marks unfinished offset %d as done", altered, offset)
			}
		}
	})
}

// FuzzDecodeBeneathTheChecksum reaches the parser, which the checksum hides
// from random input.
func FuzzDecodeBeneathTheChecksum(f *testing.F) {
	for _, g := range golden {
		raw, err := base64.RawURLEncoding.DecodeString(g.metadata[len("kw1:"):])
		if err != nil {
			f.Fatal(err)
		}
		f.Add(raw[12 : len(raw)-4])
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		offset, _ := binary.Uvarint(body)
		decodeSoundly(t, seal(append(make([]byte, 12), body...)), int64(offset))
	})
}

func TestDecodingAllocatesLittleWhateverTheInputClaims(t *testing.T) {
	header := append(binary.AppendUvarint(make([]byte, 13), 1<<61), 0)
	for name, entries := range map[string][]byte{
		"one vast run":     binary.AppendUvarint([]byte{1}, 1<<60),
		"the most entries": append([]byte{0}, slices.Repeat([]byte{2 << 2}, 3000)...),
		"vast runs":        slices.Repeat(binary.AppendUvarint([]byte{1}, 1<<60), 300),
	} {
		metadata := seal(slices.Concat(header, entries))
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		c, _ := checkpoint.Decode(metadata, 0)
		runtime.ReadMemStats(&after)
		if used := after.TotalAlloc - before.TotalAlloc; c == nil || used > 512<<10 {
			t.Errorf("%s: allocated %d bytes (accepted: %v)", name, used, c != nil)
		}
	}
}

package checkpoint

import (
	"encoding/binary"
	"math"
)

// Notes are what a commit says besides which records are done.
//
// They are stored as key entries at the horizon, six bytes to an entry. Such an
// entry holds nothing back, so a reader that knows nothing of notes still reads
// the checkpoint whole, and a group can be upgraded or rolled back under load.
type Notes struct {
	// Work belongs to whatever handles the partition's records.
	Work []byte
	// Whole says where the whole checkpoint is, if this one had to be shortened.
	Whole Pointer
	// Rewind is 0, or the number that the last keyweir rewind chose. Every later commit repeats it.
	Rewind int64
}

// Pointer names records in partition 0 of the group's own topic. The zero value names none.
type Pointer struct {
	Topic       string // empty for the default name
	First, Last int64  // the offsets of the first and the last chunk
	Sum         uint64 // XXH64 of the chunks joined
}

const (
	// notesMark is the hash of the entry that starts the notes: "kwnot" and a version.
	notesMark = 0x6b776e6f7401
	hashSize  = 6
)

// PassesOverReplays reports whether a commit was made by a member that passes
// over the replays of other groups, as every member that writes notes does.
func PassesOverReplays(metadata string, offset int64) bool {
	c, _ := Decode(metadata, offset)
	return c != nil && c.Notes != nil
}

// hashes returns the notes as the hashes of key entries. Zeros at the end are left out.
func (n *Notes) hashes() []uint64 {
	if n == nil {
		return nil
	}
	b := append(binary.AppendUvarint(nil, uint64(len(n.Work))), n.Work...)
	b = append(binary.AppendUvarint(b, uint64(len(n.Whole.Topic))), n.Whole.Topic...)
	b = binary.AppendUvarint(b, uint64(n.Whole.First))
	b = binary.AppendUvarint(b, uint64(n.Whole.Last-n.Whole.First))
	b = binary.BigEndian.AppendUint64(b, n.Whole.Sum)
	b = binary.AppendUvarint(b, uint64(n.Rewind))
	hashes := []uint64{notesMark}
	for r := (reader{rest: append(b, make([]byte, hashSize-1)...)}); len(r.rest) >= hashSize; {
		hashes = append(hashes, r.hash())
	}
	for hashes[len(hashes)-1] == 0 {
		hashes = hashes[:len(hashes)-1]
	}
	return hashes
}

// notesFrom reads the hashes that follow the mark. Fields that a later version
// adds at the end are ignored, and notes that cannot be read are empty.
func notesFrom(hashes []uint64) *Notes {
	var b []byte
	for _, hash := range hashes {
		b = appendHash(b, hash)
	}
	r := reader{rest: append(b, make([]byte, MaxSize)...)}
	var n Notes
	n.Work = r.bytes(r.number(math.MaxInt32))
	n.Whole.Topic = string(r.bytes(r.number(math.MaxInt32)))
	n.Whole.First = r.number(maxOffset)
	n.Whole.Last = n.Whole.First + r.number(maxOffset)
	sum := r.bytes(8)
	if n.Rewind = r.number(math.MaxInt64); !r.failed {
		n.Whole.Sum = binary.BigEndian.Uint64(sum)
		return &n
	}
	return &Notes{}
}

func (r *reader) bytes(n int64) []byte {
	if n > int64(len(r.rest)) {
		r.fail()
	}
	if n == 0 || r.failed {
		return nil
	}
	b := append([]byte(nil), r.rest[:n]...)
	r.rest = r.rest[n:]
	return b
}

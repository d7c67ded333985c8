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
	// Whole says where the whole checkpoint is, if this one had to be shortened.
	Whole Pointer
	// Crashes is what the partition's owners know of records that end the process.
	Crashes Crashes
}

// Pointer names records of the group's own topic. The zero value names none.
type Pointer struct {
	Partition   int32
	First, Last int64  // the offsets of the first and the last chunk
	Sum         uint64 // XXH64 of the chunks joined
}

// Crashes is the evidence of owners that ended without a last commit.
type Crashes struct {
	// Running is set while a member may be running the partition's records, and
	// cleared by a clean end. A new owner that finds it set knows of a crash.
	Running bool
	// Count is how many owners have crashed since the last that made progress.
	Count int
	// Alone is 1 plus the offset of the record that runs with no other, or 0.
	Alone int64
	// AloneCount is how many owners have crashed with only that record running.
	AloneCount int
}

// notesMark is the hash of the entry that starts the notes: "kwnot" and a version.
const notesMark = 0x6b776e6f7401

const hashSize = 6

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
	var running uint64
	if n.Crashes.Running {
		running = 1
	}
	var b []byte
	for _, number := range []uint64{
		running, uint64(n.Crashes.Count), uint64(n.Crashes.Alone), uint64(n.Crashes.AloneCount),
		uint64(n.Whole.Partition), uint64(n.Whole.First), uint64(n.Whole.Last - n.Whole.First), n.Whole.Sum,
	} {
		b = binary.AppendUvarint(b, number)
	}
	hashes := []uint64{notesMark}
	for r := (reader{rest: append(b, make([]byte, hashSize-1)...)}); len(r.rest) >= hashSize; {
		hashes = append(hashes, r.hash())
	}
	for hashes[len(hashes)-1] == 0 {
		hashes = hashes[:len(hashes)-1]
	}
	return hashes
}

// notesFrom reads the hashes that follow the mark. Numbers that a later version
// adds at the end are ignored.
func notesFrom(hashes []uint64) *Notes {
	const numbers = 8
	var b []byte
	for _, hash := range hashes {
		b = appendHash(b, hash)
	}
	r := reader{rest: append(b, make([]byte, numbers)...)}
	var n Notes
	n.Crashes = Crashes{
		Running: r.number(1) == 1, Count: int(r.number(math.MaxInt32)),
		Alone: r.number(maxOffset), AloneCount: int(r.number(math.MaxInt32)),
	}
	n.Whole.Partition, n.Whole.First = int32(r.number(math.MaxInt32)), r.number(maxOffset)
	n.Whole.Last = n.Whole.First + r.number(maxOffset)
	n.Whole.Sum, _ = binary.Uvarint(r.rest)
	if r.failed {
		return &Notes{}
	}
	return &n
}

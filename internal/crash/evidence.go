package crash

import (
	"encoding/binary"
	"slices"
)

// evidence is what a partition's commits say about owners that have died. Its
// bytes are stored data, and are documented in docs/formats.md.
type evidence struct {
	running  bool  // an owner may be running records; a clean end clears it
	owner    int64 // while running, the [Watch] that wrote this; 0 in version 1
	crashes  int64 // owners in a row that died soon after they started
	suspects int64 // how many records the member could be running before its next commit
	alone    int64 // 1 plus the offset of the record that runs with no other, or 0
	waiting  int64 // keys, whose records the next owner tries again before it gets any further
	// deaths has a record's offset once for each time that it was alone when its process died.
	deaths []int64
}

const (
	version   = 2
	maxDeaths = 64
)

func (e *evidence) encode() []byte {
	if !e.running && e.crashes == 0 && len(e.deaths) == 0 {
		return nil
	}
	b := []byte{version, 0}
	if e.running {
		b[1] = 1
	}
	for _, n := range append([]int64{e.owner, e.crashes, e.suspects, e.alone, e.waiting}, e.deaths...) {
		b = binary.AppendUvarint(b, uint64(n))
	}
	return b
}

// decode takes what it cannot read for no evidence.
func decode(b []byte) evidence {
	if len(b) < 2 || b[0] < 1 || b[0] > version {
		return evidence{}
	}
	var numbers []int64
	if b[0] == 1 {
		numbers = []int64{0} // it has no owner
	}
	for rest := b[2:]; len(rest) > 0; {
		n, size := binary.Uvarint(rest)
		if size <= 0 || n >= 1<<62 {
			return evidence{}
		}
		numbers, rest = append(numbers, int64(n)), rest[size:]
	}
	if len(numbers) < 5 {
		return evidence{}
	}
	return evidence{
		running: b[1] == 1, owner: numbers[0], crashes: numbers[1],
		suspects: numbers[2], alone: numbers[3], waiting: numbers[4], deaths: numbers[5:],
	}
}

// inherit turns the last owner's evidence into the next one's.
func (e *evidence) inherit() {
	if e.running {
		e.crashes++
		if e.alone > 0 {
			e.deaths = append(e.deaths, e.alone-1)
		}
	}
	e.deaths = e.deaths[max(0, len(e.deaths)-maxDeaths):]
	e.running, e.owner, e.alone = false, 0, 0
}

// blames reports whether the process has died twice with this record alone running.
func (e *evidence) blames(offset int64) bool {
	first := slices.Index(e.deaths, offset)
	return first >= 0 && slices.Contains(e.deaths[first+1:], offset)
}

package crash

import (
	"encoding/binary"
	"slices"
	"time"

	"github.com/keyweir/keyweir/internal/lifecycle"
)

// evidence is what a partition's commits say about owners that have died. Its
// bytes are stored data, and are documented in docs/formats.md.
type evidence struct {
	running  bool  // an owner may be running records; a clean end clears it
	owner    int64 // while running, the [Watch] that wrote this; 0 in version 1
	crashes  int64 // owners in a row that died soon after they started
	suspects int64 // how many records the member could be running before its next commit
	alone    int64 // 1 plus the offset of the record that runs with no other, or 0
	named    int64 // when that record was about to start, in Unix milliseconds
	waiting  int64 // keys, whose records the next owner tries again before it gets any further
	losses   []loss
}

// loss is one time that an owner fell silent with a record running alone.
type loss struct {
	offset int64
	named  int64 // evidence.named of that time, or 0 once a restart has shown that the owner died
}

const (
	version   = 3
	maxLosses = 64
	// fatalDeaths is how many deaths a record must have been alone in to be blamed.
	fatalDeaths = 2
)

func (e *evidence) encode() []byte {
	if !e.running && e.crashes == 0 && len(e.losses) == 0 {
		return nil
	}
	b := []byte{version, 0}
	if e.running {
		b[1] = 1
	}
	numbers := []int64{e.owner, e.crashes, e.suspects, e.alone, e.named, e.waiting}
	for _, l := range e.losses {
		numbers = append(numbers, l.offset, l.named)
	}
	for _, n := range numbers {
		b = binary.AppendUvarint(b, uint64(n))
	}
	return b
}

// decode takes what it cannot read for no evidence.
func decode(b []byte) evidence {
	if len(b) < 2 || b[0] < 1 || b[0] > version {
		return evidence{}
	}
	rest, damaged := b[2:], false
	next := func(sinceVersion byte) int64 {
		if b[0] < sinceVersion || damaged {
			return 0
		}
		n, size := binary.Uvarint(rest)
		rest, damaged = rest[max(size, 0):], size <= 0 || n >= 1<<62
		return int64(n)
	}
	e := evidence{running: b[1] == 1, owner: next(2), crashes: next(1), suspects: next(1), alone: next(1), named: next(3), waiting: next(1)}
	for len(rest) > 0 && !damaged {
		e.losses = append(e.losses, loss{next(1), next(3)})
	}
	if damaged {
		return evidence{}
	}
	return e
}

// inherit turns the last owner's evidence into the next one's.
func (e *evidence) inherit(restart *lifecycle.Restart) {
	if e.running {
		e.crashes++
		if lost, _ := e.count(e.alone - 1); e.alone > 0 && lost < fatalDeaths {
			e.losses = append(e.losses, loss{e.alone - 1, e.named})
		}
	}
	e.losses = e.losses[max(0, len(e.losses)-maxLosses):]
	for i, l := range slices.Backward(e.losses) {
		if l.named != 0 && restart.Explains(time.UnixMilli(l.named)) {
			e.losses[i].named = 0
		}
	}
	e.running, e.owner, e.alone = false, 0, 0
}

// count returns how often an owner fell silent with this record running alone, and how often it had died.
func (e *evidence) count(offset int64) (lost, died int) {
	for _, l := range e.losses {
		if l.offset == offset {
			lost++
			if l.named == 0 {
				died++
			}
		}
	}
	return lost, died
}

// blames reports whether the process has died twice with this record alone running.
func (e *evidence) blames(offset int64) bool {
	_, died := e.count(offset)
	return died >= fatalDeaths
}

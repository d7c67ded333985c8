package faults

import (
	"bytes"
	"fmt"
	"io"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
)

// A member's history is a file of lines, each written by one system call, so
// that the kernel has it even if the process is killed the next instant:
//
//	start CALL UNIXNANO PARTITION:OFFSET...
//	end CALL UNIXNANO OUTCOMES
//	parked KEYS UNIXNANO

// Place names a record.
type Place struct {
	Partition int32
	Offset    int64
}

// String returns "partition:offset".
func (p Place) String() string { return fmt.Sprintf("%d:%d", p.Partition, p.Offset) }

// What a call did with a record.
const (
	done      = 'd'
	failed    = 'f' // or came after a failed record of its key in a batch
	cancelled = 'c'
)

// CallID names a call to a handler.
type CallID struct {
	Member string
	Number int64
}

// Call is one call to a handler.
type Call struct {
	CallID
	Start, End time.Time // End is zero if it never returned
	Records    []Place
	Outcomes   string // a letter for each record, once it has returned
}

func (c *Call) did(i int) bool { return 0 <= i && i < len(c.Outcomes) && c.Outcomes[i] == done }

// historyWriter is safe for concurrent use if out is a file in append mode.
type historyWriter struct {
	out   io.Writer
	calls atomic.Int64
}

func (w *historyWriter) start(at time.Time, records []Place) (number int64) {
	number = w.calls.Add(1)
	line := fmt.Appendf(nil, "start %d %d", number, at.UnixNano())
	for _, p := range records {
		line = fmt.Appendf(line, " %v", p)
	}
	w.write(line)
	return number
}

func (w *historyWriter) end(number int64, outcomes []byte) {
	w.write(fmt.Appendf(nil, "end %d %d %s", number, time.Now().UnixNano(), outcomes))
}

func (w *historyWriter) parked(keys int) {
	w.write(fmt.Appendf(nil, "parked %d %d", keys, time.Now().UnixNano()))
}

func (w *historyWriter) write(line []byte) {
	if _, err := w.out.Write(append(line, '\n')); err != nil {
		// The consumer would recover a panic on the handler's own goroutine.
		go panic(err)
		select {}
	}
}

// historyReader follows one member's history as it grows.
type historyReader struct {
	member  string
	in      io.Reader
	partial []byte // a line whose end has not been written
	open    map[int64]*Call
	calls   []*Call
	parked  int // keys, as last reported
}

// advance reads what is new, and returns the calls that have ended.
func (r *historyReader) advance() (ended []*Call, err error) {
	more, err := io.ReadAll(r.in)
	if err != nil {
		return nil, err
	}
	r.partial = append(r.partial, more...)
	for {
		line, rest, whole := bytes.Cut(r.partial, []byte{'\n'})
		if !whole {
			return ended, nil
		}
		r.partial = rest
		call, ok := r.apply(strings.Fields(string(line)))
		if !ok {
			return nil, fmt.Errorf("the history of %s has a bad line: %.100q", r.member, line)
		}
		if call != nil {
			ended = append(ended, call)
		}
	}
}

func (r *historyReader) apply(fields []string) (ended *Call, ok bool) {
	if len(fields) < 3 {
		return nil, false
	}
	ok = true
	integer := func(text string) int64 {
		n, err := strconv.ParseInt(text, 10, 64)
		ok = ok && err == nil
		return n
	}
	number, at, rest := integer(fields[1]), time.Unix(0, integer(fields[2])), fields[3:]
	switch call := r.open[number]; {
	case fields[0] == "parked":
		r.parked = int(number)
	case fields[0] == "start":
		call = &Call{CallID: CallID{r.member, number}, Start: at}
		for _, text := range rest {
			partition, offset, _ := strings.Cut(text, ":")
			call.Records = append(call.Records, Place{int32(integer(partition)), integer(offset)})
		}
		r.open[number], r.calls = call, append(r.calls, call)
	case fields[0] == "end" && call != nil && len(rest) == 1 && len(rest[0]) == len(call.Records):
		call.End, call.Outcomes, ended = at, rest[0], call
		delete(r.open, number)
	default:
		ok = false
	}
	return ended, ok
}

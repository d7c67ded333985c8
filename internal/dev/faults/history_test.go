package faults

import (
	"bytes"
	"slices"
	"strings"
	"testing"
)

func TestHistoryIsReadAsItGrowsAndKeepsUnfinishedCalls(t *testing.T) {
	var written, arrived bytes.Buffer
	w := &historyWriter{out: &written}
	batch := []Place{{1, 7}, {2, 9}}
	first := w.start(at(5), batch)
	w.start(at(6), []Place{{0, 1}})
	w.parked(2)
	w.end(first, []byte("df"))

	r := historyReader{member: "a", in: &arrived, open: map[int64]*Call{}}
	var ended []*Call
	for _, b := range written.Bytes() {
		arrived.WriteByte(b)
		calls, err := r.advance()
		if err != nil {
			t.Fatal(err)
		}
		ended = append(ended, calls...)
	}
	if len(ended) != 1 || !slices.Equal(ended[0].Records, batch) || !ended[0].Start.Equal(at(5)) || ended[0].Outcomes != "df" {
		t.Errorf("ended calls: %+v", ended)
	}
	if len(r.calls) != 2 || !r.calls[1].End.IsZero() || r.parked != 2 {
		t.Errorf("calls %+v, %d parked", r.calls, r.parked)
	}
}

func TestDamagedHistoryIsRefused(t *testing.T) {
	for _, history := range []string{"\n", "start 1 x 0:0\n", "start 1 5 0\n", "end 1 5 d\n", "start 1 5 0:0\nend 1 6 dd\n"} {
		r := historyReader{in: strings.NewReader(history), open: map[int64]*Call{}}
		if _, err := r.advance(); err == nil {
			t.Errorf("%q was accepted", history)
		}
	}
}

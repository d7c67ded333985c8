package crash

import (
	"context"
	"log/slog"
	"reflect"
	"testing"

	"github.com/keyweir/keyweir/internal/sched"
)

func TestEveryVersionOfTheEvidenceIsRead(t *testing.T) {
	want := evidence{running: true, crashes: 3, suspects: 64, alone: 8, waiting: 5, deaths: []int64{7, 300}}
	if got := decode([]byte{1, 1, 3, 64, 8, 5, 7, 0xac, 2}); !reflect.DeepEqual(got, want) {
		t.Errorf("version 1 reads as %+v", got)
	}
	want.owner = 9
	stored := []byte{2, 1, 9, 3, 64, 8, 5, 7, 0xac, 2}
	if got := decode(stored); !reflect.DeepEqual(got, want) || !reflect.DeepEqual(want.encode(), stored) {
		t.Errorf("version 2 reads as %+v, and is written as %v", got, want.encode())
	}
}

func TestOnlyAnotherMembersUnfinishedRunCountsAsACrash(t *testing.T) {
	const offset, faults = 7, 2
	name := sched.Name{Topic: "t"}
	for _, sameMember := range []bool{true, false} {
		var w *Watch
		var stored []byte
		join := func() {
			if w == nil || !sameMember {
				w = New(Config{Round: 8, SetAlone: func(bool) {}, Log: slog.New(slog.DiscardHandler), Commit: func(context.Context) error {
					stored = w.Note(name, offset, 0)
					return nil
				}})
			}
			w.Open(name, stored)
			w.Fed(name)
		}
		stored = (&evidence{running: true, crashes: 1}).encode()
		for range faults { // each ends the partition after the commit that names the record
			join()
			w.mu.Lock()
			w.survived = true
			if _, ok := w.enterAlone(t.Context(), name, offset, true); !ok {
				t.Fatal("the record did not run")
			}
			w.running, w.isAlone = 0, false
			w.mu.Unlock()
			w.Close(name)
		}
		join()
		wantCrashes := int64(2 + faults)
		if sameMember {
			wantCrashes = 2
		}
		if p := w.parts[name]; p.blames(offset) == sameMember || p.crashes != wantCrashes {
			t.Errorf("same member %t: blamed is %t after %d crashes, want %t and %d", sameMember, p.blames(offset), p.crashes, !sameMember, wantCrashes)
		}
	}
}

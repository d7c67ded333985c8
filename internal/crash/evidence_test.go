package crash

import (
	"context"
	"log/slog"
	"reflect"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keyweir/keyweir/internal/sched"
)

func TestEveryVersionOfTheEvidenceIsRead(t *testing.T) {
	want := evidence{running: true, crashes: 3, suspects: 64, alone: 8, waiting: 5, losses: []loss{{offset: 7}, {offset: 300}}}
	if got := decode([]byte{1, 1, 3, 64, 8, 5, 7, 0xac, 2}); !reflect.DeepEqual(got, want) {
		t.Errorf("version 1 reads as %+v", got)
	}
	want.owner = 9
	if got := decode([]byte{2, 1, 9, 3, 64, 8, 5, 7, 0xac, 2}); !reflect.DeepEqual(got, want) {
		t.Errorf("version 2 reads as %+v", got)
	}
	want.named, want.losses[1].named = 99, 98
	stored := []byte{3, 1, 9, 3, 64, 8, 99, 5, 7, 0, 0xac, 2, 98}
	if got := decode(stored); !reflect.DeepEqual(got, want) || !reflect.DeepEqual(want.encode(), stored) {
		t.Errorf("version 3 reads as %+v, and is written as %v", got, want.encode())
	}
	for _, length := range []int{1, 7, 9, 11, 12} {
		if got := decode(stored[:length]); !reflect.DeepEqual(got, evidence{}) {
			t.Errorf("the first %d bytes read as %+v", length, got)
		}
	}
}

func TestRecordIsBlamedOnlyAfterTwoLossesThatRestartsExplain(t *testing.T) {
	const offset = 7
	name := sched.Name{Topic: "t"}
	// Each letter is an owner, and all but the last fall silent while the record runs alone.
	// Those in lower case were there from the start, and the others start when first named.
	for owners, want := range map[string]struct {
		blamed  bool
		crashes int64
	}{
		"aaaaa":   {false, 1},
		"abcabca": {false, 7},
		"abXaXaX": {false, 7},
		"aXY":     {true, 3},
		"abcXbY":  {true, 6},
	} {
		synctest.Test(t, func(t *testing.T) {
			stored := (&evidence{running: true}).encode()
			members := map[rune]*Watch{}
			member := func(id rune) *Watch {
				if members[id] == nil {
					members[id] = New(Config{Round: 8, SetAlone: func(bool) {}, Log: slog.New(slog.DiscardHandler), Commit: func(context.Context) error {
						stored = members[id].Note(name, offset, 0)
						return nil
					}})
				}
				return members[id]
			}
			for _, id := range "abc" {
				member(id)
			}
			var last *partition
			for _, id := range owners {
				time.Sleep(time.Second)
				w := member(id)
				time.Sleep(time.Second)
				w.Open(name, stored)
				w.Fed(name)
				w.mu.Lock()
				last, w.survived = w.parts[name], true
				w.enterAlone(t.Context(), name, offset, true)
				w.running, w.isAlone = 0, false
				w.mu.Unlock()
				w.Close(name)
			}
			if last.blames(offset) != want.blamed || last.crashes != want.crashes {
				t.Errorf("owners %s: blamed is %t after %d crashes, want %+v", owners, last.blames(offset), last.crashes, want)
			}
		})
	}
}

package checkpoint_test

import (
	"math/rand/v2"
	"reflect"
	"testing"

	"github.com/keyweir/keyweir/internal/checkpoint"
)

func TestNotesSurviveAndChangeNothingThatIsDone(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 3))
		c := &checkpoint.Checkpoint{Horizon: 1 + random.Int64N(1<<random.IntN(13))}
		for range random.IntN(1 << random.IntN(10)) {
			if random.IntN(2) == 0 {
				c.HoldOffset(random.Int64N(c.Horizon))
			} else {
				c.HoldKey(random.Uint64N(8)<<random.IntN(45), random.Int64N(c.Horizon))
			}
		}
		c.Normalize()
		c.Notes = &checkpoint.Notes{Rewind: int64(seed%3) << (seed % 62)}
		for range random.IntN(40) {
			c.Notes.Work = append(c.Notes.Work, byte(random.IntN(2)*random.IntN(256)))
		}
		if first := random.Int64N(1 << 40); random.IntN(2) == 0 {
			topic := []string{"", "own"}[random.IntN(2)]
			c.Notes.Whole = checkpoint.Pointer{Topic: topic, First: first, Last: first + random.Int64N(9), Sum: 1 << random.IntN(64)}
		}
		limit := 200 + random.IntN(1<<random.IntN(12))
		metadata, whole := checkpoint.Encode(c, checkpoint.Log{}, limit)
		read, _ := checkpoint.Decode(metadata, c.Offset())
		if len(metadata) > limit || read == nil || !reflect.DeepEqual(read.Notes, c.Notes) {
			t.Fatalf("seed %d: %d bytes under a limit of %d were read as %+v, want the notes %+v", seed, len(metadata), limit, read, c.Notes)
		}
		for offset := range c.Horizon + 1 {
			hash := random.Uint64N(8) << random.IntN(45)
			if was, is := c.Done(offset, hash), read.Done(offset, hash); is && !was || whole && was && !is {
				t.Fatalf("seed %d: offset %d was done: %t, and is done: %t", seed, offset, was, is)
			}
		}
	}
}

// The first release's decoder reads this string as the same checkpoint, without its notes.
func TestStoredNotesAreReadForEver(t *testing.T) {
	const stored = "kw1:AAAAAQAAAAAAAAACZMRFBQI7r0EgqkPw9gHRDwrSD2t3bm90AQIGAQECQAACBwNvd24pAgIAAAAA_gLt-s4AAADXdsil"
	want := &checkpoint.Checkpoint{
		Horizon: 9000, Epoch: 4, Runs: []checkpoint.Run{{From: 8000, To: 8001}, {From: 8500, To: 8510}},
		Keys:  map[uint64]int64{checkpoint.Hash([]byte("order-1")): 100},
		Notes: &checkpoint.Notes{Work: []byte{1, 1, 2, 64, 0, 7}, Whole: checkpoint.Pointer{Topic: "own", First: 41, Last: 43, Sum: 0xfeedface}},
	}
	if got, _ := checkpoint.Decode(stored, 100); !reflect.DeepEqual(got, want) {
		t.Errorf("read %+v, want %+v", got, want)
	}
	if got, _ := checkpoint.Encode(want, checkpoint.Log{Cluster: 1, Topic: 2}, checkpoint.MaxSize); got != stored {
		t.Errorf("wrote %q, want %q", got, stored)
	}
}

package checkpoint_test

import (
	"encoding/base64"
	"encoding/binary"
	"hash/crc32"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/keyweir/keyweir/internal/checkpoint"
)

var testLog = checkpoint.LogOf("cluster", [16]byte{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15})

// golden holds stored data: a release that changes one of these strings cannot
// take over from the release before it.
var golden = []struct {
	name     string
	progress checkpoint.Checkpoint
	metadata string
}{
	{"empty log", checkpoint.Checkpoint{Epoch: -1}, "kw1:y_QhYUS27y-4QWn3AAAAWFkDiw"},
	{"nothing above the offset", checkpoint.Checkpoint{Horizon: 1000, Epoch: 7}, "kw1:y_QhYUS27y-4QWn36AcACLBvG0Y"},
	{"every kind of entry", checkpoint.Checkpoint{
		Horizon: 1300, Epoch: 7,
		Runs: []checkpoint.Run{{From: 1000, To: 1001}, {From: 1005, To: 1008}},
		Keys: map[uint64]int64{checkpoint.Hash([]byte("u-17")): 1100},
	}, "kw1:y_QhYUS27y-4QWn36AesAggAFQP-ApSyffYgpvLMJRo"},
	{"large offsets, and keys that share one", checkpoint.Checkpoint{
		Horizon: 1 << 60, Epoch: 1 << 30,
		Keys: map[uint64]int64{1<<48 - 1: 1 << 40, 0: 1 << 40},
	}, "kw1:y_QhYUS27y-4QWn3gICAgIAggICAgIDg__8PgYCAgAQCAAAAAAAAAv_______y3pQu0"},
}

func same(a, b *checkpoint.Checkpoint) bool {
	return a != nil && b != nil && a.Horizon == b.Horizon && a.Epoch == b.Epoch && slices.Equal(a.Runs, b.Runs) && maps.Equal(a.Keys, b.Keys)
}

// seal gives any bytes a valid prefix and checksum.
func seal(body []byte) string {
	return "kw1:" + base64.RawURLEncoding.EncodeToString(binary.BigEndian.AppendUint32(slices.Clone(body), crc32.ChecksumIEEE(body)))
}

func TestStoredFormatNeverChanges(t *testing.T) {
	for _, g := range golden {
		if got, whole := checkpoint.Encode(&g.progress, testLog, checkpoint.MaxSize); got != g.metadata || !whole {
			t.Errorf("%s: encoded as %q (whole: %v), want %q", g.name, got, whole, g.metadata)
		}
		if got, log := checkpoint.Decode(g.metadata, g.progress.Offset()); !same(got, &g.progress) || log != testLog {
			t.Errorf("%s: decoded as %+v of %v", g.name, got, log)
		}
	}
}

func TestHashNeverChanges(t *testing.T) {
	for key, want := range map[string]uint64{
		"": 0xef46db3751d8, "a": 0xd24ec4f1a98c, "u-17": 0x94b27df620a6,
		"324ae06c97d7": 0x8bce019452cf, "2399fba4387e": 0x8bce019452cf,
	} {
		if got := checkpoint.Hash([]byte(key)); got != want {
			t.Errorf("Hash(%q) is %#x, want %#x", key, got, want)
		}
	}
	if checkpoint.Hash(nil) != checkpoint.Hash([]byte{}) {
		t.Error("no key and the empty key are different keys")
	}
}

func TestEveryLimitGivesARoundTripOrRepeats(t *testing.T) {
	var fitted, lowered, bare int
	eachSample(t, func(rng *rand.Rand, s sample) {
		horizon := s.Offset()
		for _, limit := range []int{-1, 0, 26, 27 + rng.IntN(30), 60 + rng.IntN(200), 300 + rng.IntN(3000), 4096, 1 << 20} {
			metadata, whole := checkpoint.Encode(s.Checkpoint, testLog, limit)
			got, log := checkpoint.Decode(metadata, s.Offset())
			switch {
			case len(metadata) > max(0, min(limit, checkpoint.MaxSize)):
				t.Errorf("limit %d: %d bytes", limit, len(metadata))
			case metadata == "":
				if bare++; limit > 64 || whole != (s.Horizon == s.Offset()) {
					t.Errorf("limit %d: no metadata, and whole is %v", limit, whole)
				}
			case got == nil || log != testLog || got.Epoch != s.Epoch:
				t.Errorf("limit %d: decoded as %+v of %v", limit, got, log)
			case whole != same(got, s.Checkpoint):
				t.Errorf("limit %d: whole is %v, with horizon %d of %d", limit, whole, got.Horizon, s.Horizon)
			case got.Horizon < horizon:
				t.Errorf("limit %d: horizon %d is below the %d of a lower limit", limit, got.Horizon, horizon)
			case whole:
				fitted++
			default:
				if lowered++; len(metadata) < min(limit, checkpoint.MaxSize)-16 {
					t.Errorf("limit %d: gave up at %d bytes", limit, len(metadata))
				}
				horizon = got.Horizon
				for i, unfinished := range s.unfinished {
					offset := s.base + int64(i)
					if want := !unfinished && offset < horizon; got.Done(offset, s.hashes[i]) != want {
						t.Errorf("limit %d: Done(%d) is not %v", limit, offset, want)
						return
					}
				}
			}
		}
	})
	if min(fitted, lowered, bare) < 100 {
		t.Errorf("%d fitted, %d were lowered and %d had no metadata: the samples miss a case", fitted, lowered, bare)
	}
}

func TestUnreadableMetadataMeansNothingIsDone(t *testing.T) {
	good := golden[2].metadata
	body := func(rest ...byte) string { return seal(append(make([]byte, 12), rest...)) }
	if got, _ := checkpoint.Decode(body(5, 9, 1, 0), 5); got == nil {
		t.Fatal("the body that the cases below vary is refused")
	}
	for name, c := range map[string]struct {
		metadata string
		offset   int64
	}{
		"empty":                      {"", 1000},
		"another client's":           {"member-1-7f3a", 1000},
		"a later version":            {"kw2" + good[3:], 1000},
		"for a lower offset":         {good, 1001},
		"for a higher offset":        {good, 999},
		"padded":                     {good + "=", 1000},
		"too long":                   {body(append([]byte{5, 9, 1}, make([]byte, 3100)...)...), 5},
		"no header":                  {body(), 0},
		"unknown kind":               {body(5, 9, 1, 0, 3), 5},
		"entry above the horizon":    {body(5, 9, 1, 0, 10<<2), 5},
		"run without a length":       {body(5, 9, 1, 1), 5},
		"short hash":                 {body(5, 9, 1, 2, 1, 2, 3, 4, 5), 5},
		"committed offset is done":   {body(5, 9, 1, 1<<2), 5},
		"horizon overflows":          {body(5, 255, 255, 255, 255, 255, 255, 255, 255, 127, 1, 0), 5},
		"epoch overflows":            {body(5, 9, 255, 255, 255, 255, 127, 0), 5},
		"number of over 64 bits":     {body(5, 9, 1, 0, 255, 255, 255, 255, 255, 255, 255, 255, 255, 255, 1), 5},
		"megabytes after the prefix": {"kw1:" + strings.Repeat("A", 4<<20), 0},
	} {
		if got, _ := checkpoint.Decode(c.metadata, c.offset); got != nil {
			t.Errorf("%s: decoded as %+v", name, got)
		}
	}
}

func TestEveryChangedOrMissingCharacterIsNoticed(t *testing.T) {
	for _, g := range golden {
		for i := range len(g.metadata) {
			altered := []string{g.metadata[:i], g.metadata[:i] + g.metadata[i+1:]}
			for b := range 256 {
				altered = append(altered, g.metadata[:i]+string([]byte{byte(b)})+g.metadata[i+1:])
			}
			for _, metadata := range altered {
				if got, _ := checkpoint.Decode(metadata, g.progress.Offset()); got != nil && metadata != g.metadata {
					t.Errorf("%s: %q decoded as %+v", g.name, metadata, got)
				}
			}
		}
	}
}

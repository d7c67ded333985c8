package inspect

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"math"
	"sort"
	"strings"
	"time"

	"github.com/keyweir/keyweir/internal/timestamp"
)

// Filter selects the dead letters that match all its fields. The zero Filter
// selects every letter. Its JSON is stored in bookmarks.
type Filter struct {
	Topic string `json:"topic,omitempty"` // of origin
	Group string `json:"group,omitempty"`
	// Key is a [KeyDigest], which keeps keys out of bookmarks.
	Key string `json:"key,omitempty"`
	// Message is a part of the error message, in any letter case.
	Message string `json:"message,omitempty"`
	// Since and Until bound the letter's timestamp, in Unix milliseconds.
	// Until itself is excluded.
	Since int64 `json:"since,omitempty"`
	Until int64 `json:"until,omitempty"`
}

// KeyDigest returns what stands for a key in a [Filter].
func KeyDigest(key []byte) string {
	sum := sha256.Sum256(key)
	return base64.RawStdEncoding.EncodeToString(sum[:15])
}

func (f Filter) matches(l *Letter) bool {
	at := l.Timestamp.UnixMilli()
	return (f.Topic == "" || f.Topic == l.Origin.Topic) &&
		(f.Group == "" || f.Group == l.Group) &&
		(f.Since == 0 || at >= f.Since) &&
		(f.Until == 0 || at < f.Until) &&
		(f.Key == "" || f.Key == KeyDigest(l.Key)) &&
		(f.Message == "" || strings.Contains(strings.ToLower(l.Message), strings.ToLower(f.Message)))
}

// mayMatch is matches for a letter whose key is not known.
func (f Filter) mayMatch(l *Letter) bool {
	f.Key = ""
	return f.matches(l)
}

// undated reports whether f leaves l out only because its timestamp is no real time.
func (f Filter) undated(l *Letter) bool {
	if f.Since == 0 && f.Until == 0 {
		return false
	}
	f.Since, f.Until = 0, 0
	return !l.Dated() && f.matches(l)
}

// covers reports whether f selects every letter that other does.
func (f Filter) covers(other Filter) bool {
	return (f.Topic == "" || f.Topic == other.Topic) &&
		(f.Group == "" || f.Group == other.Group) &&
		(f.Key == "" || f.Key == other.Key) &&
		(f.Message == "" || f.Message == other.Message) &&
		f.Since <= other.Since &&
		cmp.Or(f.Until, math.MaxInt64) >= cmp.Or(other.Until, math.MaxInt64)
}

// withinRealTimes narrows a time range so that it selects no letter with an odd
// timestamp. The bounds become part of the filter because a bookmark must select
// the same letters for ever, and a time in the far future will one day be plausible.
func (f Filter) withinRealTimes() Filter {
	if f.Since == 0 && f.Until == 0 {
		return f
	}
	now := time.Now().Truncate(time.Second).UnixMilli()
	// Plausible times are one stretch around the present, so a binary search finds each end.
	toFirstOdd := func(direction int64) int64 {
		const century = 100 * 365 * 24 * 60 * 60
		seconds := sort.Search(min(century, math.MaxInt), func(n int) bool {
			return !timestamp.Plausible(time.UnixMilli(now + direction*int64(n)*1000))
		})
		return direction * int64(seconds) * 1000
	}
	f.Since = max(f.Since, now+toFirstOdd(-1))
	f.Until = min(cmp.Or(f.Until, math.MaxInt64), now+toFirstOdd(1))
	return f
}

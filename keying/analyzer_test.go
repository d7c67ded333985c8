package keying

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
)

func TestSkew(t *testing.T) {
	for _, tc := range []struct {
		loads []int64
		want  float64
	}{
		{nil, 1}, {[]int64{9}, 1}, {[]int64{0, 0}, 1}, {[]int64{7, 7, 7}, 1}, {[]int64{5, 5000, 5}, 1000},
		{[]int64{0, -1, 5000}, 5000}, {[]int64{10, 30, 20}, 2}, {[]int64{math.MaxInt64, math.MaxInt64}, 1},
	} {
		if got := Skew(tc.loads); got != tc.want {
			t.Errorf("Skew(%v) = %v, want %v", tc.loads, got, tc.want)
		}
	}
}

func analyzer(t testing.TB, cfg AnalyzerConfig) (a *Analyzer, add func(p Partitioner, key, value string)) {
	a, err := NewAnalyzer(cfg)
	if err != nil {
		t.Fatal(err)
	}
	return a, func(p Partitioner, key, value string) {
		if err := a.Add(p.Partition([]byte(key), cfg.Partitions), []byte(key), []byte(value)); err != nil {
			t.Fatal(err)
		}
	}
}

func upload(i int) (user, value string) {
	user = "heavy"
	if i%2 == 0 {
		user = fmt.Sprint("user-", i)
	}
	return user, fmt.Sprintf(`{"user":%q,"upload":{"id":"u-%d","bytes":1024},"stage":"CONVERTING","tags":["a"]}`, user, i)
}

func TestAnalyzerNamesTheHotKeyAndPredictsTheCure(t *testing.T) {
	const n = 20_000
	a, add := analyzer(t, AnalyzerConfig{Partitions: 3, PredictPartitions: 6, DiscoverFields: true})
	byUser, byUpload := make([]int64, 6), make([]int64, 6)
	for i := range n {
		user, value := upload(i)
		add(Java, user, value)
		byUser[Java.Partition([]byte(user), 6)]++
		byUpload[Java.Partition(fmt.Append(nil, "u-", i), 6)]++
	}
	add(Java, "late", `{"rare":1}`)
	byUser[Java.Partition([]byte("late"), 6)]++
	r := a.Report()
	if hot := r.HotKeys[0]; string(hot.Key) != "heavy" || math.Abs(hot.Share-0.5) > 0.0006 || r.Skew < 3.5 {
		t.Errorf("the hottest key is %+v, and the skew %v", hot, r.Skew)
	}
	if best := r.Candidates[0]; best.Field != "upload.id" || !slices.Equal(best.Loads, byUpload) || best.Skew > 1.1 {
		t.Errorf("the best candidate is %+v, want upload.id with %v", best, byUpload)
	}
	if !slices.Equal(r.SameKey.Loads, byUser) {
		t.Errorf("the same key gives %v, want %v", r.SameKey.Loads, byUser)
	}
}

func TestAnalyzerTellsWhoWrote(t *testing.T) {
	for _, want := range [][]Partitioner{{Java}, {Librdkafka}, {Sarama}, {Java, Librdkafka}, {Java, Librdkafka, Sarama}} {
		a, add := analyzer(t, AnalyzerConfig{Partitions: 6})
		for i := range 300 {
			add(want[i%len(want)], fmt.Sprint("key-", i), "")
		}
		if w := a.Report().Writers; !slices.Equal(w.Partitioners, want) || w.Ambiguous {
			t.Errorf("got %+v, want %v", w, want)
		}
		for partition := range 6 {
			if err := a.Add(partition, []byte("scattered"), nil); err != nil {
				t.Fatal(err)
			}
		}
		if w := a.Report().Writers; len(w.Partitioners) > 0 || w.Unexplained < 3 {
			t.Errorf("got %+v, want no known writer", w)
		}
	}
	a, add := analyzer(t, AnalyzerConfig{Partitions: 1})
	add(Sarama, "key", "")
	if w := a.Report().Writers; !w.Ambiguous {
		t.Errorf("one partition gave %+v", w)
	}
}

func TestNamedFieldsSurviveOddValues(t *testing.T) {
	a, add := analyzer(t, AnalyzerConfig{Partitions: 3, Fields: []string{" $.a.b "}})
	for _, value := range []string{
		`{"a":{"b":7}}`, "\uFEFF {\"a\":{\"b\":\"\\u0037\"}}\r\n", "\x00\x00\x00\x00\x01" + `{"a":{"b":7,"b":8},"c":1}`,
		`{"a":{"b":null}}`, `{"a":{"b":""}}`, `{"a":{"b":7}`, `[1]`, "", "\xff", strings.Repeat(`{"a":`, 100_000),
	} {
		add(Java, "key", value)
	}
	r := a.Report()
	if c := r.Candidates; len(c) != 1 || c[0].Records != 3 || c[0].Distinct != 1 || r.JSONValues != 5 {
		t.Errorf("got %+v from %d JSON values", c, r.JSONValues)
	}
}

func TestAnalyzerMemoryIsBounded(t *testing.T) {
	a, add := analyzer(t, AnalyzerConfig{Partitions: 3, DiscoverFields: true})
	for i := range 10_000 {
		add(Java, fmt.Sprintf("%0500d", i), fmt.Sprintf(`{"id":%d,"field%d":1}`, i, i))
	}
	r := a.Report()
	if len(a.hot.counts)+len(a.hot.spare) > trackedKeys || len(r.HotKeys[0].Key) != keptKeyBytes || r.HotKeys[0].Size != 500 {
		t.Errorf("%d keys are kept, like %+v", len(a.hot.counts), r.HotKeys[0])
	}
	if len(r.Candidates) != maxFields || !r.FieldsLimited || r.Candidates[0].Distinct != countedDistinct {
		t.Errorf("%d fields are kept, like %+v", len(r.Candidates), r.Candidates[0])
	}
}

func TestAnalyzerRefusesBadInputByName(t *testing.T) {
	for want, cfg := range map[string]AnalyzerConfig{
		".Partitions":        {},
		".PredictPartitions": {Partitions: 1, PredictPartitions: 1 << 30},
		".Partitioner":       {Partitions: 1, Partitioner: 3},
		".Fields":            {Partitions: 1, Fields: []string{"a..b"}},
	} {
		if _, err := NewAnalyzer(cfg); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error about %s", err, want)
		}
	}
	a, _ := analyzer(t, AnalyzerConfig{Partitions: 3})
	if a.Add(3, nil, nil) == nil || a.Add(2, nil, nil) != nil || a.Report().Records != 1 || a.Report().Keyless != 1 {
		t.Errorf("got %+v, want the record of partition 2 alone", a.Report())
	}
}

func BenchmarkAnalyzer(b *testing.B) {
	a, _ := analyzer(b, AnalyzerConfig{Partitions: 12, DiscoverFields: true})
	var keys, values [20_000][]byte
	for i := range keys {
		key, value := upload(i)
		keys[i], values[i] = []byte(key), []byte(value)
	}
	b.ReportAllocs()
	for i := 0; b.Loop(); i++ {
		_ = a.Add(i%12, keys[i%len(keys)], values[i%len(keys)])
	}
}

package output_test

import (
	"math/rand/v2"
	"reflect"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir/internal/output"
)

// randomRecord has null, empty and filled fields.
func randomRecord(rng *rand.Rand) kgo.Record {
	field := func() []byte {
		if rng.IntN(4) == 0 {
			return nil
		}
		b := make([]byte, rng.IntN(1<<rng.IntN(9)))
		for i := range b {
			b[i] = byte(rng.Uint32())
		}
		return b
	}
	r := kgo.Record{Topic: "t" + string(field()), Key: field(), Value: field()}
	for range rng.IntN(3) {
		r.Headers = append(r.Headers, kgo.RecordHeader{Key: string(field()), Value: field()})
	}
	r.Timestamp = []time.Time{{}, time.Unix(0, 0), time.Unix(rng.Int64N(9e9), rng.Int64N(1e9))}[rng.IntN(3)]
	return r
}

func TestRecordsComeBackAsTheyWereAdded(t *testing.T) {
	for seed := range uint64(200) {
		rng, twin := rand.New(rand.NewPCG(seed, 1)), rand.New(rand.NewPCG(seed, 1))
		var parts [2]output.Records
		var want []kgo.Record
		for i := range 1 + seed%6 {
			r := randomRecord(rng)
			parts[i/3].Add(&r)
			clear(r.Key) // the caller may reuse its bytes
			clear(r.Value)
			for _, h := range r.Headers {
				clear(h.Value)
			}
			want = append(want, randomRecord(twin))
		}
		parts[0].Join(&parts[1])
		if got := parts[0].Unpack(); !reflect.DeepEqual(got, want) || parts[0].Len() != len(want) {
			t.Fatalf("seed %d: got %+v, want %+v", seed, got, want)
		}
	}
}

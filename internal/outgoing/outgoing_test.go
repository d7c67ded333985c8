package outgoing

import (
	"errors"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/keying"
)

var raw = keyweir.NewTopic("t", keying.String[string]("thing"), func([]byte) string { return "k" }).WithCodec(keyweir.Raw())

func TestRecordSharesNoMemoryWithTheCaller(t *testing.T) {
	e, err := NewEncoder(raw)
	var r kgo.Record
	buffer := []byte("old")
	AddHeader(&r, keyweir.Header{Key: "h", Value: buffer})
	if err := errors.Join(err, e.Value(t.Context(), &r, buffer)); err != nil {
		t.Fatal(err)
	}
	copy(buffer, "new")
	if r.Topic != "t" || string(r.Key) != "k" || string(r.Value) != "old" || string(r.Headers[0].Value) != "old" {
		t.Errorf("got %+v", r)
	}
}

func TestEncoderOfAnExternalTopicRefusesEveryRecord(t *testing.T) {
	e, err := NewEncoder(keyweir.RawTopic("t"))
	if err == nil || !errors.Is(e.Value(t.Context(), new(kgo.Record), nil), err) || !errors.Is(e.Tombstone(new(kgo.Record), "k"), err) {
		t.Errorf("want one refusal from all three, and NewEncoder gave %v", err)
	}
}

func TestCheckCountsHeadersAndAllowsNoTimestamp(t *testing.T) {
	r := &kgo.Record{Key: []byte("k"), Value: []byte("v"), Headers: keyweir.Headers{{Key: "h", Value: []byte("1")}}}
	if fits, over := Check(r, 4, "Max"), Check(r, 3, "Max"); fits != nil || !errors.Is(over, ErrTooLarge) {
		t.Errorf("got %v at the limit, and %v over it", fits, over)
	}
	if r.Timestamp = time.Unix(-1, 0); Check(r, 4, "Max") == nil {
		t.Error("a time before 1970 was allowed")
	}
}

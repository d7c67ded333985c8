package share

import (
	"errors"
	"reflect"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

func copyWith(header string) *kgo.Record {
	return &kgo.Record{Headers: []kgo.RecordHeader{{Key: copyHeader, Value: []byte(header)}}}
}

func TestCopyHasTheDocumentedHeader(t *testing.T) {
	original := &kgo.Record{Topic: "uploads", Partition: 3, Offset: 42, Timestamp: time.UnixMilli(1767225000000)}
	got := makeCopy("transcoder", original, history{deliveries: 1, due: time.UnixMilli(1767225600000).Add(time.Microsecond)})
	want := copyWith("1:deliveries=1&due=1767225600001&group=transcoder&offset=42&partition=3&timestamp=1767225000000&topic=uploads")
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %s", got.Headers)
	}
}

func TestCopyKeepsItsRecordAndHistory(t *testing.T) {
	const group = "a&group=b: ü%"
	original := &kgo.Record{
		Topic: "t", Partition: 1, Offset: 1 << 40, LeaderEpoch: -1, Timestamp: time.UnixMilli(-1), Key: []byte{},
		Headers: []kgo.RecordHeader{{Key: copyHeader, Value: []byte("1:group=other&topic=other")}},
	}
	past := history{tries: Tries{1, 2, 3, 4, true}, deliveries: 5, overruns: 2, stage: alone, lost: time.UnixMilli(6), trial: true, due: time.UnixMilli(7)}
	record, read, err := readCopy(group, makeCopy(group, original, past))
	if err != nil || !reflect.DeepEqual(record, original) || read != past {
		t.Errorf("got %+v with %+v, and error %v", record, read, err)
	}
}

func TestOnlyWhatIsSurelyNoCopyIsPassedOver(t *testing.T) {
	for _, r := range []*kgo.Record{{}, copyWith("1:group=other&topic=t")} {
		if _, _, err := readCopy("g", r); !errors.Is(err, errNoCopy) {
			t.Errorf("%s: got %v", r.Headers, err)
		}
	}
	for _, header := range []string{"2:group=g&topic=t", "1:topic=t", "1:group=g&topic=t&due=soon", "1:group=g&topic=%", ""} {
		if _, _, err := readCopy("g", copyWith(header)); err == nil || errors.Is(err, errNoCopy) {
			t.Errorf("%q: got %v", header, err)
		}
	}
}

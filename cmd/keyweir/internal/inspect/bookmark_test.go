package inspect

import (
	"encoding/json"
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir/internal/checkpoint"
)

func TestAFullBookmarkForgetsOldFiltersAndClaimsNothingNew(t *testing.T) {
	mark := bookmark{}.with(pass{End: 5})
	for i := range 500 {
		mark = mark.with(pass{Filter: Filter{Key: KeyDigest(fmt.Append(nil, i))}, End: 10})
	}
	metadata, whole := mark.encode()
	var stored bookmark
	if err := json.Unmarshal([]byte(metadata), &stored); err != nil || whole || len(metadata) > checkpoint.MaxSize {
		t.Fatalf("%d bytes, whole %v, error %v", len(metadata), whole, err)
	}
	for _, test := range []struct {
		key    string
		offset int64
		sent   bool
	}{{"499", 9, true}, {"499", 10, false}, {"0", 9, false}, {"other", 4, true}, {"other", 5, false}} {
		l := &Letter{Record: &kgo.Record{Key: []byte(test.key), Offset: test.offset}, Origin: Origin{Topic: "t"}}
		if stored.sent(l, "t") != test.sent {
			t.Errorf("want %+v", test)
		}
	}
}

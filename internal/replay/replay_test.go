package replay_test

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir/internal/replay"
)

func TestOnlyAReplayForAnotherGroupInThisTopicIsPassedOver(t *testing.T) {
	for value, want := range map[string]bool{
		"1:orders:other": true, "1:orders:ours:too": true,
		"1:orders:ours": false, "1:orders.eu:other": false, "1:orders:": false, "2:orders:other": false, "": false,
	} {
		r := &kgo.Record{Topic: "orders", Headers: []kgo.RecordHeader{{Key: "trace"}, {Key: replay.Header, Value: []byte(value)}}}
		if got := replay.PassOver(r, "ours"); got != want || len(r.Headers) != 1 {
			t.Errorf("%q: passed over: %t, with headers %v left", value, got, r.Headers)
		}
	}
	if got := replay.For("orders", "a:b"); got.Key != "keyweir.replay" || string(got.Value) != "1:orders:a:b" {
		t.Errorf("the stored header is %s=%s", got.Key, got.Value)
	}
}

package relay

import (
	"encoding/hex"
	"slices"
	"strings"
	"testing"
)

func TestReceiptHasItsStoredForm(t *testing.T) {
	ids := []rowID{{100, [16]byte{0: 0xaa}}, {101, [16]byte{15: 0xbb}}}
	zeros := strings.Repeat("00", 15)
	r := receipt(ids)
	if got := hex.EncodeToString(r.Value); got != "01"+"c801"+"aa"+zeros+"02"+zeros+"bb" || string(r.Key) != "sent" {
		t.Errorf("got key %q and value %s", r.Key, got)
	}
	if got, err := parseReceipt(r.Value); err != nil || !slices.Equal(got, ids) {
		t.Errorf("read back %v, %v", got, err)
	}
	for _, bad := range [][]byte{nil, {2}, {1, 0x80}, r.Value[:len(r.Value)-1]} {
		if got, err := parseReceipt(bad); err == nil {
			t.Errorf("% x was read as %v", bad, got)
		}
	}
}

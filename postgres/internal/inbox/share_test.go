package inbox

import (
	"encoding/hex"
	"testing"
)

// The expected values were worked out from docs/formats.md, without this package.
func TestShareMarkersKeepTheirStoredForm(t *testing.T) {
	got := hex.EncodeToString(digest("orders", 3, -1, 42, 1767225600000, []byte("key"), []byte("value")))
	if want := "83a181e1ff97572840a05f3dd590f2c2"; got != want {
		t.Errorf("the digest is %s, want %s", got, want)
	}
	if got, want := newShareMarkers(Config{}, "ledger").groupID, int64(-138484540444757245); got != want {
		t.Errorf("the group's ID is %d, want %d", got, want)
	}
}

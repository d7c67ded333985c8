package realkafka

import (
	"strings"
	"testing"
)

func TestBadConfigIsRefusedByName(t *testing.T) {
	for want, config := range map[string]Config{
		"Nodes is 2":         {Nodes: 2},
		"Port is 65534":      {Nodes: 3, Port: 65534},
		`version "4.4"`:      {Version: "4.4"},
		`"listeners" cannot`: {Properties: map[string]string{" Listeners ": "x"}},
		`"a.b" is set twice`: {Properties: map[string]string{"a.b": "1", "A.B": "2"}},
	} {
		if _, err := config.resolved(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestPropertyValuesStayData(t *testing.T) {
	got := string(encodeProperties(map[string]string{"a b": "C:\\é\nx=1"}))
	if want := `a\u0020b=C:\u005c\u00e9\u000ax=1` + "\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestLogTailKeepsTheCauseOfALongStackTrace(t *testing.T) {
	log := strings.Repeat("INFO\n", 100) + "ERROR cause\n" + strings.Repeat("\tat frame\n", 100)
	if got, want := string(tail([]byte(log))), strings.Repeat("INFO\n", 39)+"ERROR cause\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

package main

import (
	"io"
	"strings"
	"testing"
)

func TestSelectionIgnoresCaseAndSpaces(t *testing.T) {
	var out strings.Builder
	args := []string{"-list", "-workloads", " Tail, cheap ", "-contestants", "KEYWEIR, bare", "-skip", "cheap"}
	if err := command(t.Context(), args, &out, io.Discard); err != nil {
		t.Fatal(err)
	}
	if got := out.String(); !strings.Contains(got, "keyweir bare\n") || !strings.Contains(got, "tail") || strings.Contains(got, "cheap") {
		t.Errorf("listed:\n%s", got)
	}
}

func TestBadFlagsNameTheCause(t *testing.T) {
	for args, want := range map[string]string{
		"-workloads tale":      `unknown name "tale" in -workloads`,
		"-contestants samara":  `unknown name "samara" in -contestants`,
		"-contestants spring":  "-broker real",
		"-rounds 0":            "-rounds",
		"-scale NaN":           "-scale",
		"-quick -save a.json":  "cannot be saved",
		"-report main_test.go": "does not hold saved results",
		"tail":                 "-workloads",
	} {
		if err := command(t.Context(), strings.Fields(args), io.Discard, io.Discard); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", args, err, want)
		}
	}
}

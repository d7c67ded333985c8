package guard_test

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/keyweir/keyweir/internal/guard"
)

func guarded(fn func() error) (err error) {
	defer guard.Recover(&err)
	return fn()
}

func TestPanicBecomesAnErrorWithItsStack(t *testing.T) {
	for _, value := range []any{"text", io.EOF, nil} {
		err := guarded(func() error { panic(value) })
		if p, ok := errors.AsType[*guard.Panic](err); !ok || value != nil && p.Value != value || !strings.Contains(err.Error(), "guard_test.go") {
			t.Errorf("panic(%v) became %v", value, err)
		}
		if errors.Is(err, io.EOF) {
			t.Error("a panic passes for the error that it carried")
		}
	}
}

func TestOrdinaryResultsPassThrough(t *testing.T) {
	for _, want := range []error{nil, io.EOF} {
		if got := guarded(func() error { return want }); !errors.Is(got, want) {
			t.Errorf("%v became %v", want, got)
		}
	}
}

func TestErrorThatPanicsWhenUnwrappedIsMadeSafe(t *testing.T) {
	var broken *fs.PathError
	for _, result := range []error{broken, fmt.Errorf("opening: %w", broken), errors.Join(io.EOF, broken)} {
		err := guarded(func() error { return result })
		if _, ok := errors.AsType[*guard.Panic](err); !ok || errors.Is(err, io.ErrClosedPipe) {
			t.Errorf("a %T became %v", result, err)
		}
	}
}

func TestTextIsValidAndWithinItsLimit(t *testing.T) {
	for _, text := range []string{"short", "\xff\xfe", strings.Repeat("é", 30), strings.Repeat("a\xff", 30), strings.Repeat("𝄞", 30)} {
		for limit := 8; limit < 70; limit++ {
			got := guard.Text(errors.New(text), limit)
			if len(got) > limit || !utf8.ValidString(got) || strings.HasSuffix(got, "...") != (len(text) > limit) {
				t.Fatalf("%q within %d bytes is %q", text, limit, got)
			}
			if len(text) <= limit && utf8.ValidString(text) && got != text {
				t.Fatalf("%q was changed to %q", text, got)
			}
		}
	}
}

type brokenError struct{}

func (brokenError) Error() string { panic("no text") }

func TestTextSurvivesAnErrorMethodThatPanics(t *testing.T) {
	for _, err := range []error{(*fs.PathError)(nil), brokenError{}} {
		if guard.Text(err, 100) == "" {
			t.Errorf("a %T has no text", err)
		}
	}
}

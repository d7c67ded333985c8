// Package guard keeps users' code from taking keyweir down with it.
package guard

import (
	"errors"
	"fmt"
	"runtime/debug"
	"strings"
)

// Panic is a panic in a user's function, as an error.
type Panic struct {
	Value any
	Stack []byte
}

func (p *Panic) Error() string { return fmt.Sprintf("panic: %v\n\n%s", p.Value, p.Stack) }

// Recover is deferred. It turns a panic into *err, and makes *err [Safe].
func Recover(err *error) {
	if value := recover(); value != nil {
		*err = &Panic{Value: value, Stack: debug.Stack()}
	} else if *err != nil {
		*err = Safe(*err)
	}
}

var errNone = errors.New("matches no error")

// Safe returns err, or a [Panic] if looking into err panics, as it does for a
// nil pointer that has an Unwrap method.
func Safe(err error) (safe error) {
	defer func() {
		if value := recover(); value != nil {
			safe = &Panic{Value: fmt.Sprintf("unwrapping an error of type %T: %v", err, value), Stack: debug.Stack()}
		}
	}()
	_ = errors.Is(err, errNone)
	return err
}

// Text returns an error's text as valid UTF-8 of at most limit bytes. It
// survives an Error method that panics, as one on a nil pointer does.
func Text(err error, limit int) string {
	text := fmt.Sprint(err)
	if len(text) > limit {
		text = text[:limit-len("...")] + "..."
	}
	return strings.ToValidUTF8(text, "?")
}

// Apart calls fn on a goroutine of its own and waits for it, so that neither a
// panic nor [runtime.Goexit] reaches the caller.
func Apart(fn func() error) error {
	result := make(chan error)
	go func() {
		err := errors.New("it called runtime.Goexit")
		defer func() { result <- err }()
		defer Recover(&err)
		err = fn()
	}()
	return <-result
}

package keyweirtest_test

import (
	"context"
	"fmt"
	"io"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/keying"
)

type OrderID string

type Order struct {
	ID    OrderID `json:"id"`
	Cents int     `json:"cents"`
}

type message = consumer.Message[OrderID, Order]

var Orders = keyweir.NewTopic("orders", keying.String[OrderID]("order"), func(o Order) OrderID { return o.ID })

func returning(err error) consumer.Handler {
	return consumer.Handle(Orders, func(context.Context, message) error { return err })
}

// standIn takes the place of a *testing.T in examples, and where a test is meant to fail.
type standIn struct {
	testing.TB
	cleanups []func()
	failures []string
}

func (*standIn) Helper()                  {}
func (*standIn) Output() io.Writer        { return io.Discard }
func (*standIn) Context() context.Context { return context.Background() }
func (s *standIn) Cleanup(f func())       { s.cleanups = append(s.cleanups, f) }

func (s *standIn) Errorf(format string, args ...any) {
	s.failures = append(s.failures, fmt.Sprintf(format, args...))
}

func (s *standIn) Fatalf(format string, args ...any) {
	s.Errorf(format, args...)
	runtime.Goexit()
}

// failures runs body as a test, and returns what it reported.
func failures(body func(t testing.TB)) string {
	s, done := new(standIn), make(chan struct{})
	go func() {
		defer close(done)
		body(s)
	}()
	<-done
	for _, cleanup := range slices.Backward(s.cleanups) {
		cleanup()
	}
	return strings.Join(s.failures, "\n")
}

// test runs an example's body as a test.
func test(body func(t testing.TB)) { fmt.Print(failures(body)) }

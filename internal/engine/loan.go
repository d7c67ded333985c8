package engine

import (
	"context"
	"sync"
	"sync/atomic"
)

// loanContext is the context of a call whose records are only lent. It ends with its
// parent, with any of the loans, or with the call.
//
// Watching a loan costs several times as much as a quick call. So that starts only
// when someone wants the channel, or finds that the context has ended.
type loanContext struct {
	context.Context // the parent
	loans           []context.Context
	firstLoan       [1]context.Context // room for the usual case

	callEnded atomic.Bool
	starting  sync.Once
	watching  atomic.Pointer[loanWatch]
}

type loanWatch struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
	stops  []func() bool
}

func newLoanContext(parent context.Context) *loanContext {
	c := &loanContext{Context: parent}
	c.loans = c.firstLoan[:0]
	return c
}

func (c *loanContext) Done() <-chan struct{} { return c.watch().Done() }

func (c *loanContext) Err() error {
	if c.watching.Load() == nil && c.cause() == nil {
		return nil
	}
	return c.watch().Err()
}

// Value is how package context finds the cause, once Err has returned an error.
func (c *loanContext) Value(key any) any {
	if w := c.watching.Load(); w != nil {
		return w.ctx.Value(key)
	}
	return c.Context.Value(key)
}

// cause returns why the context has ended, or nil.
func (c *loanContext) cause() error {
	if c.callEnded.Load() {
		return context.Canceled
	}
	if cause := context.Cause(c.Context); cause != nil {
		return cause
	}
	for _, loan := range c.loans {
		if cause := context.Cause(loan); cause != nil {
			return cause
		}
	}
	return nil
}

// watch returns an ordinary context that stands for c.
func (c *loanContext) watch() context.Context {
	c.starting.Do(func() {
		w := new(loanWatch)
		w.ctx, w.cancel = context.WithCancelCause(c.Context)
		for _, loan := range c.loans {
			w.stops = append(w.stops, context.AfterFunc(loan, func() { w.cancel(context.Cause(loan)) }))
		}
		c.watching.Store(w)
		if cause := c.cause(); cause != nil { // after the store, so that this or end sees the other
			w.end(cause)
		}
	})
	return c.watching.Load().ctx
}

// end follows the call.
func (c *loanContext) end() {
	c.callEnded.Store(true)
	if w := c.watching.Load(); w != nil {
		w.end(nil)
	}
}

func (w *loanWatch) end(cause error) {
	w.cancel(cause)
	for _, stop := range w.stops {
		stop()
	}
}

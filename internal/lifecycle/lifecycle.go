// Package lifecycle is how a member of either kind of group starts, fails and stops.
package lifecycle

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"
)

// ErrStopping is the cause of a call's cancellation on a stop.
var ErrStopping = errors.New("the consumer is stopping and the drain limit has passed")

var errLate = errors.New("the stop ran out of time")

// Lifecycle is one run of a member. The zero value is new. It only moves down this list:
//
//	new       until Run is called; any later call is refused
//	starting  while start runs; if that fails, the run has ended
//	running   while serve runs, until Run's context ends or Fail is called
//	stopping  Stopping has ended, and the deadlines pass one after another
//	ended     Run has returned, and all five contexts have ended
//
// The contexts are set before serve is called, and keep the values of Run's.
type Lifecycle struct {
	Stopping context.Context

	DrainEnd   context.Context // for running calls: the drain limit after Stopping. Its cause is ErrStopping
	CleanupEnd context.Context // for hooks and last writes: 3 s after DrainEnd
	StoreEnd   context.Context // for the last commit or acknowledgement: 6 s after DrainEnd
	LeaveEnd   context.Context // for leaving the group: 8 s after DrainEnd

	ran  atomic.Bool
	stop context.CancelFunc

	mu       sync.Mutex // guards failures
	failures []error
}

// Run calls start and then serve, which must return soon after the stop. It
// returns start's error, or else all that were given to Fail.
func (l *Lifecycle) Run(ctx context.Context, drain time.Duration, start func(context.Context) error, serve func()) error {
	if l.ran.Swap(true) {
		return errors.New("this member has already run: make a new one")
	}
	if err := start(ctx); err != nil {
		if errors.Is(ctx.Err(), context.Canceled) { // a stop, which fails whatever start-up was doing
			return nil
		}
		return err
	}

	var timers sync.WaitGroup
	ended := make(chan struct{})
	l.Stopping, l.stop = context.WithCancel(ctx)
	afterStop := func(wait time.Duration, cause error) context.Context {
		deadline, pass := context.WithCancelCause(context.WithoutCancel(ctx))
		timers.Go(func() {
			<-l.Stopping.Done()
			select {
			case <-time.After(wait):
			case <-ended:
			}
			pass(cause)
		})
		return deadline
	}
	l.DrainEnd = afterStop(drain, ErrStopping)
	l.CleanupEnd = afterStop(drain+3*time.Second, errLate)
	l.StoreEnd = afterStop(drain+6*time.Second, errLate)
	l.LeaveEnd = afterStop(drain+8*time.Second, errLate)
	defer timers.Wait()
	defer close(ended)
	defer l.stop()

	serve()
	l.mu.Lock()
	defer l.mu.Unlock()
	return errors.Join(l.failures...)
}

// Fail begins the stop, and makes Run return err. It is for serve and what serve starts.
func (l *Lifecycle) Fail(err error) {
	l.mu.Lock()
	l.failures = append(l.failures, err)
	l.mu.Unlock()
	l.stop()
}

// Signal wakes the loop that reads c, which has room for one value. It does not
// block: signals that come while the loop is busy count as one.
func Signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

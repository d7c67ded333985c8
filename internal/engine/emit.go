package engine

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/internal/outgoing"
	"github.com/keyweir/keyweir/internal/output"
	"github.com/keyweir/keyweir/internal/sched"
	"github.com/keyweir/keyweir/keying"
)

// Outputs is where emitted records go.
type Outputs struct {
	Topics *output.Topics // nil if there is no broker to ask
	// Writer is nil with exactly-once, where outputs stay with their partition
	// until its source commits them.
	Writer *output.Writer
}

// callContext is how Emit finds its call. A handler can keep its context, so none
// is ever reused.
type callContext struct {
	context.Context
	rt      *Route
	emitted atomic.Pointer[emitted] // nil until something is, and callEnded afterwards
}

type (
	callKey   struct{}
	recordKey struct{}
	forbidKey struct{}
)

func (c *callContext) Value(key any) any {
	if key == (callKey{}) {
		return c
	}
	return c.Context.Value(key)
}

// contextBlock is allocated for many calls at once, which costs a fraction of one for each.
type contextBlock struct {
	used     int
	contexts [127]callContext
}

// contextBlocks has those with room left. Each processor gets its own, so workers do not contend.
var contextBlocks = sync.Pool{New: func() any { return new(contextBlock) }}

func (rt *Route) newCallContext(parent context.Context) *callContext {
	block := contextBlocks.Get().(*contextBlock)
	c := &block.contexts[block.used]
	if block.used++; block.used < len(block.contexts) {
		contextBlocks.Put(block)
	}
	c.Context, c.rt = parent, rt
	return c
}

// emitted is what one call has emitted.
type emitted struct {
	mu    sync.Mutex // guards the fields below
	ended bool
	of    []emission    // by the index of the record in the call
	index map[Place]int // nil for a handler of single records
	stray error         // an Emit that named no record of the batch

	first [1]emission // room for the usual case, a single record
}

// Place names a record.
type Place struct {
	sched.Name
	Offset int64
}

var callEnded = &emitted{ended: true}

// For returns a context whose outputs belong to one record of a batch.
func For(ctx context.Context, record Place) context.Context {
	return context.WithValue(ctx, recordKey{}, record)
}

// ForbidEmit returns a context in which Emit fails with why.
func ForbidEmit(ctx context.Context, why error) context.Context {
	return context.WithValue(ctx, forbidKey{}, why)
}

var (
	errNoCall   = errors.New("consumer.Emit needs the context of a handler's call that is still running: use package producer elsewhere")
	errNoRecord = errors.New("in a batch, consumer.Emit needs the context from consumer.For with one of the batch's messages")
)

// Emit keeps a copy of a record with ctx's call. If encoding it failed, encodeErr says so.
// An error also fails the record that the output belongs to.
func Emit(ctx context.Context, r *kgo.Record, partitioner keying.Partitioner, encodeErr error) error {
	c, ok := ctx.Value(callKey{}).(*callContext)
	if !ok || c.emitted.Load() == callEnded {
		return errNoCall
	}
	err, forbidden := ctx.Value(forbidKey{}).(error)
	switch {
	case forbidden:
	case encodeErr != nil && !errors.Is(encodeErr, keyweir.ErrUnavailable):
		err = Mark(ErrPermanent, encodeErr)
	case encodeErr != nil:
		err = encodeErr
	default:
		err = c.rt.e.prepare(ctx, r, partitioner)
	}

	if c.emitted.Load() == nil {
		c.emitted.CompareAndSwap(nil, &emitted{})
	}
	all := c.emitted.Load()
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.ended {
		return errNoCall
	}
	of := all.emissionFor(ctx, c.rt.spec.One != nil)
	switch {
	case of == nil:
		all.stray = errNoRecord
		return errNoRecord
	case err == nil:
		of.Add(r)
	case of.err == nil:
		of.err = err
	}
	return err
}

func (e *Engine) prepare(ctx context.Context, r *kgo.Record, partitioner keying.Partitioner) error {
	outgoing.AddCommonHeaders(ctx, r, e.cfg.Cluster.SendHeaders)
	r.Headers = e.tracer.Inject(ctx, r.Headers)
	if err := outgoing.Check(r, 1<<30, "the limit"); err != nil || e.Outputs.Topics == nil {
		return Mark(ErrPermanent, err)
	}
	err := e.Outputs.Topics.Admit(r, partitioner)
	if errors.Is(err, outgoing.ErrTooLarge) || errors.Is(err, output.ErrRefused) {
		return Mark(ErrPermanent, err)
	}
	return Mark(keyweir.ErrUnavailable, err) // the topic is missing or forbidden, which an operator can mend
}

func (all *emitted) emissionFor(ctx context.Context, single bool) *emission {
	if single {
		all.of = all.first[:]
		return &all.of[0]
	}
	record, named := ctx.Value(recordKey{}).(Place)
	if !named {
		return nil
	}
	i, known := all.index[record]
	if !known {
		if all.index == nil {
			all.index = map[Place]int{}
		}
		i, all.of = len(all.of), append(all.of, emission{})
		all.index[record] = i
	}
	return &all.of[i]
}

// endEmitting returns the call's emissions by the index of their record, or nil if
// it has none. An error is one for the whole call.
func (c *callContext) endEmitting(call *sched.Call, given []int) ([]emission, error) {
	all := c.emitted.Swap(callEnded)
	if all == nil {
		return nil, nil
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	all.ended = true
	if c.rt.spec.One != nil {
		if all.of == nil { // an Emit on another goroutine has come too late
			return nil, nil
		}
		c.rt.e.attribute(&all.of[0], call.Records[0])
		return all.of, nil
	}
	byRecord := make([]emission, len(call.Records))
	for _, i := range given {
		place := Place{call.Records[i].Partition().Name, call.Records[i].Offset}
		if at, ok := all.index[place]; ok {
			byRecord[i] = all.of[at]
			c.rt.e.attribute(&byRecord[i], call.Records[i])
			delete(all.index, place)
		}
	}
	if len(all.index) > 0 {
		return byRecord, errNoRecord
	}
	return byRecord, all.stray
}

// attribute names r as the origin of its outputs, and fails them if a transaction has found r's to be invalid.
func (e *Engine) attribute(of *emission, r *sched.Record) {
	if e.Outputs.Topics == nil || e.Outputs.Writer != nil {
		return
	}
	if of.Origin = originOf(r); of.err == nil {
		of.err = Mark(ErrPermanent, e.Outputs.Topics.Refused(&of.Records))
	}
}

// withEmitErrors fails the records for which an Emit has failed, if the handler has not.
func withEmitErrors(result, stray error, emissions []emission, given []int) error {
	each, partly := result.(*RecordErrors) //nolint:errorlint // It is never wrapped.
	switch {
	case result != nil && !partly:
		return result
	case stray != nil:
		return stray
	case given == nil:
		return emissions[0].err
	}
	for place, i := range given {
		if err := emissions[i].err; err != nil && each == nil {
			each = &RecordErrors{Each: map[int]error{place: err}, Err: err}
		} else if err != nil && each.Each[place] == nil {
			each.Each[place] = err
		}
	}
	if each == nil {
		return nil
	}
	return each
}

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

	// Room for the usual case, a single record with one output.
	first       [1]emission
	firstRecord [1]*kgo.Record
}

type emission struct {
	records []*kgo.Record
	err     error // of the first Emit that failed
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

// Emit keeps a record with ctx's call. If encoding it failed, encodeErr says so.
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
		of.records = append(of.records, r)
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
		if all.of == nil {
			all.of = all.first[:]
			all.of[0].records = all.firstRecord[:0]
		}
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
	output.SetOrigin(of.records, output.Origin{Topic: r.Partition().Topic, Partition: r.Partition().Index, Offset: r.Offset})
	for _, record := range of.records {
		if of.err == nil {
			of.err = Mark(ErrPermanent, e.Outputs.Topics.Refused(record))
		}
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

// emitOutput is the [sched.Output] of a record whose call has emitted others.
type emitOutput struct {
	rt      *Route
	records []*kgo.Record
	size    int64
	letter  bool // it is the record's dead letter
}

// Records returns what an output of a [sched.Done] or [sched.Write] result holds.
func Records(o sched.Output) []*kgo.Record {
	if emitted, ok := o.(*emitOutput); ok {
		return emitted.records
	}
	return nil
}

// Stored counts outputs that their source has committed.
func (rt *Route) Stored(outputs []sched.Output) {
	var letters, emitted int64
	for _, o := range outputs {
		if o := o.(*emitOutput); o.letter {
			letters++
		} else {
			emitted += int64(len(o.records))
		}
	}
	rt.DeadLetters.Add(letters)
	rt.Emitted.Add(emitted)
}

func (o *emitOutput) Size() int64 { return o.size }

func (o *emitOutput) Write(ctx context.Context, r *sched.Record) sched.Result {
	rt := o.rt
	if takenBack(r) {
		return sched.Result{Action: sched.Done}
	}
	err := rt.e.Outputs.Writer.Write(ctx, o.records)
	if err == nil {
		rt.Emitted.Add(int64(len(o.records)))
	} else if ctx.Err() == nil && rt.heldLog.Allow() {
		rt.log.Error("a record's outputs could not be written, and it is held until they can",
			"partition", r.Partition().Index, "offset", r.Offset, "error", describe(err))
	}
	return rt.afterWrite(r, err)
}

// attachOutputs gives the records that have succeeded what they emitted.
func (rt *Route) attachOutputs(call *sched.Call, results []sched.Result, emissions []emission) {
	var firstOfKey map[sched.ChainID]*emitOutput
	for i, r := range call.Records {
		if results[i].Action != sched.Done || results[i].Err != nil || len(emissions[i].records) == 0 {
			continue
		}
		// A key waits for each of its writes, so its records in a batch share one.
		if first := firstOfKey[r.Chain()]; first != nil {
			first.records, first.size = append(first.records, emissions[i].records...), first.size+output.Size(emissions[i].records)
			continue
		}
		out := &emitOutput{rt: rt, records: emissions[i].records, size: output.Size(emissions[i].records)}
		results[i].Output, results[i].Tries = out, r.Tries
		if rt.e.Outputs.Writer == nil {
			continue
		}
		results[i].Action = sched.Write
		if firstOfKey == nil && i < len(call.Records)-1 {
			firstOfKey = map[sched.ChainID]*emitOutput{}
		}
		if firstOfKey != nil {
			firstOfKey[r.Chain()] = out
		}
	}
}

// stageLetter is the write of a dead letter with exactly-once: the record is done
// once its letter is known to be fit for the next transaction.
func (rt *Route) stageLetter(r *sched.Record, l Letter) sched.Result {
	l.Group = rt.e.cfg.Group
	records := []*kgo.Record{l.Record(rt.policy.DeadLetter.Topic)}
	output.SetOrigin(records, output.Origin{Topic: l.Topic, Partition: l.Partition, Offset: l.Offset})
	err := rt.e.Outputs.Topics.Check(records[0])
	rt.logDisposal(context.Background(), "sent to the dead-letter topic", l, err)
	result := rt.afterWrite(r, err)
	if err == nil {
		result.Output = &emitOutput{rt: rt, records: records, size: output.Size(records), letter: true}
	}
	return result
}

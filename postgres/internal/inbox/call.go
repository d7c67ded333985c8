package inbox

import (
	"context"
	"errors"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/internal/engine"
	"github.com/keyweir/keyweir/internal/sched"
)

// Func is a handler. fresh has the indexes, among its call's records, of those that it is to handle.
type Func func(ctx context.Context, tx pgx.Tx, fresh []int) error

// call is what [Run] needs to know of the call that it is in. It travels in the context,
// past the typed code that decodes the records.
type call struct {
	*Config
	inbox   *inbox // nil in keyweirtest.Call, which leaves no markers
	records []record
	batch   bool
}

// record is a copy of what names a [sched.Record]. The scheduler reuses those, and middleware
// can leave a handler running after its call has ended.
type record struct {
	partition *sched.Partition
	position
	millis     int64
	key, value []byte
	chain      sched.ChainID
}

type callKey struct{}

var errEmit = errors.New("consumer.Emit cannot be used in a handler from package postgres, since after a crash " +
	"the record would count as done and its output be lost: use postgres.Send with the handler's transaction")

func (c *call) enter(ctx context.Context) context.Context {
	return context.WithValue(engine.ForbidEmit(ctx, errEmit), callKey{}, c)
}

func (c *call) add(rt *engine.Route, r *sched.Record) {
	c.inbox, _ = rt.Tracker().(*inbox)
	c.records = append(c.records, record{r.Partition(), position{r.Epoch(), r.Offset}, r.Millis(), r.Key(), r.Value(), r.Chain()})
}

// Wrap changes spec so that its handler can use [Run] or [RunBatch].
func (c Config) Wrap(spec *engine.Spec) {
	db := new(database)
	spec.NewTracker = func(group engine.Group) engine.Tracker { return c.newInbox(db, group) }
	if one := spec.One; one != nil {
		spec.One = func(ctx context.Context, rt *engine.Route, r *sched.Record, headers keyweir.Headers) error {
			call := &call{Config: &c}
			call.add(rt, r)
			return one(call.enter(ctx), rt, r, headers)
		}
		return
	}
	newBatch := spec.NewBatch
	spec.NewBatch = func(size int) engine.Batch {
		return &batch{newBatch(size), call{Config: &c, records: make([]record, 0, size), batch: true}}
	}
}

// batch notes the records that become messages.
type batch struct {
	typed engine.Batch
	call  call
}

func (b *batch) Add(ctx context.Context, rt *engine.Route, r *sched.Record, headers keyweir.Headers) error {
	err := b.typed.Add(ctx, rt, r, headers)
	if err == nil {
		b.call.add(rt, r)
	}
	return err
}

func (b *batch) Run(ctx context.Context, rt *engine.Route) error {
	return b.typed.Run(b.call.enter(ctx), rt)
}

var errNoCall = errors.New("postgres: middleware must give next a context that is derived from its own")

// Run calls fn in a transaction, unless the call's one record has already taken effect.
func Run(ctx context.Context, fn Func) error {
	c, ok := ctx.Value(callKey{}).(*call)
	if !ok {
		return errNoCall
	}
	return c.transact(ctx, []int{0}, fn)
}

// RunBatch calls fn in a transaction, for those of the call's records that have not taken
// effect. While it fails single records, it is called again for the others.
func RunBatch(ctx context.Context, fn Func) error {
	c, ok := ctx.Value(callKey{}).(*call)
	if !ok {
		return errNoCall
	}
	left := make([]int, len(c.records))
	for i := range left {
		left[i] = i
	}
	failed := consumer.BatchErrors{}
	for len(left) > 0 {
		err := c.transact(ctx, left, fn)
		if err == nil {
			break
		}
		each, partly := err.(recordErrors) //nolint:errorlint // Wrapped, it is an error of the whole batch.
		if !partly {
			return err
		}
		stopped := map[sched.ChainID]bool{}
		left = slices.DeleteFunc(left, func(i int) bool {
			key := c.records[i].chain
			if each[i] != nil {
				failed[i], stopped[key] = each[i], true
			}
			return stopped[key]
		})
	}
	if len(failed) == 0 {
		return nil
	}
	return failed
}

package overflow_test

import (
	"errors"
	"math/rand/v2"
	"reflect"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/keyweir/keyweir/internal/checkpoint"
	"github.com/keyweir/keyweir/internal/client"
	"github.com/keyweir/keyweir/internal/dev/testkafka"
	"github.com/keyweir/keyweir/internal/overflow"
)

type stored struct {
	whole, short *checkpoint.Checkpoint
	writer       *overflow.Store
	deleted      bool
}

// Two members write copies of one or several chunks, and delete some. The log is
// compacted and trimmed meanwhile.
func TestCopyIsReadWholeOrNotAtAll(t *testing.T) {
	for seed := range uint64(4) {
		k, ctx, random := testkafka.Fake(t), testkafka.Context(t), rand.New(rand.NewPCG(seed, 4))
		const group = "group"
		own := client.OwnTopic(group)
		writers := []*overflow.Store{{Cluster: k.Cluster, Group: group}, {Cluster: k.Cluster, Group: group}}
		var copies []*stored
		for step := range 20 {
			switch n := random.IntN(10); {
			case n < 5 || len(copies) == 0:
				c := &stored{whole: &checkpoint.Checkpoint{Horizon: 1 << 20}, writer: writers[random.IntN(2)]}
				same := rand.New(rand.NewPCG(random.Uint64N(2), 1)) // members can write equal checkpoints
				for range []int{600, 600, 30_000}[random.IntN(3)] {
					c.whole.HoldKey(same.Uint64()>>16, same.Int64N(c.whole.Horizon))
				}
				at, err := c.writer.Write(ctx, checkpoint.Marshal(c.whole, checkpoint.Log{}))
				if err != nil {
					t.Fatal(err)
				}
				c.whole.Notes = &checkpoint.Notes{Whole: at}
				metadata, _ := checkpoint.Encode(c.whole, checkpoint.Log{}, checkpoint.MaxSize)
				c.short, _ = checkpoint.Decode(metadata, c.whole.Offset())
				copies = append(copies, c)
			case n < 7:
				c := copies[random.IntN(len(copies))]
				c.writer.Delete(c.short.Notes.Whole)
				c.deleted = true
			case n < 9:
				k.Fake.Compact()
			default:
				start := copies[random.IntN(len(copies))].short.Notes.Whole.Last
				if _, err := k.Admin.DeleteRecords(ctx, kadm.Offsets{own: {0: {Topic: own, At: start}}}); err != nil {
					t.Fatal(err)
				}
				for _, c := range copies {
					c.deleted = c.deleted || c.short.Notes.Whole.First < start
				}
			}
			c := copies[random.IntN(len(copies))]
			got, err := overflow.Read(ctx, k.Client, group, c.short)
			if gone := errors.Is(err, overflow.ErrGone); !reflect.DeepEqual(got, c.whole) && (!gone || !c.deleted) {
				t.Fatalf("seed %d, step %d: the copy at %+v (deleted: %t) was misread, with error %v", seed, step, c.short.Notes.Whole, c.deleted, err)
			}
		}
		for _, w := range writers {
			w.Close()
		}
	}
}

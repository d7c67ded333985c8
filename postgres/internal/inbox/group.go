package inbox

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/keyweir/keyweir/internal/engine"
	"github.com/keyweir/keyweir/internal/sched"
)

// groupMarkers are a consumer group's markers. Those below a partition's commit are deleted.
// Their place is taken by the floor, below which every record is done: a member that
// was frozen can wake with such a record long after its marker has gone.
type groupMarkers struct {
	Config
	group engine.Group
	sql   struct{ insertOne, insert, floor, lockFloor, adopt, create, raise, delete string }

	mu         sync.Mutex // guards partitions, and the fields of each that say so
	partitions map[*sched.Partition]*partition
}

func newGroupMarkers(c Config, group engine.Group) *groupMarkers {
	g := &groupMarkers{Config: c, group: group, partitions: map[*sched.Partition]*partition{}}
	const insert = `INSERT INTO {inbox} (log, epoch, record_offset) `
	g.sql.insertOne = c.Names.Expand(insert + `VALUES ($1, $2, $3) ON CONFLICT DO NOTHING`) // whose plan, unlike the next, is kept
	g.sql.insert = c.Names.Expand(insert + `SELECT * FROM unnest($1::bigint[], $2::integer[], $3::bigint[]) ORDER BY 1, 2, 3
		ON CONFLICT DO NOTHING RETURNING log, epoch, record_offset`)
	// As a statement of its own, setUp would cost every call more than it does as two columns here.
	g.sql.floor = c.Names.Expand(setUp + `, floor_epoch, floor_offset, current_setting('transaction_isolation')
		FROM {inbox_logs} WHERE id = $2`)
	g.sql.lockFloor = c.Names.Expand(`SELECT FROM {inbox_logs} WHERE id = $1 FOR SHARE`)
	g.sql.create, g.sql.adopt = c.Names.Expand(createLog), c.Names.Expand(adoptLog)
	g.sql.raise, g.sql.delete = c.Names.Expand(raiseFloor), c.Names.Expand(deleteBelowFloor)
	return g
}

// position orders a partition's records. Within one log that is the order of their offsets.
// A record that replaces a truncated one has a later epoch, and so comes after all that were lost.
type position struct {
	epoch  int32
	offset int64
}

func (p position) before(q position) bool {
	return p.epoch < q.epoch || p.epoch == q.epoch && p.offset < q.offset
}

type marker struct {
	log int64
	position
}

var errNotAssigned = errors.New("the partition's assignment is not yet known")

func (g *groupMarkers) prepare(ctx context.Context, records []record) (mark, error) {
	markers := make([]marker, len(records))
	owners := map[int64]*partition{}
	var last *sched.Partition
	var log int64
	for i, r := range records {
		if r.partition != last {
			last = r.partition
			g.mu.Lock()
			p := g.partitions[last]
			g.mu.Unlock()
			if p == nil {
				return nil, errNotAssigned
			}
			var err error
			if log, err = p.open(ctx); err != nil {
				return nil, err
			}
			owners[log] = p
		}
		markers[i] = marker{log, r.position}
	}
	return func(batch *pgx.Batch, idle time.Duration) freshness { return g.mark(batch, idle, markers, owners) }, nil
}

// mark reads the floors in later statements than the insert. A marker is deleted only with
// the floor above it, so if the insert has missed a deleted marker, they see that floor.
// One statement would see the floor as it was before the insert had waited for the delete.
func (g *groupMarkers) mark(batch *pgx.Batch, idle time.Duration, markers []marker, owners map[int64]*partition) freshness {
	inserted := g.queueInsert(batch, markers)
	floors := make(map[int64]position, len(owners))
	var isolation string
	for log, p := range owners {
		batch.Queue(g.sql.floor, idle.Milliseconds(), log).QueryRow(func(row pgx.Row) error {
			var floor position
			err := row.Scan(nil, nil, &floor.epoch, &floor.offset, &isolation)
			if errors.Is(err, pgx.ErrNoRows) {
				p.forget(log)
				return fmt.Errorf("%s has lost the row of partition %d, as after a restore", g.Names.Label("inbox_logs"), p.name.Index)
			}
			floors[log] = floor
			return err
		})
	}
	return func(ctx context.Context, tx pgx.Tx) ([]bool, error) {
		if isolation != string(pgx.ReadCommitted) {
			if err := g.checkFloorsAreCurrent(ctx, tx, owners); err != nil {
				return nil, err
			}
		}
		fresh := make([]bool, len(markers))
		for i, m := range markers {
			if m.before(floors[m.log]) {
				owners[m.log].reportBelowFloor(m.position, floors[m.log])
			} else {
				fresh[i] = inserted[m]
			}
		}
		return fresh, nil
	}
}

// queueInsert returns a set that gets the new markers when the batch is answered.
func (g *groupMarkers) queueInsert(batch *pgx.Batch, markers []marker) map[marker]bool {
	inserted := make(map[marker]bool, len(markers))
	if len(markers) == 1 {
		m := markers[0]
		batch.Queue(g.sql.insertOne, m.log, m.epoch, m.offset).Exec(func(tag pgconn.CommandTag) error {
			inserted[m] = tag.RowsAffected() == 1
			return nil
		})
		return inserted
	}
	logs, epochs, offsets := make([]int64, len(markers)), make([]int32, len(markers)), make([]int64, len(markers))
	for i, m := range markers {
		logs[i], epochs[i], offsets[i] = m.log, m.epoch, m.offset
	}
	batch.Queue(g.sql.insert, logs, epochs, offsets).Query(func(rows pgx.Rows) error {
		var m marker
		_, err := pgx.ForEachRow(rows, []any{&m.log, &m.epoch, &m.offset}, func() error {
			inserted[m] = true
			return nil
		})
		return err
	})
	return inserted
}

// checkFloorsAreCurrent is for a transaction that sees one snapshot throughout. Locking a floor
// that has moved since is a serialization failure. The locks are given back at once, or
// calls that overlap would keep the floor from ever moving.
func (g *groupMarkers) checkFloorsAreCurrent(ctx context.Context, tx pgx.Tx, owners map[int64]*partition) error {
	batch := new(pgx.Batch)
	batch.Queue(`SAVEPOINT keyweir_floor`)
	for log := range owners {
		batch.Queue(g.sql.lockFloor, log)
		batch.Queue(`ROLLBACK TO keyweir_floor`)
	}
	batch.Queue(`RELEASE keyweir_floor`)
	return tx.SendBatch(ctx, batch).Close()
}

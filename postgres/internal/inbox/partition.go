package inbox

import (
	"context"
	"encoding/hex"
	"math/rand/v2"
	"sync"
	"sync/atomic"

	"github.com/jackc/pgx/v5"

	"github.com/keyweir/keyweir/internal/engine"
	"github.com/keyweir/keyweir/internal/sched"
)

// partition is one assignment of a partition, and its [engine.PartitionTracker].
type partition struct {
	g          *groupMarkers
	name       sched.Name
	assignment engine.Assignment
	log        atomic.Int64  // the ID of its row, or 0 until a call has looked that up
	opening    chan struct{} // held during the look-up
	reported   sync.Once

	// Guarded by g.mu.
	inherited position // the floor at the look-up
	committed position // where the floor is to go
	cleaned   position // below which no marker is left
	distrust  bool     // the next commit may have been sent before the look-up
	closed    bool
}

var noPosition = position{epoch: -1}

func (g *groupMarkers) assigned(of *sched.Partition, a engine.Assignment) *partition {
	p := &partition{g: g, name: of.Name, assignment: a, opening: make(chan struct{}, 1), committed: noPosition, cleaned: noPosition}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.partitions[of] = p
	return p
}

// Committed ignores the commit that the member has inherited. Anyone may have written
// that, even for another log, and a floor that is too high would skip records.
func (p *partition) Committed(offset int64, epoch int32) {
	p.g.mu.Lock()
	defer p.g.mu.Unlock()
	if at := (position{epoch, offset}); offset > p.assignment.Start && !p.distrust && p.committed.before(at) {
		p.committed = at
	}
	p.distrust = false
}

func (p *partition) Closed() {
	p.g.mu.Lock()
	defer p.g.mu.Unlock()
	p.closed = true
}

// sameLog finds a partition's rows. Brokers can begin or cease to give IDs, so a missing one differs
// from nothing. Each rewind has a row of its own. A commit that names none, as when the
// offsets have expired, goes on with the latest.
const sameLog = `FROM {inbox_logs} WHERE group_name = $1::text AND topic = $2::text AND partition = $3::integer
	AND coalesce(cluster_id = $4::text, true) AND coalesce(topic_id = $5::uuid, true) AND $6::bigint IN (0, rewind)`

const (
	// lockLog makes look-ups take turns. The number is "kwin" in ASCII.
	lockLog   = `SELECT pg_advisory_xact_lock(1802987886, hashtext($1::text || $2::text) # $3::integer)`
	createLog = `INSERT INTO {inbox_logs} (group_name, topic, partition, cluster_id, topic_id, rewind, id)
		SELECT $1::text, $2::text, $3::integer, $4::text, $5::uuid, $6::bigint, $7::bigint WHERE NOT EXISTS (SELECT ` + sameLog + `)`
	adoptLog = `UPDATE {inbox_logs} SET cluster_id = coalesce(cluster_id, $4::text), topic_id = coalesce(topic_id, $5::uuid)
		WHERE id = (SELECT id ` + sameLog + ` ORDER BY created_at DESC, id LIMIT 1) RETURNING id, rewind, floor_epoch, floor_offset`
)

// open returns the ID of the partition's row, which it creates if need be.
func (p *partition) open(ctx context.Context) (log int64, _ error) {
	if log = p.log.Load(); log != 0 {
		return log, nil
	}
	select {
	case p.opening <- struct{}{}:
		defer func() { <-p.opening }()
	case <-ctx.Done():
		return 0, context.Cause(ctx)
	}
	if log = p.log.Load(); log != 0 {
		return log, nil
	}

	g, a := p.g, p.assignment
	var clusterID, topicID *string
	if a.ClusterID != "" {
		clusterID = &a.ClusterID
	}
	if a.TopicID != [16]byte{} {
		topicID = new(hex.EncodeToString(a.TopicID[:]))
	}
	var rewind int64
	var floor position
	err := sendAlone(ctx, g.Pool, func(batch *pgx.Batch) {
		group, topic, index := g.group.Name, p.name.Topic, p.name.Index
		batch.Queue(lockLog, group, topic, index)
		batch.Queue(g.sql.create, group, topic, index, clusterID, topicID, a.Rewind, rand.Int64()|1)
		batch.Queue(g.sql.adopt, group, topic, index, clusterID, topicID, a.Rewind).QueryRow(func(row pgx.Row) error {
			return row.Scan(&log, &rewind, &floor.epoch, &floor.offset)
		})
	})
	if err != nil {
		return 0, err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	p.inherited = floor
	if rewind != a.Rewind {
		// If this member has slept through the rewind, its commits are from before it.
		p.committed, p.distrust = noPosition, true
	}
	p.log.Store(log)
	return log, nil
}

// forget makes the next call look the row up again.
func (p *partition) forget(log int64) { p.log.CompareAndSwap(log, 0) }

func (p *partition) reportBelowFloor(record, floor position) {
	p.reported.Do(func() {
		p.g.mu.Lock()
		startedBelow := record.before(p.inherited)
		p.g.mu.Unlock()
		log := p.g.group.Log.With("partition", p.name.Index, "offset", record.offset, "floor", floor.offset)
		if startedBelow {
			log.Error("the group's commit is below what the database has handled, as after its offsets expired or were reset: "+
				"records below the floor are passed over; to have them take effect again, use keyweir rewind", "commit", p.assignment.Start)
		} else {
			log.Info("passing over records that a later owner of the partition has handled")
		}
	})
}

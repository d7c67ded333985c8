package inbox

import (
	"cmp"
	"context"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

const (
	raiseFloor = `UPDATE {inbox_logs} SET floor_epoch = $2::integer, floor_offset = $3::bigint
		WHERE id = $1 AND (floor_epoch, floor_offset) < ($2::integer, $3::bigint)`
	deleteBelowFloor = `DELETE FROM {inbox} WHERE ctid = ANY (ARRAY (
		SELECT ctid FROM {inbox} WHERE log = $1 AND (epoch, record_offset) < ($2::integer, $3::bigint) LIMIT $4))`
)

// move is a floor's way to a commit.
type move struct {
	p    *partition
	to   marker
	done bool // no marker is left below it
}

// clean raises the floors to the commits, and deletes the markers below them.
func (g *groupMarkers) clean(ctx context.Context) error {
	for moves := g.moves(); len(moves) > 0; {
		err := sendAlone(ctx, g.Pool, func(batch *pgx.Batch) {
			for _, m := range moves {
				batch.Queue(g.sql.raise, m.to.log, m.to.epoch, m.to.offset)
				batch.Queue(g.sql.delete, m.to.log, m.to.epoch, m.to.offset, cleanStep).Exec(func(tag pgconn.CommandTag) error {
					m.done = tag.RowsAffected() < cleanStep
					return nil
				})
			}
		})
		if err != nil {
			return err
		}
		g.mu.Lock()
		for _, m := range moves {
			if m.done {
				m.p.cleaned = m.to.position
			}
		}
		g.mu.Unlock()
		moves = slices.DeleteFunc(moves, func(m *move) bool { return m.done })
	}
	return nil
}

// moves returns the floors that are behind, in the order in which every member locks them.
// It forgets the assignments that are over and leave nothing to do.
func (g *groupMarkers) moves() (moves []*move) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for of, p := range g.partitions {
		if log := p.log.Load(); log != 0 && p.cleaned.before(p.committed) {
			moves = append(moves, &move{p: p, to: marker{log, p.committed}})
		} else if p.closed {
			delete(g.partitions, of)
		}
	}
	slices.SortFunc(moves, func(a, b *move) int { return cmp.Compare(a.to.log, b.to.log) })
	return moves
}

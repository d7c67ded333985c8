package relay

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir/keying"
	"github.com/keyweir/keyweir/postgres/internal/schema"
)

// A batch ends at batchRows, or with the row that takes it to batchBytes.
const batchRows, batchBytes = 10_000, 8 << 20

var errOutdated = errors.New("another relay has taken over, or the database was restored or changed by hand")

// rowID names a row. seq finds it, and random tells it from a row of a restored database that has the same seq.
type rowID struct {
	seq    int64
	random [16]byte
}

type row struct {
	rowID
	record      kgo.Record
	partitioner keying.Partitioner
}

// state is what must stay as a relay left it for the relay's memory of the outbox to be true.
type state struct {
	id            string // of the outbox
	receiptOffset int64  // the rows of all receipts up to here are deleted
	incarnation   string // changes when the server or the sequence restarts
}

const stateColumns = `id::text, receipt_offset,
	concat(extract(epoch FROM pg_postmaster_start_time()), ' ', (SELECT pg_relation_filenode(tableoid) FROM {outbox_seq}))`

// store runs the relay's SQL. It holds no connection or lock between calls, so a frozen relay blocks nobody.
type store struct {
	pool  *pgxpool.Pool
	names schema.Names
	owner string // this relay's name in the lease
}

// transact sends a whole transaction at once.
func (s *store) transact(ctx context.Context, queue func(*pgx.Batch)) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	var b pgx.Batch
	// A pool that is serializable by default would make the relay and the writers fail each other.
	b.Queue(`BEGIN ISOLATION LEVEL READ COMMITTED`)
	// The outbox is mostly empty when it is analyzed. A plan made for that reads
	// the whole table for each batch of a backlog, so allow only the index.
	b.Queue(`SELECT set_config(name, 'off', true)
		FROM unnest(ARRAY['enable_seqscan', 'enable_bitmapscan', 'jit']) AS name`)
	queue(&b)
	b.Queue(`COMMIT`)
	if err := s.pool.SendBatch(ctx, &b).Close(); err != nil {
		return fmt.Errorf("in the database: %w", schema.Explain(err))
	}
	return nil
}

// queueState queues a statement that returns stateColumns. found stays false if it returns no row.
func (s *store) queueState(b *pgx.Batch, into *state, found *bool, sql string, args ...any) {
	b.Queue(s.names.Expand(sql), args...).Query(func(rows pgx.Rows) error {
		_, err := pgx.ForEachRow(rows, []any{&into.id, &into.receiptOffset, &into.incarnation}, func() error {
			*found = true
			return nil
		})
		return err
	})
}

func (s *store) takeLease(ctx context.Context) (st state, taken bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	if err := schema.Outbox.Check(ctx, s.pool, s.names); err != nil {
		return st, false, err
	}
	var exists bool
	err = s.transact(ctx, func(b *pgx.Batch) {
		s.queueState(b, new(state), &exists, `SELECT `+stateColumns+` FROM {outbox_relay}`)
		// A lease that ends too far ahead was written by a clock that has since been set back.
		s.queueState(b, &st, &taken, `UPDATE {outbox_relay} SET owner = $1, lease_until = now() + make_interval(secs => $2)
			WHERE owner IS NULL OR owner = $1 OR lease_until NOT BETWEEN now() AND now() + 2 * make_interval(secs => $2)
			RETURNING `+stateColumns, s.owner, leaseTime.Seconds())
	})
	if err == nil && !exists {
		table := s.names.Table("outbox_relay")
		err = fmt.Errorf("%w: %s is empty: restore its row, or run INSERT INTO %s DEFAULT VALUES", schema.ErrVersion, table, table)
	}
	return st, taken, err
}

func (s *store) renewLease(ctx context.Context) error {
	var held bool
	err := s.transact(ctx, func(b *pgx.Batch) {
		s.queueState(b, new(state), &held, `UPDATE {outbox_relay} SET lease_until = now() + make_interval(secs => $2)
			WHERE owner = $1 RETURNING `+stateColumns, s.owner, leaseTime.Seconds())
	})
	if err == nil && !held {
		return errOutdated
	}
	return err
}

// releaseLease lets another instance take over at once. If it fails, the lease runs out.
func (s *store) releaseLease(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	_ = s.transact(ctx, func(b *pgx.Batch) {
		b.Queue(s.names.Expand(`UPDATE {outbox_relay} SET owner = NULL, lease_until = NULL WHERE owner = $1`), s.owner)
	})
}

// readSQL reads all spans in one snapshot, so it cannot see a row without those that were committed before it.
const readSQL = `
SELECT seq, id, timestamp_ms, topic, partitioner, key, value, headers FROM (
	SELECT o.*, span.n, sum(size) OVER (ORDER BY span.n, seq ROWS UNBOUNDED PRECEDING) - size AS bytes_before
	FROM unnest($1::bigint[], $2::bigint[]) WITH ORDINALITY AS span (first, last, n),
		LATERAL (SELECT * FROM {outbox} WHERE seq BETWEEN span.first AND span.last ORDER BY seq LIMIT $3) AS o
	ORDER BY span.n, seq LIMIT $3
) AS batch WHERE bytes_before < $4 ORDER BY n, seq`

// read returns the first batch of rows within spans, in order. It fails if the database is not
// in the state want, or if the sequence is below highest and so would give a number twice.
func (s *store) read(ctx context.Context, spans []span, want state, highest int64) (batch []*row, _ error) {
	firsts, lasts := make([]int64, len(spans)), make([]int64, len(spans))
	for i, span := range spans {
		firsts[i], lasts[i] = span.first, span.last
	}
	var got state
	var found bool
	err := s.transact(ctx, func(b *pgx.Batch) {
		b.Queue(s.names.Expand(readSQL), firsts, lasts, batchRows, batchBytes).Query(func(rows pgx.Rows) (err error) {
			batch, err = scanRows(rows)
			return err
		})
		s.queueState(b, &got, &found, `SELECT `+stateColumns+` FROM {outbox_relay}
			WHERE owner = $1 AND (SELECT last_value - (NOT is_called)::int FROM {outbox_seq}) >= $2`, s.owner, highest)
	})
	if err == nil && got != want {
		return nil, errOutdated
	}
	return batch, err
}

func scanRows(rows pgx.Rows) (batch []*row, _ error) {
	var (
		next               row
		id                 pgtype.UUID
		timestamp          pgtype.Int8
		partitioner, known string
		headers            [][]byte
	)
	columns := []any{&next.seq, &id, &timestamp, &next.record.Topic, &partitioner, &next.record.Key, &next.record.Value, &headers}
	_, err := pgx.ForEachRow(rows, columns, func() error {
		if partitioner != known {
			if err := next.partitioner.UnmarshalText([]byte(partitioner)); err != nil {
				return err
			}
			known = partitioner
		}
		r := next
		r.random = id.Bytes
		if timestamp.Valid {
			r.record.Timestamp = time.UnixMilli(timestamp.Int64)
		}
		for i := 0; i+1 < len(headers); i += 2 {
			r.record.Headers = append(r.record.Headers, kgo.RecordHeader{Key: string(headers[i]), Value: headers[i+1]})
		}
		batch = append(batch, &r)
		return nil
	})
	return batch, err
}

// settle deletes published rows and moves st to the offset of their receipt, both or neither.
// It returns how many of the rows were there. ids must be in order of seq.
//
// The statement finds a row's random ID by a binary search, with width_bucket. A join would
// let the planner, which takes the table for empty, compare every row with every ID.
func (s *store) settle(ctx context.Context, st *state, ids []rowID, receiptOffset int64) (deleted int, _ error) {
	seqs, randoms := make([]int64, len(ids)), make([]byte, 0, 16*len(ids))
	for i, id := range ids {
		seqs[i], randoms = id.seq, append(randoms, id.random[:]...)
	}
	var moved bool
	err := s.transact(ctx, func(b *pgx.Batch) {
		b.Queue(s.names.Expand(`
			WITH moved AS (
				UPDATE {outbox_relay} SET receipt_offset = $1 WHERE owner = $2 AND id::text = $3 AND receipt_offset = $4 RETURNING 1
			), deleted AS (
				DELETE FROM {outbox} WHERE seq = ANY ($5::bigint[]) AND EXISTS (SELECT FROM moved)
				AND uuid_send(id) = substring($6::bytea FROM 16 * width_bucket(seq, $5::bigint[]) - 15 FOR 16) RETURNING 1
			)
			SELECT EXISTS (SELECT FROM moved), (SELECT count(*) FROM deleted)`),
			receiptOffset, s.owner, st.id, st.receiptOffset, seqs, randoms,
		).QueryRow(func(row pgx.Row) error { return row.Scan(&moved, &deleted) })
	})
	switch {
	case err != nil:
		return 0, err
	case !moved:
		return 0, errOutdated
	}
	st.receiptOffset = receiptOffset
	return deleted, nil
}

// preparedWriter stands for any transaction that waits for COMMIT PREPARED, which may have lost its name.
const preparedWriter = "prepared"

// writers names the open transactions that have written to the outbox. A transaction takes
// this lock before it draws a seq, and keeps it until its rows can be seen.
func (s *store) writers(ctx context.Context) (names []string, _ error) {
	err := s.transact(ctx, func(b *pgx.Batch) {
		b.Queue(`SELECT ARRAY(SELECT CASE WHEN pid IS NULL THEN $2 ELSE virtualtransaction END FROM pg_locks
			WHERE relation = $1::text::regclass AND mode = 'RowExclusiveLock'
			AND database = (SELECT oid FROM pg_database WHERE datname = current_database()))`,
			s.names.Table("outbox"), preparedWriter).QueryRow(func(row pgx.Row) error { return row.Scan(&names) })
	})
	return names, err
}

// backlog returns the number of rows, and the age of the oldest in seconds.
func (s *store) backlog(ctx context.Context) (rows int64, age float64, err error) {
	err = pgx.BeginTxFunc(ctx, s.pool, pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, func(tx pgx.Tx) error {
		return tx.QueryRow(ctx, s.names.Expand(
			`SELECT count(*), greatest(extract(epoch FROM clock_timestamp() - min(created_at)), 0)::float8 FROM {outbox}`)).Scan(&rows, &age)
	})
	return rows, age, err
}

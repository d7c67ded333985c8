package inbox

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// shareMarkers are a share group's markers. They expire by age. There is no floor, since
// a record that has waited in the group's own topic comes back after later ones.
type shareMarkers struct {
	Config
	groupID        int64
	insert, delete string
}

func newShareMarkers(c Config, group string) *shareMarkers {
	sum := sha256.Sum256([]byte(group))
	return &shareMarkers{
		Config: c, groupID: int64(binary.BigEndian.Uint64(sum[:])),
		insert: c.Names.Expand(`INSERT INTO {inbox_share} (group_id, expires_at, record_offset, digest)
			SELECT $1::bigint, now() + $2::bigint * interval '1 millisecond', * FROM unnest($3::bigint[], $4::bytea[]) ORDER BY 3, 4
			ON CONFLICT DO NOTHING RETURNING digest`),
		delete: c.Names.Expand(`DELETE FROM {inbox_share} WHERE ctid = ANY (ARRAY (
			SELECT ctid FROM {inbox_share} WHERE group_id = $1 AND expires_at < now() LIMIT $2))`),
	}
}

// digest names a record by its place and its content. The topic's ID would not do: a copy
// in the group's own topic can outlive the topic that it came from.
func digest(topic string, partition, epoch int32, offset, millis int64, key, value []byte) []byte {
	var numbers []byte
	for _, n := range []int64{int64(partition), int64(epoch), offset, millis, int64(len(topic)), int64(len(key))} {
		numbers = binary.BigEndian.AppendUint64(numbers, uint64(n))
	}
	hash := sha256.New()
	for _, part := range [][]byte{numbers, []byte(topic), key, value} {
		hash.Write(part)
	}
	return hash.Sum(nil)[:16]
}

func (s *shareMarkers) prepare(_ context.Context, records []record) (mark, error) {
	offsets, digests := make([]int64, len(records)), make([][]byte, len(records))
	for i, r := range records {
		offsets[i], digests[i] = r.offset, digest(r.partition.Topic, r.partition.Index, r.epoch, r.offset, r.millis, r.key, r.value)
	}
	return func(batch *pgx.Batch, idle time.Duration) freshness {
		batch.Queue(setUp, idle.Milliseconds())
		inserted := make(map[string]bool, len(records))
		batch.Queue(s.insert, s.groupID, s.Lifetime.Milliseconds(), offsets, digests).Query(func(rows pgx.Rows) error {
			var d []byte
			_, err := pgx.ForEachRow(rows, []any{&d}, func() error {
				inserted[string(d)] = true
				return nil
			})
			return err
		})
		return func(context.Context, pgx.Tx) ([]bool, error) {
			fresh := make([]bool, len(records))
			for i, d := range digests {
				fresh[i] = inserted[string(d)]
				delete(inserted, string(d)) // a batch can hold two deliveries of one record
			}
			return fresh, nil
		}
	}, nil
}

func (s *shareMarkers) clean(ctx context.Context) (err error) {
	for more := true; more && err == nil; {
		err = sendAlone(ctx, s.Pool, func(batch *pgx.Batch) {
			batch.Queue(s.delete, s.groupID, cleanStep).Exec(func(tag pgconn.CommandTag) error {
				more = tag.RowsAffected() == cleanStep
				return nil
			})
		})
	}
	return err
}

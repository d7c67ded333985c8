package postgres_test

import (
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/keyweir/keyweir/internal/dev/testkafka"
)

// noise returns text that does not compress.
func noise(size int) string {
	var text []byte
	for len(text) < size {
		text = append(text, rand.Text()...)
	}
	return string(text)
}

func (r *rig) failSends(topic eventTopic, err *kerr.Error) *kfake.FaultHandle {
	return r.kafka.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Topic: topic.Name(), Err: err, Count: -1})
}

func TestRefusedRowHoldsUpOnlyItsKey(t *testing.T) {
	r := newRig(t)
	small := topicNamed(r.kafka.Topic(1, "max.message.bytes=20000"))
	secret := []event{{"secret", 0, ""}, {"secret", 1, noise(50_000)}, {"secret", 2, ""}}
	r.send(small, slices.Concat(series("a", 0, 3), secret, series("a", 3, 6))...)
	r.send(r.topic, event{Key: "secret"})
	r.relay(r.db.Pool)
	r.awaitBacklog(2)
	r.send(small, event{Key: "secret", N: 3}, event{Key: "a", N: 6})
	r.kafka.Log.Wait("later rows of its key wait", "seq=5", "attempts=2", "MESSAGE_TOO_LARGE")
	r.awaitBacklog(3)
	r.expect(small, map[string]int{"a": 7, "secret": 1})
	r.expect(r.topic, map[string]int{"secret": 1})
	if r.kafka.Log.Count("secret") > 0 {
		t.Error("a key was logged")
	}

	r.db.Exec(`UPDATE keyweir_outbox SET value = $1 WHERE seq = 5`, []byte(`{"Key":"secret","N":1}`))
	r.awaitBacklog(0)
	r.expect(small, map[string]int{"a": 7, "secret": 4})
}

func TestDeletingRefusedRowsFreesTheirKeys(t *testing.T) {
	r := newRig(t)
	small := topicNamed(r.kafka.Topic(1, "max.message.bytes=20000"))
	want := map[string]int{"healthy": 20}
	for n := range 20 {
		key := fmt.Sprint("k", n)
		r.send(small, event{key, -1, noise(30_000)}, event{Key: key}, event{Key: "healthy", N: n})
	}
	r.relay(r.db.Pool)
	r.awaitBacklog(40)
	r.expect(small, want)
	r.db.Exec(`DELETE FROM keyweir_outbox WHERE size > 20000`)
	r.awaitBacklog(0)
	for n := range 20 {
		want[fmt.Sprint("k", n)] = 1
	}
	r.expect(small, want)
}

func TestSmallRecordsFitATopicWithALowLimit(t *testing.T) {
	r := newRig(t)
	small := topicNamed(r.kafka.Topic(1, "max.message.bytes=100000"))
	events := series("a", 0, 500)
	for i := range events {
		events[i].Pad = noise(2000)
	}
	r.send(small, events...)
	r.relay(r.db.Pool)
	r.awaitBacklog(0)
	r.expect(small, map[string]int{"a": 500})
	if r.kafka.Log.Count("cannot be published") > 0 {
		t.Error("a row was blamed")
	}
}

func TestMissingTopicWithMoreThanABatchOfRowsHoldsUpNoOther(t *testing.T) {
	r := newRig(t)
	missing := topicNamed(testkafka.Name("missing"))
	late := r.begin(r.topic, event{Key: "late"})
	r.fill(missing, 24_000)
	r.db.Exec(`DELETE FROM keyweir_outbox WHERE seq % 100 = 0`) // gaps, as rollbacks leave
	r.db.Exec(`UPDATE keyweir_outbox SET key = 'a', value = convert_to(format('{"Key":"a","N":%s}', seq - 2 - seq / 100), 'UTF8')`)
	held := r.db.Int(`SELECT count(*) FROM keyweir_outbox`)
	r.relay(r.db.Pool)
	for n := range 3 {
		r.send(r.topic, event{Key: "a", N: n})
		r.awaitBacklog(held)
	}
	r.must(late.Commit(r.ctx))
	r.awaitBacklog(held)
	r.expect(r.topic, map[string]int{"a": 3, "late": 1})
	r.kafka.Log.Wait("later rows of its topic wait", missing.Name(), "does not exist")

	r.kafka.Create(missing.Name(), 1)
	r.send(missing, event{Key: "a", N: held})
	r.awaitBacklog(0)
	r.expect(missing, map[string]int{"a": held + 1})
}

func TestForbiddenTopicHoldsUpNoOther(t *testing.T) {
	r := newFakeRig(t)
	forbidden := topicNamed(r.kafka.Topic(2))
	ban := r.failSends(forbidden, kerr.TopicAuthorizationFailed)
	r.send(forbidden, slices.Concat(series("a", 0, 2), series("b", 0, 2))...)
	r.send(r.topic, event{Key: "a"})
	r.relay(r.db.Pool)
	r.awaitBacklog(4)
	r.kafka.Log.Wait("later rows of its topic wait", "is forbidden")
	ban.Remove()
	r.awaitBacklog(0)
	r.expect(r.topic, map[string]int{"a": 1})
	r.expect(forbidden, map[string]int{"a": 2, "b": 2})
}

func TestPartitionWithNoLeaderHoldsUpNoOtherTopic(t *testing.T) {
	r := newFakeRig(t)
	offline := topicNamed(r.kafka.Topic(1))
	fault := r.failSends(offline, kerr.NotLeaderForPartition)
	r.send(offline, series("a", 0, 2)...)
	r.send(r.topic, event{Key: "a"})
	r.relay(r.db.Pool)
	r.awaitBacklog(2)
	r.expect(r.topic, map[string]int{"a": 1})
	fault.Remove()
	r.awaitBacklog(0)
	r.expect(offline, map[string]int{"a": 2})
}

// After a refusal a relay starts a new producer with rows in hand, which another relay may have published meanwhile.
// Here the database has also failed over to a copy that knows nothing of the other relay.
func TestRelayRereadsReceiptsAfterEveryStartOfItsProducer(t *testing.T) {
	r := newRig(t)
	r.send(topicNamed(r.kafka.Topic(1, "max.message.bytes=20000")), event{"large", 0, noise(50_000)})
	r.send(r.topic, series("a", 0, 5)...)
	pool, frozen, thaw := r.poolThatFreezes(func(data pgx.TraceBatchQueryData) bool {
		return strings.Contains(data.SQL, "SET lease_until") // the check of the lease before a new producer
	})
	r.relay(pool)
	<-frozen
	r.db.Exec(`CREATE TABLE old_rows AS TABLE keyweir_outbox; CREATE TABLE old_state AS TABLE keyweir_outbox_relay;
		UPDATE keyweir_outbox_relay SET owner = NULL`)
	stop := r.relay(r.db.Pool)
	r.awaitBacklog(1)
	stop()
	r.db.Exec(`DELETE FROM keyweir_outbox; INSERT INTO keyweir_outbox OVERRIDING SYSTEM VALUE TABLE old_rows;
		DELETE FROM keyweir_outbox_relay; INSERT INTO keyweir_outbox_relay TABLE old_state`)
	thaw()
	r.send(r.topic, event{Key: "a", N: 5})
	r.awaitBacklog(1)
	r.expect(r.topic, map[string]int{"a": 6})
}

func TestRecreatedTopicsGetTheNextRows(t *testing.T) {
	r := newRig(t)
	r.relay(r.db.Pool)
	r.send(r.topic, event{Key: "old"})
	r.awaitBacklog(0)
	var id string
	r.must(r.db.Pool.QueryRow(r.ctx, `SELECT id::text FROM keyweir_outbox_relay`).Scan(&id))
	deleted, err := r.kafka.Admin.DeleteTopics(r.ctx, r.topic.Name(), "keyweir.outbox."+id)
	r.must(errors.Join(err, deleted.Error()))
	r.kafka.Create(r.topic.Name(), 3)
	r.send(r.topic, series("new", 0, 2)...)
	r.awaitBacklog(0)
	r.expect(r.topic, map[string]int{"new": 2})
}

package consumer_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/binary"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/keyweir/keyweir/internal/dev/realkafka"
	"github.com/keyweir/keyweir/internal/dev/testkafka"
)

// editedConn changes the brokers' answers, so that a test can have a fault on real Kafka too.
type editedConn struct {
	net.Conn
	edit    func(kmsg.Response)
	keys    []kmsg.Key
	asked   sync.Map // an empty response for each correlation ID
	pending bytes.Buffer
}

func editAnswers(edit func(kmsg.Response), keys ...kmsg.Key) kgo.Opt {
	return kgo.Dialer(func(ctx context.Context, network, host string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, host)
		if err != nil {
			return nil, err
		}
		return &editedConn{Conn: conn, edit: edit, keys: keys}, nil
	})
}

// Write is given one whole request at a time.
func (c *editedConn) Write(request []byte) (int, error) {
	if key := kmsg.Key(binary.BigEndian.Uint16(request[4:])); slices.Contains(c.keys, key) {
		resp := key.Response()
		resp.SetVersion(int16(binary.BigEndian.Uint16(request[6:])))
		c.asked.Store(binary.BigEndian.Uint32(request[8:]), resp)
	}
	return c.Conn.Write(request)
}

func (c *editedConn) Read(p []byte) (int, error) {
	if c.pending.Len() > 0 {
		return c.pending.Read(p)
	}
	var size [4]byte
	if _, err := io.ReadFull(c.Conn, size[:]); err != nil {
		return 0, err
	}
	answer := make([]byte, binary.BigEndian.Uint32(size[:]))
	if _, err := io.ReadFull(c.Conn, answer); err != nil {
		return 0, err
	}
	if asked, ok := c.asked.LoadAndDelete(binary.BigEndian.Uint32(answer)); ok {
		const header = 5 // the correlation ID, and no tags
		resp := asked.(kmsg.Response)
		if err := resp.ReadFrom(answer[header:]); err != nil {
			return 0, err
		}
		c.edit(resp)
		answer = resp.AppendTo(slices.Clone(answer[:header]))
	}
	c.pending.Write(binary.BigEndian.AppendUint32(nil, uint32(len(answer))))
	c.pending.Write(answer)
	return c.pending.Read(p)
}

func TestShareMemberCarriesOnWhenMetadataLeavesOutAPartition(t *testing.T) {
	w := shareWorld(t, true)
	topic, j := w.Topic(2), w.journal()
	w.load(topic, 2, 2, 2)
	var omissions atomic.Int32
	cfg := w.config()
	cfg.Cluster.Options = []kgo.Opt{kgo.MetadataMaxAge(50 * time.Millisecond), editAnswers(func(resp kmsg.Response) {
		topics := resp.(*kmsg.MetadataResponse).Topics
		for i, t := range topics {
			if *t.Topic == topic && j.count() == 2 && omissions.Add(1) < 30 {
				topics[i].Partitions = slices.DeleteFunc(t.Partitions, func(p kmsg.MetadataResponseTopicPartition) bool {
					return p.Partition == 0
				})
			}
		}
	}, kmsg.Metadata)}
	w.start(cfg, j.handle(topic, nil))
	testkafka.Eventually(t, "the answers to be whole again", func() bool { return omissions.Load() > 30 })
	w.Log.Wait("cannot fetch; trying again", topic)
	w.load(topic, 2, 2, 2)
	j.exactlyOnce(4)
}

func TestShareMemberSaysAtOnceThatItMayNotWriteCopies(t *testing.T) {
	w := shareWorld(t, true)
	cfg := w.config()
	cfg.Cluster.Options = []kgo.Opt{editAnswers(func(resp kmsg.Response) {
		topics := resp.(*kmsg.MetadataResponse).Topics
		for i := range topics {
			topics[i].AuthorizedOperations = 1<<kmsg.ACLOperationRead | 1<<kmsg.ACLOperationDescribe
		}
	}, kmsg.Metadata)}
	w.start(cfg, raw(w.Topic(1), ignoreRecord))
	w.Log.Wait("without the group's own topic", "--operation Write")
}

func TestShareCorruptBatchIsNamedAndTheRecordsBehindItAreSaved(t *testing.T) {
	w := shareWorld(t, true)
	topic, j := w.Topic(1), w.journal()
	w.send(topic, 0, "rotten")
	w.send(topic, 0, "a", "b")
	rot := func(batches []byte) []byte { return bytes.ReplaceAll(batches, []byte("rotten"), []byte("ROTTEN")) }
	cfg := w.config()
	cfg.Cluster.Options = []kgo.Opt{editAnswers(func(resp kmsg.Response) {
		if fetch, ok := resp.(*kmsg.FetchResponse); ok {
			for _, t := range fetch.Topics {
				t.Partitions[0].RecordBatches = rot(t.Partitions[0].RecordBatches)
			}
			return
		}
		for _, t := range resp.(*kmsg.ShareFetchResponse).Topics {
			t.Partitions[0].Records = rot(t.Partitions[0].Records)
		}
	}, kmsg.Fetch, kmsg.ShareFetch)}

	m := w.start(cfg, j.handle(topic, nil))
	wantShareError(t, m.result(), "cannot decode a batch", "the offsets 0 to 0")
	w.Log.Wait("a batch is corrupt", "first_offset=0")
	if n := m.Status().Discarded; n != 1 {
		t.Errorf("%d records count as discarded", n)
	}
	// A supervisor restarts it, until the broker has discarded all that was fetched with the batch.
	testkafka.Eventually(t, "the healthy records to be handled", func() bool {
		select {
		case <-m.ended:
			m.seen = true
			m = w.start(cfg, j.handle(topic, nil))
		default:
		}
		return j.count() == 2
	})
	m.cancel()
	_ = m.result() // it may have met the batch once more
}

func TestShareMemberWithNoSessionSaysSoAndIsNotReady(t *testing.T) {
	const setting = "group.share.max.share.sessions"
	if testkafka.Real() {
		properties := map[string]string{setting: "1", "group.share.max.size": "1"} // Kafka wants a session for each member
		own, err := realkafka.Start(testkafka.Context(t), realkafka.Config{
			Nodes: 1, Version: os.Getenv("KEYWEIR_TEST_KAFKA_VERSION"), Properties: properties,
		})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = own.Close() }) // it only deletes files
		t.Setenv("KEYWEIR_TEST_BROKERS", strings.Join(own.Brokers(), ","))
	} else {
		t.Parallel()
	}
	w := newWorld(t, shared, testkafka.New(t, kfake.NumBrokers(1), kfake.BrokerConfigs(map[string]string{setting: "1"})))
	topic, j := w.Topic(1), w.journal()
	w.send(topic, 0, "a")
	first := w.start(w.config(), j.handle(topic, nil))
	j.await(1)
	cfg := w.config()
	cfg.Group += "-second"
	second := w.start(cfg, j.handle(topic, nil))
	ready := func() bool {
		answer := httptest.NewRecorder()
		second.Readiness().ServeHTTP(answer, nil)
		return answer.Code == http.StatusOK
	}
	w.Log.Wait("refuses this member's fetches", setting)
	if ready() {
		t.Errorf("the second member is %s", second.Status().State)
	}
	first.stop()
	w.send(topic, 0, "b")
	j.await(2)
	testkafka.Eventually(t, "the second member to be ready", ready)
}

// A fetch takes the broker the longer the more partitions it covers, so each must bring many records.
func TestShareFetchesFromManyPartitionsAreFull(t *testing.T) {
	t.Parallel()
	w := newWorld(t, shared, testkafka.New(t, kfake.NumBrokers(1)))
	const partitions, each = 400, 5
	topic, j := w.Topic(partitions), w.journal()
	var records []*kgo.Record
	for i := range partitions * each {
		value := make([]byte, 1000)
		_, _ = rand.Read(value) // it never fails
		records = append(records, &kgo.Record{Topic: topic, Partition: int32(i / each), Value: value})
	}
	w.Produce(records...)
	var most atomic.Int64
	cfg := w.config()
	cfg.BufferBytes = 4 << 20 // an eighth of which is less than a batch for each partition
	cfg.Cluster.Options = []kgo.Opt{editAnswers(func(resp kmsg.Response) {
		var n int64
		for _, t := range resp.(*kmsg.ShareFetchResponse).Topics {
			for _, p := range t.Partitions {
				for _, acquired := range p.AcquiredRecords {
					n += acquired.LastOffset - acquired.FirstOffset + 1
				}
			}
		}
		most.Store(max(most.Load(), n))
	}, kmsg.ShareFetch)}
	w.start(cfg, j.handle(topic, nil))
	j.exactlyOnce(len(records))
	brokers, err := w.Admin.ListBrokers(testkafka.Context(t))
	if err != nil || most.Load() < int64(partitions/2/len(brokers)) {
		t.Errorf("the largest fetch had %d records (%v)", most.Load(), err)
	}
}

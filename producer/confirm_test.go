package producer

import (
	"testing"
	"time"

	"github.com/keyweir/keyweir/internal/dev/testkafka"
)

// sendUnsettled sends a value, and leaves its confirmation waiting until settle is called.
func (f *fixture) sendUnsettled(value string) (settle func()) {
	q := &f.client.confirmed
	q.mu.Lock()
	q.settling = true
	q.mu.Unlock()
	f.SendAsync(f.ctx, value)
	testkafka.Eventually(f.t, "the confirmation", func() bool {
		q.mu.Lock()
		defer q.mu.Unlock()
		return len(q.records) == 1
	})
	return f.client.settleConfirmed
}

func TestNextBatchWaitsForAConfirmationThatIsNotSettled(t *testing.T) {
	f := setUp(t, testkafka.Fake(t), Config{})
	settle := f.sendUnsettled("a:1")
	f.SendAsync(f.ctx, "a:2")
	testkafka.Eventually(t, "the next batch to wait", f.someoneWaits)
	settle()
	succeeds(t, f.client.Flush(f.ctx))
	f.wantLog("a:1", "a:2")
}

func TestCloseWithNoTimeLeftCountsAConfirmedRecordAsWritten(t *testing.T) {
	f := setUp(t, testkafka.Fake(t), Config{})
	settle := f.sendUnsettled("a:1")
	closed := make(chan error)
	go func() { closed <- f.client.Close(cancelled()) }()
	<-f.client.kafka.Context().Done()
	settle()
	succeeds(t, <-closed)
}

func TestEndedContextDoesNotCallAConfirmedRecordUnknown(t *testing.T) {
	for name, wait := range map[string]func(*Delivery) error{
		"Flush": func(d *Delivery) error { return d.topic.client.Flush(cancelled()) },
		"Wait":  func(d *Delivery) error { return d.Wait(cancelled()) },
		"deadline": func(d *Delivery) error {
			d.topic.client.expire(time.Now().Add(time.Hour))
			return d.Wait(cancelled())
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := setUp(t, testkafka.New(t), Config{})
			settle := f.sendUnsettled("a:1")
			d, result := f.client.confirmed.records[0], make(chan error, 1)
			go func() { result <- wait(d) }()
			testkafka.Eventually(t, "a wait or a result", func() bool { return f.someoneWaits() || len(result) > 0 })
			settle()
			succeeds(t, <-result)
		})
	}
}

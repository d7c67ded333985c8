package overflow_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/keyweir/keyweir/internal/dev/testkafka"
	"github.com/keyweir/keyweir/internal/overflow"
)

func TestWriteEndsWithItsContextBehindAnUnansweredDelete(t *testing.T) {
	kafka := testkafka.Fake(t)
	store := overflow.Store{Cluster: kafka.Cluster, Group: "g"}
	store.Cluster.Options = []kgo.Opt{kgo.RequestTimeoutOverhead(10 * time.Minute)}
	defer store.Close()
	first, err := store.Write(testkafka.Context(t), []byte("progress"))
	if err != nil {
		t.Fatal(err)
	}
	arrived := make(chan struct{})
	kafka.Fake.ControlKey(kmsg.Produce.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		close(arrived)
		kafka.Fake.SleepControl(func() { <-t.Context().Done() })
		return nil, nil, true
	})
	store.Delete(first)
	<-arrived

	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	result := make(chan error, 1)
	go func() {
		_, err := store.Write(ctx, []byte("progress"))
		result <- err
	}()
	select {
	case err := <-result:
		if !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v", err)
		}
	case <-time.After(testkafka.Patience):
		t.Fatal("Write is still waiting for the broker")
	}
}

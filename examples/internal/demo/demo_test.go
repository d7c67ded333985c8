package demo_test

import (
	"context"
	"errors"
	"io"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/examples/internal/demo"
	"github.com/keyweir/keyweir/keyweirtest"
)

func TestABackgroundFailureEndsTheExampleAndLeavesOnlyOthersTopics(t *testing.T) {
	kafka, boom := keyweirtest.Start(t), errors.New("boom")
	kafka.CreateTopics(1, "theirs")
	err := demo.Run(t.Context(), kafka.Cluster, io.Discard, func(ctx context.Context, env *demo.Env) error {
		topic, err := env.Topic(ctx, "ours", 1)
		if err != nil {
			return err
		}
		kafka.Write(keyweirtest.Record{Topic: topic})
		handled := make(chan struct{})
		c, err := consumer.New(consumer.Config{Cluster: env.Cluster, Group: env.Group("ours")},
			consumer.Handle(keyweir.RawTopic(topic), func(context.Context, consumer.Message[string, []byte]) error {
				close(handled)
				return nil
			}))
		if err != nil {
			return err
		}
		env.Go(ctx, c.Run)
		env.Go(ctx, func(context.Context) error { <-handled; return boom })
		return demo.Await(ctx, "nothing", func() bool { return false })
	})
	if !errors.Is(err, boom) {
		t.Errorf("got %v, want the background failure", err)
	}

	admin, err := kadm.NewOptClient(kgo.SeedBrokers(kafka.Brokers...))
	if err != nil {
		t.Fatal(err)
	}
	defer admin.Close()
	topics, err1 := admin.ListTopics(t.Context())
	groups, err2 := admin.ListGroups(t.Context())
	if err := errors.Join(err1, err2); err != nil || len(topics) != 1 || !topics.Has("theirs") || len(groups) > 0 {
		t.Errorf("left topics %v and groups %v (%v)", topics.Names(), groups.Groups(), err)
	}
}

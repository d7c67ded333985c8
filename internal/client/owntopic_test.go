package client_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/keyweir/keyweir/internal/client"
	"github.com/keyweir/keyweir/internal/dev/testkafka"
)

func TestMembersThatStartTogetherAllGetTheOwnTopic(t *testing.T) {
	k, ctx := testkafka.New(t), testkafka.Context(t)
	name := client.OwnTopic(testkafka.Name("group"))
	var members errgroup.Group
	for range 3 {
		members.Go(func() error {
			return client.EnsureOwnTopic(ctx, k.Client, name, map[string]string{"cleanup.policy": "compact"})
		})
	}
	if err := members.Wait(); err != nil {
		t.Fatal(err)
	}
	k.Produce(&kgo.Record{Topic: name, Key: []byte("k")})
	settings, err := client.Settings(ctx, k.Client, kmsg.ConfigResourceTypeTopic, name)
	if err != nil || settings["cleanup.policy"].Value != "compact" {
		t.Errorf("cleanup.policy is %+v, with error %v", settings["cleanup.policy"], err)
	}
}

func TestARefusedOwnTopicGivesTheCommands(t *testing.T) {
	k := testkafka.Fake(t)
	k.Fake.ControlKey(kmsg.CreateTopics.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		resp := req.ResponseKind().(*kmsg.CreateTopicsResponse)
		resp.Topics = []kmsg.CreateTopicsResponseTopic{{Topic: "own", ErrorCode: kerr.TopicAuthorizationFailed.Code}}
		return resp, nil, true
	})
	err := client.EnsureOwnTopic(testkafka.Context(t), k.Client, "own", map[string]string{"retention.ms": "-1"})
	if !errors.Is(err, kerr.TopicAuthorizationFailed) {
		t.Fatalf("got %v, want the broker's refusal", err)
	}
	for _, want := range []string{"kafka-topics.sh", "--topic 'own' --partitions 1", "--config 'retention.ms=-1'", "kafka-acls.sh"} {
		if !strings.Contains(err.Error(), want) {
			t.Errorf("%q is missing from: %v", want, err)
		}
	}
}

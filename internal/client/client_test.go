package client_test

import (
	"context"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/internal/client"
	"github.com/keyweir/keyweir/internal/dev/testkafka"
)

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	if err == nil {
		t.Errorf("no error, want one with %q", parts)
		return
	}
	for _, part := range parts {
		if !strings.Contains(err.Error(), part) {
			t.Errorf("got %q, want %q in it", err, part)
		}
	}
	if strings.Contains(err.Error(), "secret") {
		t.Errorf("the password is in %q", err)
	}
}

func TestBrokerListsWorkAsPeopleTypeThem(t *testing.T) {
	for _, brokers := range [][]string{
		{"a:1", "[::1]:2", "c"},
		{"\ufeffa:1,[::1]:2,c"},
		{" a:1 , [::1]:2; c,\r\n"},
		{"", "a:1\t[::1]:2", "c\n"},
	} {
		if got, err := client.Seeds(brokers); err != nil || !slices.Equal(got, []string{"a:1", "[::1]:2", "c"}) {
			t.Errorf("%q: got %q, %v", brokers, got, err)
		}
	}
}

func TestBadBrokerListsNameTheField(t *testing.T) {
	for _, brokers := range []string{"", " ,\n", "a:", "a: 9092", ":9092", "a:0", "a:65536", "a:x", "PLAINTEXT://a:9092", "user:secret@a:9092",
		"a:1:2", "a:9092b:9092", "'a'", "a 9092", `["a:1","b:2"]`, "[::1"} {
		t.Run(brokers, func(t *testing.T) {
			wantError(t, client.Validate(keyweir.Cluster{Brokers: []string{brokers}}), "Cluster.Brokers")
		})
	}
}

type pool struct{}

func (pool) GetRecords(n int) []kgo.Record { return make([]kgo.Record, 0, n) }
func (pool) PutRecords([]kgo.Record)       {}

func TestOptionsThatBreakAPromiseAreRefusedByName(t *testing.T) {
	brokers := testkafka.Fake(t).Brokers
	for want, opts := range map[string][]kgo.Opt{
		"kgo.TransactionalID":           {kgo.TransactionalID("x")},
		"kgo.DisableIdempotentWrite":    {kgo.DisableIdempotentWrite()},
		"kgo.ManualFlushing":            {kgo.ManualFlushing()},
		"kgo.DefaultProduceTopicAlways": {kgo.DefaultProduceTopicAlways()},
		"kgo.ConsumeTopics":             {kgo.ConsumeTopics("t")},
		"kgo.ConsumePartitions":         {kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{"t": {0: kgo.NewOffset()}})},
		"kgo.ConsumeRegex":              {kgo.ConsumeRegex()},
		"kgo.ConsumerGroup":             {kgo.ConsumerGroup("g")},
		"kgo.ShareGroup":                {kgo.ShareGroup("g")},
		"kgo.InstanceID":                {kgo.InstanceID("i")},
		"kgo.BlockRebalanceOnPoll":      {kgo.BlockRebalanceOnPoll()},
		"kgo.WithPools":                 {kgo.WithPools(pool{})},
		"kgo.WithContext":               {kgo.WithContext(t.Context())},
		"kgo.DisableAutoCommit":         {kgo.DisableAutoCommit()},
		"Cluster.Options[1]":            {kgo.Rack("r"), nil},
		"bad Cluster.Options":           {kgo.MaxBufferedRecords(-1)},
	} {
		t.Run(want, func(t *testing.T) {
			cluster := keyweir.Cluster{Brokers: brokers, Options: opts}
			wantError(t, client.Validate(cluster), want)
			_, err := client.New(cluster, nil)
			wantError(t, err, want)
		})
	}
}

func TestUserOptionsBeatDefaultsButNotFixedOnes(t *testing.T) {
	cluster := testkafka.Fake(t).Cluster
	cluster.Options = []kgo.Opt{kgo.Rack("user"), kgo.ClientID("user")}
	cl, err := client.New(cluster, []kgo.Opt{kgo.Rack("default")}, kgo.ClientID("fixed"))
	if err != nil {
		t.Fatal(err)
	}
	defer cl.Close()
	if rack, id := cl.OptValue(kgo.Rack), cl.OptValue(kgo.ClientID); rack != "user" || id != "fixed" {
		t.Errorf("got rack %v and client ID %v", rack, id)
	}
}

func TestOwnDialerIsAllowed(t *testing.T) {
	cluster := testkafka.Fake(t).Cluster
	cluster.Options = []kgo.Opt{kgo.Dialer(func(context.Context, string, string) (net.Conn, error) { return nil, net.ErrClosed })}
	_, err := check(t, cluster)
	wantError(t, err, net.ErrClosed.Error())
}

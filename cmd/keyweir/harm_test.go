package main

import (
	"context"
	"errors"
	"reflect"
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/internal/checkpoint"
	"github.com/keyweir/keyweir/internal/client"
	"github.com/keyweir/keyweir/internal/dev/testkafka"
	"github.com/keyweir/keyweir/keying"
)

type message = consumer.Message[string, []byte]

// consumeThrough runs a keyweir consumer of one partition until it has handled
// the value last and committed everything. It returns what it handled, in order.
func (k tool) consumeThrough(cfg consumer.Config, topic, last string, outcome func(message) error) (handled []message) {
	k.t.Helper()
	var mu sync.Mutex
	ctx, stop := context.WithCancel(testkafka.Context(k.t))
	defer stop()
	cfg.Cluster, cfg.Ordering = k.Cluster.Cluster, consumer.ByPartition
	c, err := consumer.New(cfg, consumer.Handle(keyweir.RawTopic(topic), func(_ context.Context, m message) error {
		mu.Lock()
		defer mu.Unlock()
		if handled = append(handled, m); string(m.Value) == last {
			stop()
		}
		if outcome == nil {
			return nil
		}
		return outcome(m)
	}))
	if err != nil {
		k.t.Fatal(err)
	}
	if err := c.Run(ctx); err != nil {
		k.t.Fatal(err)
	}
	return handled
}

func valuesOf(messages []message) string {
	var values []string
	for _, m := range messages {
		values = append(values, string(m.Value))
	}
	return strings.Join(values, " ")
}

// commitAsKeyweir stores the commit of a member that passes over replays.
func (k tool) commitAsKeyweir(group, topic string) {
	k.t.Helper()
	metadata, _ := checkpoint.Encode(&checkpoint.Checkpoint{Epoch: -1, Notes: &checkpoint.Notes{}}, checkpoint.Log{}, checkpoint.MaxSize)
	k.commit(group, topic, 0, metadata)
}

// join starts a member of another client, and waits until it has a partition.
func (k tool) join(group, topic string, opts ...kgo.Opt) {
	k.t.Helper()
	assigned := make(chan struct{}, 1)
	cl, err := client.New(k.Cluster.Cluster, nil, append(opts, kgo.ConsumerGroup(group), kgo.ConsumeTopics(topic), kgo.DisableAutoCommit(),
		kgo.OnPartitionsAssigned(func(_ context.Context, _ *kgo.Client, partitions map[string][]int32) {
			if len(partitions) > 0 {
				assigned <- struct{}{}
			}
		}))...)
	if err != nil {
		k.t.Fatal(err)
	}
	k.t.Cleanup(cl.Close)
	select {
	case <-assigned:
	case <-testkafka.Context(k.t).Done():
		k.t.Fatal("the member got no partition")
	}
}

// refuses checks that a replay and its dry run are both refused with these words.
func (k tool) refuses(args []string, words ...string) {
	k.t.Helper()
	for _, flag := range []string{"--dry-run", "--quiet"} {
		mustHold(k.t, k.run(exitRefused, append([]string{"dlq", "replay", flag}, args...)...).stderr, words...)
	}
}

func letterOf(group string, l *kgo.Record) *kgo.Record {
	l.Headers = keyweir.Headers(l.Headers).With("__dlq.errors.group", []byte(group))
	return l
}

func (k tool) addressees(topic string) (values []string) {
	k.t.Helper()
	for _, r := range k.Read(topic, k.Count(topic)) {
		value, _ := keyweir.Headers(r.Headers).Get("keyweir.replay")
		values = append(values, strings.TrimPrefix(string(value), "1:"+topic+":"))
	}
	return values
}

func TestOnlyTheGroupThatFailedHandlesAReplayInEveryRound(t *testing.T) {
	t.Parallel()
	k := newTool(t)
	topic, dlq := k.Topic(1), k.Topic(1)
	a := consumer.Config{Group: testkafka.Name("a:with colon"), DeadLetter: consumer.DeadLetter{Topic: dlq}}
	b := consumer.Config{Group: testkafka.Name("b")}
	failOld := func(m message) error {
		if string(m.Value) == "old" {
			return consumer.Permanent(errors.New("no"))
		}
		return nil
	}
	k.Produce(keyed(topic, keying.Java, 1, "k", "old"), keyed(topic, keying.Java, 1, "k", "new"))
	k.consumeThrough(a, topic, "new", failOld)
	k.consumeThrough(b, topic, "new", nil)
	for round := range 2 {
		mustHold(t, k.run(0, "dlq", "replay", dlq).stdout, "1 to send", a.Group)
		k.Produce(keyed(topic, keying.Java, 1, "other", "end"))
		if got := valuesOf(k.consumeThrough(a, topic, "end", failOld)); got != "old end" {
			t.Errorf("round %d: the group that failed handled %q", round, got)
		}
		if got := valuesOf(k.consumeThrough(b, topic, "end", nil)); got != "end" {
			t.Errorf("round %d: the other group handled %q", round, got)
		}
	}
}

func TestReplayIsRefusedWhereAnotherGroupCannotPassOverIt(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		read func(k tool, group, topic string)
		why  string
	}{
		"a stopped group of another client": {func(k tool, group, topic string) { k.commit(group, topic, 0, "") }, "from another client"},
		"an older keyweir": {func(k tool, group, topic string) {
			old := loadReleased(k.t).Checkpoints["runs"]
			k.commit(group, topic, old.Offset, old.Metadata)
		}, "an older keyweir"},
		"a classic member with no commit": {func(k tool, group, topic string) { k.join(group, topic) }, "no commit for partition 0"},
		"a KIP-848 member with no commit": {func(k tool, group, topic string) { k.join(group, topic, kgo.ServerSideBalancer()) }, "no commit"},
		"another client that took over from keyweir": {func(k tool, group, topic string) {
			k.commitAsKeyweir(group, topic)
			k.join(group, topic, kgo.ClientID("consumer-billing-1"))
		}, `"consumer-billing-1" seems to be of another client`},
		"a share group of another client": {func(k tool, group, topic string) { k.joinShareGroup(group, topic) }, "share group"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			k := newTool(t)
			topic, dlq, own, group := k.Topic(1), k.Topic(1), k.Topic(1), testkafka.Name("other")
			test.read(k, group, topic)
			k.Produce(letter(dlq, topic, 0, 0, "a", ""), letterOf(group, letter(own, topic, 0, 1, "a", "")))
			k.refuses([]string{dlq}, group, test.why, "--allow-other-groups")
			k.holds(topic, "")
			k.run(0, "dlq", "replay", own) // The group's own letters harm nobody.
			k.run(0, "dlq", "replay", dlq, "--allow-other-groups")
			k.holds(topic, "1 0")
		})
	}
}

func (k tool) joinShareGroup(group string, topics ...string) {
	k.t.Helper()
	k.member(kgo.ShareGroup(group), kgo.ConsumeTopics(topics...))
	testkafka.Eventually(k.t, "the member to join", func() bool {
		described, _ := k.Admin.DescribeShareGroups(testkafka.Context(k.t), group)
		return len(described[group].Members) > 0
	})
}

func TestAShareGroupThatReadsItsOwnTopicPassesOver(t *testing.T) {
	t.Parallel()
	k := newTool(t)
	topic, dlq, failed, queue := k.Topic(1), k.Topic(1), testkafka.Name("failed"), testkafka.Name("queue")
	k.Create(client.OwnTopic(queue), 1)
	k.joinShareGroup(queue, topic, client.OwnTopic(queue))
	k.commit(failed, topic, 0, "")
	k.Produce(letterOf(failed, letter(dlq, topic, 0, 0, "a", "")))
	k.run(0, "dlq", "replay", dlq)
	k.holds(topic, "0")
}

func TestTwoFailedGroupsOfOtherClientsWouldHandleEachOthersRecords(t *testing.T) {
	t.Parallel()
	k := newTool(t)
	topic, dlq, a, b := k.Topic(1), k.Topic(1), testkafka.Name("a"), testkafka.Name("b")
	for _, group := range []string{a, b} {
		k.commit(group, topic, 0, "")
		k.Produce(letterOf(group, letter(dlq, topic, 0, 0, "k", "")))
	}
	k.refuses([]string{dlq}, `group "`+a+`" reads`, `group "`+b+`" reads`)
}

func TestReplayToACompactedTopicIsRefused(t *testing.T) {
	t.Parallel()
	k := newTool(t)
	for _, policy := range []string{"compact", "delete,compact"} {
		topic, plain, dlq, other := k.Topic(1, "cleanup.policy="+policy), k.Topic(1), k.Topic(1), k.Topic(1)
		k.Produce(letter(dlq, topic, 0, 0, "a", ""), letter(other, plain, 0, 0, "a", ""))
		k.refuses([]string{dlq}, "compaction", "--allow-compacted")
		k.refuses([]string{other, "--to", topic, "--allow-other-groups"}, "compaction")
		mustHold(t, k.run(exitRefused, "dlq", "replay", dlq, "--json").stdout, `"refusals":["topic`, `"complete":false`)
		k.holds(topic, "")
		k.run(0, "dlq", "replay", dlq, "--to", plain)
		k.run(0, "dlq", "replay", dlq, "--allow-compacted")
		k.holds(topic, "0")
	}
}

func TestEveryFormatOfLetterIsReplayedForItsGroup(t *testing.T) {
	t.Parallel()
	k := newTool(t)
	topic, dlq := k.Topic(1), k.Topic(1)
	letters := foreignLetters(dlq, topic)
	letters[1].Headers = append(letters[1].Headers, headers("__connect.errors.connector.name", "sink")...)
	// Spring copies every header, so its letter of an earlier replay names that one's group.
	letters[3].Headers = append(letters[3].Headers, headers("keyweir.replay", "1:"+topic+":stale")...)
	k.Produce(letters...)
	k.refuses([]string{dlq}, "1 of the letters", "name no group", "--for-group", "--allow-other-groups")
	k.run(0, "dlq", "replay", dlq, "--allow-other-groups")
	if got, want := k.addressees(topic), []string{"billing", "connect-sink", "mail", ""}; !reflect.DeepEqual(got, want) {
		t.Errorf("the records are for %q, want %q", got, want)
	}
}

func TestRecordsThatEveryReaderWouldPassOverAreRefused(t *testing.T) {
	t.Parallel()
	k := newTool(t)
	topic, repairs, dlq, repairer := k.Topic(1), k.Topic(1), k.Topic(1), testkafka.Name("repairer")
	k.commitAsKeyweir(repairer, repairs)
	k.Produce(letter(dlq, topic, 0, 0, "a", ""))
	k.refuses([]string{dlq, "--to", repairs}, `for group "g", which does not read`, repairer, "--for-group", "--allow-absent-group")
	k.refuses([]string{dlq, "--to", repairs, "--for-group", "misspelt"}, `"misspelt"`)
	k.run(0, "dlq", "replay", dlq, "--to", repairs, "--for-group", repairer)
	insisted := k.run(0, "dlq", "replay", dlq, "--to", repairs, "--again", "--allow-absent-group")
	mustHold(t, insisted.stdout, "Not known to read the topic: group g")
	if got, want := k.addressees(repairs), []string{repairer, "g"}; !reflect.DeepEqual(got, want) {
		t.Errorf("the records are for %q, want %q", got, want)
	}
}

func TestALoginThatCannotRuleOutHarmIsRefused(t *testing.T) {
	allow := func(resource kmsg.ACLResourceType, name string, operation kmsg.ACLOperation) kfake.ACL {
		return kfake.ACL{Resource: resource, Name: name, Pattern: kmsg.ACLResourcePatternTypeLiteral, Operation: operation, Allow: true}
	}
	needed := []kfake.ACL{
		allow(kmsg.ACLResourceTypeTopic, "*", kmsg.ACLOperationRead), allow(kmsg.ACLResourceTypeTopic, "*", kmsg.ACLOperationWrite),
		allow(kmsg.ACLResourceTypeGroup, "progress", kmsg.ACLOperationRead),
	}
	settings := allow(kmsg.ACLResourceTypeTopic, "*", kmsg.ACLOperationDescribeConfigs)
	cluster := allow(kmsg.ACLResourceTypeCluster, "kafka-cluster", kmsg.ACLOperationDescribe)
	groups := allow(kmsg.ACLResourceTypeGroup, "*", kmsg.ACLOperationDescribe)
	for _, test := range []struct {
		rights    []kfake.ACL
		why, flag string
	}{
		{[]kfake.ACL{cluster, groups}, "may be compacted", "--allow-compacted"},
		{[]kfake.ACL{settings}, "may not list every group", "--allow-other-groups"},
		{[]kfake.ACL{settings, cluster, groups}, "", "--quiet"},
	} {
		t.Setenv("KEYWEIR_PASSWORD", "secret")
		k := tool{testkafka.Fake(t, kfake.EnableSASL(), kfake.EnableACLs(), kfake.Superuser("PLAIN", "admin", "secret"),
			kfake.User("PLAIN", "operator", "secret", append(test.rights, needed...)...), kfake.SeedTopics(1, "orders", "dlq")), t}
		k.SASL = plain.Auth{User: "admin", Pass: "secret"}.AsMechanism()
		k.Client = k.member()
		k.Produce(letter("dlq", "orders", 0, 0, "a", ""))
		args := []string{"dlq", "--sasl=plain", "--user=operator", "--progress-group=progress"}
		if test.why != "" {
			k.refuses(args, test.why, test.flag)
		}
		mustHold(t, k.run(0, append([]string{"dlq", "replay", test.flag}, args...)...).stdout, "Sent 1.")
	}
}

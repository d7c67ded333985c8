package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v7"
	"github.com/cespare/xxhash/v2"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

// OwnTopicPrefix starts the default name of every group's own topic.
const OwnTopicPrefix = "keyweir."

// OwnTopic returns the default name of the topic in which a group keeps what
// Kafka has no other place for. A group's name may hold characters that a topic's
// may not, and Kafka takes '.' and '_' for the same, so a name that has to be
// changed gets a hash that keeps it apart from others.
func OwnTopic(group string) string {
	const longest = 200
	legal := strings.Map(func(r rune) rune {
		if r == '.' || r == '-' || '0' <= r && r <= '9' || 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' {
			return r
		}
		return '-'
	}, group)
	if legal == group && len(legal) <= longest {
		return OwnTopicPrefix + group
	}
	return fmt.Sprintf("%s%.*s.%08x", OwnTopicPrefix, longest, legal, uint32(xxhash.Sum64String(group)))
}

// EnsureOwnTopic creates a group's own topic, with one partition, unless it exists.
// It returns once the topic's leaders serve it, or with an error within 20 s. If
// the brokers refuse, the error holds the commands for an administrator. A topic
// that exists keeps its settings.
func EnsureOwnTopic(ctx context.Context, cl *kgo.Client, name string, configs map[string]string) error {
	return EnsureOwnTopicOf(ctx, cl, name, 1, configs)
}

// EnsureOwnTopicOf is [EnsureOwnTopic] with a number of partitions.
func EnsureOwnTopicOf(ctx context.Context, cl *kgo.Client, name string, partitions int32, configs map[string]string) error {
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	// Not kadm's Metadata, which may answer from a cache.
	req := metadataRequest([]string{name})
	resp, err := req.RequestWith(ctx, cl)
	if err != nil {
		return fmt.Errorf("looking for the group's own topic %q: %w", name, err)
	}
	replicas := min(3, len(resp.Brokers))
	_, err = readTopics(resp)
	if errors.Is(err, kerr.UnknownTopicOrPartition) {
		settings := map[string]*string{}
		for key, value := range configs {
			settings[key] = &value
		}
		_, err = kadm.NewClient(cl).CreateTopic(ctx, partitions, int16(replicas), settings, name)
	}
	if err == nil || errors.Is(err, kerr.TopicAlreadyExists) || kerr.IsRetriable(err) {
		err = awaitLeaders(ctx, cl, name)
	}
	switch {
	case err == nil:
		return nil
	case !errors.As(err, new(*kerr.Error)) || kerr.IsRetriable(err):
		return fmt.Errorf("the group's own topic %q is not ready: %w", name, err)
	}
	create := fmt.Sprintf("kafka-topics.sh --bootstrap-server BROKER --create --if-not-exists --topic %s --partitions %d --replication-factor %d",
		ShellWord(name), partitions, replicas)
	for _, key := range slices.Sorted(maps.Keys(configs)) {
		create += " --config " + ShellWord(key+"="+configs[key])
	}
	return fmt.Errorf("cannot create or use the group's own topic %q; have an administrator run: %s && %s: %w",
		name, create, GrantOwnTopic(name), err)
}

// GrantOwnTopic returns the command that lets a login use a group's own topic.
func GrantOwnTopic(name string) string {
	return "kafka-acls.sh --bootstrap-server BROKER --add --allow-principal User:LOGIN " +
		"--operation Read --operation Write --operation DescribeConfigs --topic " + ShellWord(name)
}

// awaitLeaders waits out the moment in which a new topic is known to the
// controller, and not yet to the brokers that lead it.
func awaitLeaders(ctx context.Context, cl *kgo.Client, name string) error {
	var last error
	_, err := backoff.Retry(ctx, func() (any, error) {
		if _, last = Look(ctx, cl, name); last == nil {
			ends, err := kadm.NewClient(cl).ListEndOffsets(ctx, name)
			last = cmp.Or(err, ends.Error())
		}
		if errors.Is(last, kerr.TopicAuthorizationFailed) {
			return nil, backoff.Permanent(last)
		}
		return nil, last
	}, backoff.WithBackOff(backoff.NewConstantBackOff(50*time.Millisecond)))
	if err != nil {
		return last
	}
	return nil
}

// ShellWord quotes s for a command that someone will paste.
func ShellWord(s string) string {
	printable := strings.Map(func(r rune) rune {
		if !strconv.IsPrint(r) {
			return '?'
		}
		return r
	}, s)
	return "'" + strings.ReplaceAll(printable, "'", `'\''`) + "'"
}

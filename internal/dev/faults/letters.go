package faults

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir/internal/deadletter"
)

// readLetters returns all that a dead-letter topic of one partition now holds.
func readLetters(ctx context.Context, brokers []string, topic string) (letters []Letter, err error) {
	client, err := kgo.NewClient(kgo.SeedBrokers(brokers...), kgo.ConsumeTopics(topic))
	if err != nil {
		return nil, err
	}
	defer client.Close()
	ends, err := kadm.NewClient(client).ListEndOffsets(ctx, topic)
	if err == nil {
		err = ends.Error()
	}
	for end := ends[topic][0].Offset; err == nil && int64(len(letters)) < end; {
		fetches := client.PollFetches(ctx)
		err = fetches.Err()
		for r := range fetches.RecordsAll() {
			letters = append(letters, parseLetter(r))
		}
	}
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", topic, err)
	}
	return letters, nil
}

// parseLetter leaves what it cannot read at -1, which is no record's place.
func parseLetter(r *kgo.Record) Letter {
	l := Letter{Place: Place{-1, -1}, At: r.Timestamp}
	for _, h := range r.Headers {
		text := string(h.Value)
		n, err := strconv.ParseInt(text, 10, 64)
		switch {
		case h.Key == deadletter.PartitionHeader && err == nil:
			l.Partition = int32(n)
		case h.Key == deadletter.OffsetHeader && err == nil:
			l.Offset = n
		case h.Key == deadletter.MessageHeader:
			// A share group's last delivery makes a letter without a call.
			_, _ = fmt.Sscanf(text[max(0, strings.Index(text, "call ")):], callFormat, &l.Call.Number, &l.Call.Member)
		}
	}
	return l
}

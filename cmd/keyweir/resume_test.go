package main

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir/cmd/keyweir/internal/inspect"
	"github.com/keyweir/keyweir/internal/dev/testkafka"
)

// commitHook calls itself whenever the client has written an offset commit.
type commitHook func()

func (h commitHook) OnBrokerWrite(_ kgo.BrokerMetadata, key int16, _ int, _, _ time.Duration, _ error) {
	const offsetCommit = 8
	if key == offsetCommit {
		h()
	}
}

// killedReplay runs a replay that dies after sending a chunk and before saving
// it, which is the worst moment. It returns the size of that chunk.
func (k tool) killedReplay(q inspect.ReplayQuery, topic string, chunks int) (unsaved int) {
	k.t.Helper()
	ctx, stop := context.WithCancel(testkafka.Context(k.t))
	defer stop()
	cluster, commits := k.Cluster.Cluster, 0
	cluster.Options = []kgo.Opt{kgo.WithHooks(commitHook(func() {
		if commits++; commits == 1+chunks { // The first commit comes before any chunk.
			stop()
		}
	}))}
	replay := func() {
		conn, err := inspect.Dial(k.t.Context(), cluster)
		if err != nil {
			k.t.Fatal(err)
		}
		defer conn.Close()
		plan, err := conn.PlanReplay(ctx, q)
		if err != nil {
			k.t.Fatal(err)
		}
		if err := plan.Run(ctx); err == nil || ctx.Err() == nil {
			k.t.Fatalf("the replay ended with %v, refusals %q", err, plan.Refusals)
		}
	}
	replay()
	saved, err := k.Admin.FetchOffsets(k.t.Context(), "keyweir-replay."+q.Topic)
	if err != nil {
		k.t.Fatal(err)
	}
	// One more chunk goes out, and its commit is taken back.
	before := k.Count(topic)
	ctx, stop = context.WithCancel(testkafka.Context(k.t))
	defer stop()
	commits, chunks, q.Again = 0, 1, false
	replay()
	if err := k.Admin.CommitAllOffsets(k.t.Context(), "keyweir-replay."+q.Topic, saved.Offsets()); err != nil {
		k.t.Fatal(err)
	}
	return k.Count(topic) - before
}

func TestAKilledReplayRepeatsAtMostItsLastChunk(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		letters, keys, origins  int
		shuffled, again, byTime bool
	}{
		"a share group's letters":             {letters: 50_000, keys: 5000, origins: 3, shuffled: true},
		"one key":                             {letters: 2000, keys: 1, origins: 1, shuffled: true},
		"letters in order":                    {letters: 2000, keys: 50, origins: 2},
		"keys from several origin partitions": {letters: 2000, keys: 7, origins: 2, byTime: true},
		"with --again":                        {letters: 2000, keys: 50, origins: 2, shuffled: true, again: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			k := newTool(t)
			topic, dlq := k.Topic(1, fmt.Sprint("max.message.bytes=", 20*test.letters)), k.Topic(2)
			letters, start := make([]*kgo.Record, test.letters), time.Now().Add(-time.Hour)
			for i := range letters {
				key := i % test.keys
				letters[i] = letter(dlq, topic, key%test.origins, i, fmt.Sprint("k", key), "failed")
				letters[i].Partition = int32(key % 2)
				if test.byTime { // Only the timestamps order these.
					letters[i] = letter(dlq, topic, i/100%2, test.letters-i, fmt.Sprint("k", key), "failed")
					letters[i].Value, letters[i].Partition = fmt.Append(nil, i), int32(i/30%2)
				}
				letters[i].Timestamp = start.Add(time.Duration(i) * time.Millisecond)
			}
			if test.shuffled {
				rand.New(rand.NewPCG(1, 2)).Shuffle(len(letters), func(i, j int) { letters[i], letters[j] = letters[j], letters[i] })
			}
			k.Produce(letters...)
			query, earlier := inspect.ReplayQuery{Topic: dlq, Again: test.again}, 0
			if test.again {
				k.run(0, "dlq", "replay", dlq)
				query.Filter.Message, earlier = "fail", test.letters
			}
			unsaved := k.killedReplay(query, topic, 8)
			killedAt := k.Count(topic) - earlier
			k.run(0, "dlq", "replay", dlq)

			records := k.Read(topic, k.Count(topic))[earlier:]
			if repeats := len(records) - test.letters; repeats != unsaved || unsaved > test.letters/10 {
				t.Fatalf("%d letters were sent twice, and the last chunk had %d", repeats, unsaved)
			}
			next := map[string]int{}
			for i, r := range records {
				if i >= killedAt-unsaved && i < killedAt {
					continue
				}
				first, _ := strconv.Atoi(string(r.Key[1:]))
				if want := fmt.Sprint(first + test.keys*next[string(r.Key)]); string(r.Value) != want {
					t.Fatalf("key %s: got %s, want %s", r.Key, r.Value, want)
				}
				next[string(r.Key)]++
			}
		})
	}
}

func TestAReplayStopsWhenAnotherHasRunSinceItsPlan(t *testing.T) {
	t.Parallel()
	k := newTool(t)
	topic, dlq := k.Topic(1), k.Topic(1)
	k.Produce(letter(dlq, topic, 0, 0, "a", ""))
	var stderr strings.Builder
	stdout := onPlan(func() { k.run(0, "dlq", "replay", dlq) })
	if code := run(testkafka.Context(t), k.args("dlq", "replay", dlq), stdout, &stderr); code != exitFailed {
		t.Errorf("exit code %d", code)
	}
	mustHold(t, stderr.String(), "another replay")
	k.holds(topic, "0")
}

func TestLettersOlderThanAnExpiredBookmarkAreRefused(t *testing.T) {
	t.Parallel()
	k := newTool(t)
	topic, dlq := k.Topic(1), k.Topic(1, "retention.ms=-1")
	old := letter(dlq, topic, 0, 0, "a", "red")
	old.Timestamp = time.Now().AddDate(0, 0, -8)
	k.Produce(old, letter(dlq, topic, 0, 1, "b", "green"))
	k.refuses([]string{dlq}, "1 of the letters may be from before", "--allow-repeats")
	k.run(0, "dlq", "replay", dlq, "--since=1d")
	k.refuses([]string{dlq}, "may have been sent already") // The new bookmark knows nothing of those days either.
	k.run(0, "dlq", "replay", dlq, "--allow-repeats")
	k.run(0, "dlq", "replay", dlq)
	k.holds(topic, "1 0")
}

func TestTheBrokersSettingDecidesWhenABookmarkMayHaveExpired(t *testing.T) {
	t.Parallel()
	k := tool{testkafka.Fake(t, kfake.BrokerConfigs(map[string]string{"offsets.retention.minutes": "60"})), t}
	topic, dlq := k.Topic(1), k.Topic(1)
	old := letter(dlq, topic, 0, 0, "a", "")
	old.Timestamp = time.Now().Add(-2 * time.Hour)
	k.Produce(old)
	k.refuses([]string{dlq}, "--allow-repeats")
}

func TestReplaySortsMoreLettersThanItHoldsAtOnce(t *testing.T) {
	t.Parallel()
	k := tool{testkafka.Fake(t), t}
	topic, dlq := k.Topic(1), k.Topic(1)
	const letters = 80
	padding := make([]byte, 900_000)
	for _, offset := range rand.New(rand.NewPCG(1, 2)).Perm(letters) {
		l := letter(dlq, topic, 0, offset, "a", "")
		l.Headers = append(l.Headers, kgo.RecordHeader{Key: "__dlq.errors.padding", Value: padding})
		k.Produce(l)
	}
	k.run(0, "dlq", "replay", dlq)
	var want []string
	for i := range letters {
		want = append(want, strconv.Itoa(i))
	}
	k.holds(topic, strings.Join(want, " "))
}

func TestAFilterThatDoesNotFitInTheBookmarkIsRefused(t *testing.T) {
	t.Parallel()
	k := newTool(t)
	topic, dlq := k.Topic(1), k.Topic(1)
	const letters = 16
	cause := func(i int) string { return strings.Repeat(string(rune('a'+i)), 256) }
	for i := range letters {
		k.Produce(letter(dlq, topic, 0, i, fmt.Sprint("k", i), cause(i)))
	}
	for i := 0; run(testkafka.Context(t), k.args("dlq", "replay", dlq, "--error", cause(i)), io.Discard, io.Discard) == 0; i++ {
		if i == letters-1 {
			t.Fatal("every filter was accepted")
		}
	}
	k.refuses([]string{dlq, "--error", cause(letters - 1)}, "no room", "--allow-repeats")
	k.run(0, "dlq", "replay", dlq)
	k.holds(topic, "0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15")
}

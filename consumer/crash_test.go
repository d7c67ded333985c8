package consumer_test

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/internal/dev/testkafka"
	"github.com/keyweir/keyweir/rebalance"
)

const (
	childVariable = "KEYWEIR_TEST_CHILD"
	childDied     = 17 // an exit code
)

// child is a member in a process of its own. It dies of the key "fatal", and fails
// keys that start with "bad". Without a dead-letter topic it has Drop.
type child struct {
	Brokers                   []string
	Group, Topic, DeadLetters string
	Batches                   bool
	BadDeploy                 bool // it dies of any record
}

// runChild prints what happens, and stops when its input is closed.
func runChild(settings string) {
	var c child
	if err := json.Unmarshal([]byte(settings), &c); err != nil {
		log.Fatal(err)
	}
	cfg := consumer.Config{
		Cluster: keyweir.Cluster{Brokers: c.Brokers, Logger: slog.New(slog.NewTextHandler(os.Stdout, nil))}, Group: c.Group, Concurrency: 8,
		// With an instance ID, a restart does not wait for the dead member's session.
		Rebalance: rebalance.Config{InstanceID: "child", HeartbeatInterval: 100 * time.Millisecond, CommitInterval: 50 * time.Millisecond},
	}
	if cfg.DeadLetter.Topic = c.DeadLetters; c.DeadLetters == "" {
		cfg.DeadLetter.Drop = func(context.Context, consumer.Failure) error { fmt.Println("given to Drop"); return nil }
	}
	handle := func(_ context.Context, batch []message) error {
		failures := consumer.BatchErrors{}
		for i, m := range batch {
			switch {
			case m.Key == "fatal" || c.BadDeploy:
				os.Exit(childDied)
			case strings.HasPrefix(m.Key, "bad"):
				failures[i] = consumer.RetryAfter(time.Hour, errIncident)
			default:
				fmt.Println("handled", m.Offset)
			}
		}
		if c.Batches {
			return failures
		}
		return failures[0]
	}
	handler := raw(c.Topic, func(ctx context.Context, m message) error { return handle(ctx, []message{m}) })
	if c.Batches {
		handler = consumer.HandleBatch(keyweir.RawTopic(c.Topic), consumer.Batch{MaxRecords: 10}, handle)
	}
	member, err := consumer.New(cfg, handler)
	if err != nil {
		log.Fatal(err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		_, _ = os.Stdin.Read(make([]byte, 1))
		cancel()
	}()
	if err := member.Run(ctx); err != nil {
		log.Fatal(err)
	}
}

// supervisor restarts a child, and keeps what it prints in the world's log.
type supervisor struct {
	*world
	child   child
	handled map[int64]bool
	held    bool
}

func (w *world) supervise(topic, deadLetters string) *supervisor {
	return &supervisor{
		world: w, handled: map[int64]bool{}, child: child{Brokers: w.Brokers, Group: w.group, Topic: topic, DeadLetters: deadLetters},
	}
}

// life runs the child until it dies, or stops it once enough holds.
func (s *supervisor) life(enough func() bool) (died bool) {
	s.t.Helper()
	settings, _ := json.Marshal(s.child)
	cmd := exec.CommandContext(testkafka.Context(s.t), os.Args[0])
	cmd.Env, cmd.Stderr = append(os.Environ(), childVariable+"="+string(settings)), s.Log
	input, inputErr := cmd.StdinPipe()
	output, outputErr := cmd.StdoutPipe()
	if err := errors.Join(inputErr, outputErr, cmd.Start()); err != nil {
		s.t.Fatal(err)
	}
	for lines := bufio.NewScanner(output); lines.Scan(); {
		var offset int64
		if _, err := fmt.Sscanf(lines.Text(), "handled %d", &offset); err == nil {
			s.handled[offset] = true
		} else {
			s.held = s.held || strings.Contains(lines.Text(), "died twice")
			fmt.Fprintln(s.Log, lines.Text())
		}
		if enough() {
			_ = input.Close() // perhaps not for the first time
		}
	}
	if err := cmd.Wait(); err != nil && cmd.ProcessState.ExitCode() != childDied {
		s.t.Fatalf("the child: %v, after handling %d records", err, len(s.handled))
	}
	return cmd.ProcessState.ExitCode() == childDied
}

// untilBlamed restarts the child until it has blamed a record and handled so many others.
func (s *supervisor) untilBlamed(others int) {
	s.t.Helper()
	deaths := 0
	for s.life(func() bool { return s.held && len(s.handled) >= others }) {
		if deaths++; deaths > sized(10, 15) {
			s.t.Fatalf("a crash loop, with %d records handled", len(s.handled))
		}
	}
	s.t.Logf("the child died %d times", deaths)
}

func TestIncidentOfARecordThatEndsItsProcessHasOneDeadLetter(t *testing.T) {
	t.Parallel()
	eachAtOnce(t, []string{"single", "batch", "behind waiting keys"}, func(t *testing.T, kind string) {
		w := newWorld(t, cooperative, testkafka.New(t))
		topic, waiting := w.Topic(1), 0
		if kind == "behind waiting keys" { // which each new owner tries again first
			waiting = sized(1000, 100_000)
			keys := make([]string, waiting)
			for i := range keys {
				keys[i] = fmt.Sprint("bad-", i)
			}
			w.send(topic, 0, keys...)
		}
		w.load(topic, 1, 20, 100)
		w.send(topic, 0, "fatal")
		w.load(topic, 1, 20, 100)
		s := w.supervise(topic, w.Topic(1))
		s.child.Batches = kind == "batch"
		s.untilBlamed(200)
		if letter := w.Read(s.child.DeadLetters, 1)[0]; string(letter.Key) != "fatal" || w.Count(s.child.DeadLetters) != 1 {
			t.Errorf("%d dead letters, the first with the key %q", w.Count(s.child.DeadLetters), letter.Key)
		}
		if waiting == 0 {
			// The child may have stopped before it got to what a crash had left uncommitted.
			cfg := w.config()
			cfg.Rebalance.InstanceID = "child"
			w.start(cfg, raw(topic, func(_ context.Context, m message) error {
				if m.Key == "fatal" {
					t.Error("the dead letter's record was handled again")
				}
				return nil
			}))
			w.awaitCommit(topic, 0, 201)
		}
	})
}

func TestRecordThatEndsItsProcessIsHeldAndNeverDropped(t *testing.T) {
	overAtOnce(t, []mode{cooperative}, func(t *testing.T, w *world) {
		topic := w.Topic(1)
		w.send(topic, 0, "a", "fatal")
		w.load(topic, 1, 20, 100)
		w.supervise(topic, "").untilBlamed(101)
		if w.awaitCommit(topic, 0, 1); w.Log.Count("given to Drop") > 0 {
			t.Error("the record was dropped")
		}
	})
}

func TestBadDeployThatDiesAgainAndAgainBlamesNoRecord(t *testing.T) {
	overAtOnce(t, []mode{cooperative}, func(t *testing.T, w *world) {
		topic := w.Topic(1)
		w.load(topic, 1, 20, 100)
		s := w.supervise(topic, w.Topic(1))
		s.child.BadDeploy = true
		for range 8 {
			s.life(func() bool { return false })
		}
		s.child.BadDeploy = false
		s.life(func() bool { return s.held || len(s.handled) == 100 })
		if letters := w.Count(s.child.DeadLetters); letters > 0 || len(s.handled) != 100 {
			t.Errorf("%d dead letters, and %d of 100 records handled", letters, len(s.handled))
		}
	})
}

// The members all exist before the first is cut off, so none can be a dead one's replacement.
func TestMembersThatAreCutOffDuringARecordDoNotGetItBlamed(t *testing.T) {
	eachKind := func(t *testing.T, w *world) {
		topic, letters, j := w.Topic(1), w.Topic(1), w.journal()
		w.send(topic, 0, "healthy")
		cfg := w.config()
		if cfg.DeadLetter = (consumer.DeadLetter{Topic: letters}); w.mode != shared {
			cfg.Rebalance.InstanceID = "heir" // so that none waits for the last one's session
		}
		members := make([]*mortal, 6) // real crashes take four, or five in a share group
		for i := range members {
			members[i] = w.prepareMortal(cfg, func(p *mortal) consumer.Handler {
				return raw(topic, func(ctx context.Context, _ message) error {
					p.kill()
					return wait(ctx, nil)
				})
			})
		}
		last := w.prepare(cfg, j.handle(topic, nil))
		for i, p := range members {
			p.run()
			testkafka.Eventually(t, "the record to run", func() bool {
				if w.Count(letters) > 0 {
					t.Fatalf("the record is a dead letter after %d members were cut off", i)
				}
				return p.hasDied()
			})
		}
		last.run()
		j.exactlyOnce(1)
	}
	t.Parallel()
	t.Run("group", func(t *testing.T) { overAtOnce(t, []mode{cooperative}, eachKind) })
	t.Run("share", func(t *testing.T) { eachKind(t, shareWorld(t, false)) })
}

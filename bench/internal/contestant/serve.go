// Package contestant holds the Go contestants, and the process that runs one.
package contestant

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"sync"

	"github.com/keyweir/keyweir/bench/internal/trial"
)

// A consumeFunc runs one member until ctx ends, then commits and leaves.
type consumeFunc func(ctx context.Context, job *trial.Job, h *trial.Handler) error

var consumers = map[string]consumeFunc{
	"keyweir":          consumeKeyweir,
	"ideal":            consumeIdeal,
	"bare":             consumeBare,
	"lanes":            consumeLanes,
	"waves":            consumeWaves,
	"poll-and-wait":    consumePollAndWait,
	"transact-session": consumeTransactSession,
	"sarama":           consumeSarama,
	"kafka-go":         consumeKafkaGo,
	"watermill":        consumeWatermill,
}

var producers = map[string]func(*trial.Job) (sender, error){
	"keyweir":  newKeyweirSender,
	"bare":     newBareSender,
	"sarama":   newSaramaSender,
	"kafka-go": newKafkaGoSender,
}

// Built reports whether this program holds a contestant.
func Built(name string) bool { return consumers[name] != nil }

// Serve answers the referee's requests until they end. A member that fails ends
// the process.
func Serve(requests io.Reader, answers io.Writer) error {
	s := server{meter: newMeter(), stops: map[int]func(){}}
	in, out := json.NewDecoder(requests), json.NewEncoder(answers)
	for {
		var request trial.Request
		if err := in.Decode(&request); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		usage, err := s.answer(request)
		if err != nil {
			return fmt.Errorf("%s: %w", request.Op, err)
		}
		if err := out.Encode(usage); err != nil {
			return err
		}
	}
}

type server struct {
	job      *trial.Job
	ledger   *trial.Ledger
	meter    *meter
	profiles *profiles
	stops    map[int]func()
}

func (s *server) answer(request trial.Request) (usage trial.Usage, err error) {
	switch request.Op {
	case trial.Open:
		s.job = request.Job
		if s.ledger, err = trial.OpenLedger(s.job.Ledger); err == nil {
			s.profiles, err = startProfiles(s.job.Profile)
		}
	case trial.Start:
		s.start(request.Member)
	case trial.Stop:
		s.stops[request.Member]()
	case trial.StopAll:
		var stopping sync.WaitGroup
		for _, stop := range s.stops {
			stopping.Go(stop)
		}
		stopping.Wait()
	case trial.Weigh:
		usage = s.meter.weigh()
		if s.job.Restarts() && len(s.stops) == 1 { // the profiles go on through the restart
			return usage, nil
		}
		return usage, s.profiles.finish()
	case trial.Send:
		return produce(s.job, s.meter)
	}
	return s.meter.read(), err
}

func (s *server) start(member int) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	s.stops[member] = func() { cancel(); <-done }
	go func() {
		defer close(done)
		h := &trial.Handler{Spec: &s.job.Spec, Ledger: s.ledger, Member: member}
		if err := consumers[s.job.Contestant](ctx, s.job, h); err != nil {
			log.Fatalf("member %d: %v", member, err)
		}
	}()
}

// unlessStopped hides the error that a client returns because it was told to stop.
func unlessStopped(ctx context.Context, err error) error {
	if ctx.Err() != nil && errors.Is(err, context.Canceled) {
		return nil
	}
	return err
}

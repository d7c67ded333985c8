package rebalance

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v7"
	"github.com/cespare/xxhash/v2"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/keyweir/keyweir/internal/checkpoint"
	"github.com/keyweir/keyweir/internal/overflow"
)

// A checkpoint that does not fit its commit is first written whole to the group's
// own topic. The commit then holds a shortened one, which only causes repeats,
// and a pointer to the whole.

const (
	// wholePace is the bytes a second that a member writes there, on average.
	wholePace = 512 << 10
	// wholeRetry is the pause after a failed write, and wholeRetryRefused the one
	// after a refusal, which takes an operator to mend.
	wholeRetry        = 500 * time.Millisecond
	wholeRetryRefused = 5 * time.Second
	// wholeKeep is how long a commit with a pointer stays while no new copy can be
	// written. Until then it is taken to say more than a new, shortened one.
	wholeKeep = time.Minute
	// wholeReadTimeout outlasts the election of a new leader.
	wholeReadTimeout = 10 * time.Second
)

// wholeCopy is a partition's last copy in the group's own topic.
type wholeCopy struct {
	at      checkpoint.Pointer
	content uint64 // a hash of the checkpoint
	written time.Time
	next    time.Time // a periodic commit writes no new copy before then
	failing time.Time // since when no new copy could be written
}

// encode sets the commit's metadata. It runs with the committer held.
func (s *session) encode(ctx context.Context, c *commit, progress *checkpoint.Checkpoint, final bool) {
	h, limit := c.holding, int(s.metadataLimit.Load())
	encoder := checkpoint.NewEncoder(progress, c.log)
	var whole bool
	c.metadata, whole = encoder.Encode(limit)
	if whole {
		return
	}
	notes := progress.Notes
	progress.Notes = nil
	data := encoder.Marshal()
	progress.Notes = notes

	content := xxhash.Sum64(data)
	switch {
	case h.whole.content == content && time.Since(h.whole.written) < overflow.RenewAfter:
	case !final && time.Now().Before(h.whole.next) && s.keepLast(c, notes.Work):
		return
	default:
		if err := s.writeWhole(ctx, h, data, content, final); err != nil {
			if h.whole.failing.IsZero() {
				h.whole.failing = time.Now()
			}
			c.overflow = err
			if time.Since(h.whole.failing) < wholeKeep && s.keepLast(c, notes.Work) && !final {
				c.overflow = nil
			}
			return
		}
	}
	notes.Whole = h.whole.at
	c.metadata, _ = encoder.Encode(limit)
	if c.metadata == "" {
		c.overflow = fmt.Errorf("the brokers' offset.metadata.max.bytes leaves no room for a pointer to it: %w", kerr.OffsetMetadataTooLarge)
	}
}

// keepLast makes c the last confirmed commit again, with a new note, and reports
// whether there is one to keep. It may be an earlier owner's.
func (s *session) keepLast(c *commit, note []byte) bool {
	s.mu.Lock()
	last := c.holding.committed
	s.mu.Unlock()
	short, log := checkpoint.Decode(last.metadata, last.offset)
	if short == nil || short.Notes == nil || short.Notes.Whole.Sum == 0 || log != c.log {
		return false
	}
	c.position, c.kept = last, true
	if string(short.Notes.Work) != string(note) {
		short.Notes.Work = note
		c.metadata, _ = checkpoint.Encode(short, c.log, int(s.metadataLimit.Load()))
	}
	return true
}

func (s *session) writeWhole(ctx context.Context, h *holding, data []byte, content uint64, final bool) error {
	pause := wholeRetry
	if refused(s.wholeErr) {
		pause = wholeRetryRefused
	}
	if !final && time.Since(s.wholeFailedAt) < pause {
		return s.wholeErr
	}
	// The commit itself must still fit in the time.
	deadline, _ := ctx.Deadline()
	ctx, cancel := context.WithTimeout(ctx, min(requestTimeout, time.Until(deadline))*3/5)
	defer cancel()
	at, err := s.overflow.Write(ctx, data)
	if err != nil {
		s.wholeErr, s.wholeFailedAt = err, time.Now()
		return err
	}
	large := 0
	for _, other := range s.holdings(nil) {
		if other == h || other.whole.at.Sum != 0 {
			large++
		}
	}
	rest := time.Duration(len(data)*large) * time.Second / wholePace
	h.obsolete = append(h.obsolete, h.whole.at)
	h.whole = wholeCopy{at: at, content: content, written: time.Now(), next: time.Now().Add(rest)}
	return nil
}

// dropObsolete deletes the copies that a confirmed commit no longer points to.
func (s *session) dropObsolete(c *commit) {
	h := c.holding
	if h.whole.at.Sum == 0 || c.kept {
		return
	}
	var inUse checkpoint.Pointer
	if stored, _ := checkpoint.Decode(c.metadata, c.offset); stored != nil && stored.Notes != nil {
		inUse = stored.Notes.Whole
	}
	if inUse.Sum == 0 {
		h.obsolete, h.whole = append(h.obsolete, h.whole.at), wholeCopy{}
	}
	if inUse == h.whole.at {
		for _, at := range h.obsolete {
			s.overflow.Delete(at)
		}
		h.obsolete = nil
	}
}

// readWhole returns the whole checkpoint that a commit points to.
func (s *session) readWhole(ctx context.Context, short *checkpoint.Checkpoint) (*checkpoint.Checkpoint, error) {
	var last error
	whole, err := backoff.Retry(ctx, func() (whole *checkpoint.Checkpoint, _ error) {
		whole, last = overflow.Read(ctx, s.admin, s.opts.Group, short)
		if errors.Is(last, overflow.ErrGone) || errors.Is(last, kerr.TopicAuthorizationFailed) {
			return nil, backoff.Permanent(last)
		}
		return whole, last
	}, backoff.WithBackOff(backoff.NewConstantBackOff(200*time.Millisecond)))
	if err != nil {
		return nil, last
	}
	return whole, nil
}

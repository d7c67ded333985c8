package inspect

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/keyweir/keyweir/internal/client"
)

// defaultCommitRetention is Kafka's default offsets.retention.minutes.
const defaultCommitRetention = 7 * 24 * time.Hour

// progressStore keeps the bookmarks of one dead-letter topic in a group's commits.
type progressStore struct {
	conn  *Conn
	group string
	log   *topicLog
	// seen is each partition's metadata as this run last read or wrote it.
	seen map[int32]string
}

func (s *progressStore) fetch(ctx context.Context) (map[int32]string, error) {
	commits, err := s.conn.admin.FetchOffsets(ctx, s.group)
	if err = errors.Join(err, commits.Error()); err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return nil, fmt.Errorf("reading the progress of earlier replays from group %q (--progress-group): %w", s.group, err)
	}
	stored := map[int32]string{}
	for _, commit := range commits.Sorted() {
		if commit.At < 0 {
			continue
		}
		if _, ok := decodeBookmark(commit.Metadata); !ok {
			return nil, refuse("group %q holds commits that this version of replay did not write: "+
				"name an unused group with --progress-group", s.group)
		}
		if commit.Topic == s.log.name {
			stored[commit.Partition] = commit.Metadata
		}
	}
	return stored, nil
}

// load returns a bookmark for each partition.
func (s *progressStore) load(ctx context.Context) (marks []bookmark, err error) {
	if s.seen, err = s.fetch(ctx); err != nil {
		return nil, err
	}
	run, expiry := rand.Text()[:8], time.Now().Add(-s.conn.commitRetention(ctx, s.group))
	for p, readable := range s.log.spans {
		mark, ok := decodeBookmark(s.seen[int32(p)])
		if !ok || !sameTopic(mark.TopicID, s.log.id[:]) {
			mark = bookmark{KnownSince: expiry.UnixMilli()}
		}
		mark.Version, mark.TopicID, mark.Run = bookmarkVersion, s.log.id[:], run
		mark.Passes = slices.DeleteFunc(mark.Passes, func(old pass) bool {
			cutShort := old.End > readable.to
			lettersDeleted := old.End <= readable.from && old.Filter != Filter{}
			return cutShort || lettersDeleted
		})
		marks = append(marks, mark)
	}
	return marks, nil
}

// sameTopic takes an ID of zeros, from a broker that gives none, for unknown.
func sameTopic(a, b []byte) bool {
	unknown := make([]byte, 16)
	return bytes.Equal(a, b) || bytes.Equal(a, unknown) || bytes.Equal(b, unknown)
}

// commitRetention returns how long Kafka keeps the commits of a group without
// members. A login that may not read the broker's settings gets the default.
func (c *Conn) commitRetention(ctx context.Context, group string) time.Duration {
	broker := strconv.Itoa(int(c.admin.FindGroupCoordinators(ctx, group)[group].NodeID))
	settings, _ := client.Settings(ctx, c.client, kmsg.ConfigResourceTypeBroker, broker)
	minutes, err := strconv.Atoi(settings["offsets.retention.minutes"].Value)
	if err != nil {
		return defaultCommitRetention
	}
	const century = 100 * 365 * 24 * 60 // keeps the duration from overflowing
	return time.Duration(min(minutes, century)) * time.Minute
}

// save stores bookmarks, unless another run has stored any since this one did.
// It reports whether every bookmark was stored whole.
func (s *progressStore) save(ctx context.Context, marks map[int32]bookmark) (whole bool, err error) {
	stored, err := s.fetch(ctx)
	if err != nil {
		return true, err
	}
	if !maps.Equal(stored, s.seen) {
		return true, fmt.Errorf("another replay has changed the progress in group %q, so this one stops: let that one finish first", s.group)
	}
	if len(marks) == 0 {
		return true, nil
	}
	whole = true
	var offsets kadm.Offsets
	for p, mark := range marks {
		metadata, fits := mark.encode()
		whole, s.seen[p] = whole && fits, metadata
		at := max(mark.complete(""), s.log.spans[p].from)
		offsets.Add(kadm.Offset{Topic: s.log.name, Partition: p, At: at, LeaderEpoch: -1, Metadata: metadata})
	}
	if err := s.conn.admin.CommitAllOffsets(ctx, s.group, offsets); err != nil {
		return whole, fmt.Errorf("saving progress in group %q (--progress-group): %w", s.group, err)
	}
	return whole, nil
}

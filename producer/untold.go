package producer

import (
	"errors"
	"fmt"
	"slices"

	"github.com/keyweir/keyweir/internal/outgoing"
)

const (
	maxBlockedKeys    = 16_384
	maxListedFailures = 1000
)

var errTooManyBlocked = fmt.Errorf("%w for more than %d keys: call Flush to learn of the failures and go on", ErrEarlierFailure, maxBlockedKeys)

// untold holds the failures that callers have yet to hear of, and blocks their keys.
type untold struct {
	blocks   map[blockedKey]block
	overflow int      // asynchronous failures with no room in blocks; they block every key
	report   Failures // the asynchronous failures
	flushes  uint64
	warned   bool // since the last flush
}

type blockedKey struct {
	topic *topicState
	hash  uint64
}

// block counts a key's untold failures. A flush tells only the asynchronous ones:
// the others have a caller who is about to return them.
type block struct {
	async, sync int
	cause       error
}

// refusal returns why d may not be sent, if it may not.
func (u *untold) refusal(d *Delivery) error {
	if b, blocked := u.blocks[blockedKey{d.topic, d.keyHash}]; blocked {
		if b.async > 0 {
			return earlierFailure("for this key, which stays blocked until Flush or Delivery.Wait has returned its failures", b.cause)
		}
		return earlierFailure("for this key", b.cause)
	}
	if u.overflow > 0 {
		return errTooManyBlocked
	}
	return nil
}

// add takes a failed delivery, and reports whether to warn of it.
func (u *untold) add(d *Delivery) (warn bool) {
	if d.async {
		d.failed.flushes = u.flushes
		u.report.count(d.failed.err, 1)
		if len(u.report.Records) < maxListedFailures {
			u.report.Records = append(u.report.Records, d.failed.err)
		}
		warn, u.warned = !u.warned, true
	}
	if d.record.Key == nil {
		return warn
	}
	key := blockedKey{d.topic, d.keyHash}
	b, blocked := u.blocks[key]
	if !blocked {
		if d.async && len(u.blocks) >= maxBlockedKeys {
			d.failed.overflowed = true
			u.overflow++
			return warn
		}
		b.cause = d.failed.err.Cause
		if errors.Is(b.cause, outgoing.ErrEncode) {
			b.cause = outgoing.ErrEncode // Later errors quote it, and a codec's error can quote the value.
		}
	}
	if d.async {
		b.async++
	} else {
		b.sync++
	}
	u.store(key, b)
	return warn
}

// remove drops a failure that its caller is being told of.
func (u *untold) remove(d *Delivery) {
	if d.async {
		if d.failed.flushes != u.flushes {
			return
		}
		u.report.count(d.failed.err, -1)
		if i := slices.Index(u.report.Records, d.failed.err); i >= 0 {
			u.report.Records = slices.Delete(u.report.Records, i, i+1)
		}
	}
	key := blockedKey{d.topic, d.keyHash}
	b := u.blocks[key]
	switch {
	case d.record.Key == nil:
		return
	case d.failed.overflowed:
		u.overflow--
	case d.async:
		b.async--
	default:
		b.sync--
	}
	u.store(key, b)
}

// flush returns the asynchronous failures, which are thereby told.
func (u *untold) flush() error {
	for key, b := range u.blocks {
		b.async = 0
		u.store(key, b)
	}
	report := u.report
	u.report, u.overflow, u.warned = Failures{}, 0, false
	u.flushes++
	return report.orNil()
}

func (u *untold) store(key blockedKey, b block) {
	if b.async+b.sync == 0 {
		delete(u.blocks, key)
		return
	}
	if u.blocks == nil {
		u.blocks = map[blockedKey]block{}
	}
	u.blocks[key] = b
}

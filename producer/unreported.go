package producer

import (
	"errors"
	"fmt"
	"slices"

	"github.com/keyweir/keyweir/internal/outgoing"
)

const (
	maxBlockedKeys    = 16_384 // in each topic
	maxListedFailures = 1000
)

var errTooManyBlocked = fmt.Errorf("%w for more than %d keys of this topic: call Flush to learn of the failures and go on, "+
	"or set Config.OnFailure", ErrEarlierFailure, maxBlockedKeys)

// unreportedFailures holds the failures that callers have yet to hear of, and
// blocks their keys. Client.mu guards it.
type unreportedFailures struct {
	topics   map[*topicState]*blockedKeys
	forFlush Failures // the asynchronous ones
	flushes  uint64
	warned   bool // since the last flush

	forCallback []*Delivery // those that Config.OnFailure has yet to be given
	calling     bool        // callOnFailure is running
}

type blockedKeys struct {
	byHash   map[uint64]block
	overflow int // asynchronous failures with no room in byHash; they block the whole topic
}

// block counts a key's unreported failures. A flush reports only the asynchronous
// ones: the others have a caller who is about to return them.
type block struct {
	async, sync int
	cause       error
}

// refusal returns why d may not be sent, if it may not.
func (u *unreportedFailures) refusal(d *Delivery) error {
	keys := u.topics[d.topic]
	if keys == nil {
		return nil
	}
	switch b := keys.byHash[d.keyHash]; {
	case b.async > 0:
		return earlierFailure("for this key, which stays blocked until Flush or Delivery.Wait has returned its failures", b.cause)
	case b.sync > 0:
		return earlierFailure("for this key", b.cause)
	case keys.overflow > 0:
		return errTooManyBlocked
	}
	return nil
}

// add takes a failed delivery.
func (u *unreportedFailures) add(d *Delivery) {
	f := d.failed
	if d.async {
		f.flushes = u.flushes
		f.warn, u.warned = !u.warned, true
		u.forFlush.count(f.err, 1)
		if len(u.forFlush.Records) < maxListedFailures {
			u.forFlush.Records = append(u.forFlush.Records, f.err)
		}
	}
	if d.record.Key == nil {
		return
	}
	keys := u.topics[d.topic]
	if keys == nil {
		keys = &blockedKeys{byHash: map[uint64]block{}}
		u.topics[d.topic] = keys
	}
	b, blocked := keys.byHash[d.keyHash]
	if !blocked && d.async && len(keys.byHash) >= maxBlockedKeys {
		f.blocksAll = true
		keys.overflow++
		return
	}
	if !blocked {
		b.cause = quotable(f.err.Cause)
	}
	if d.async {
		b.async++
	} else {
		b.sync++
	}
	f.blocksKey, keys.byHash[d.keyHash] = true, b
}

// quotable returns cause without a codec's error, which can quote the value.
func quotable(cause error) error {
	if errors.Is(cause, outgoing.ErrEncode) {
		return outgoing.ErrEncode
	}
	return cause
}

// remove drops a failure that is being returned to its caller.
func (u *unreportedFailures) remove(d *Delivery) {
	if f := d.failed; d.async && f.flushes == u.flushes {
		u.forFlush.count(f.err, -1)
		if i := slices.Index(u.forFlush.Records, f.err); i >= 0 {
			u.forFlush.Records = slices.Delete(u.forFlush.Records, i, i+1)
		}
	}
	u.unblock(d)
}

// unblock lifts the block of d's failure, if it still has one.
func (u *unreportedFailures) unblock(d *Delivery) {
	f, keys := d.failed, u.topics[d.topic]
	switch {
	case d.async && f.flushes != u.flushes: // A flush has lifted it.
	case f.blocksAll:
		keys.overflow--
	case f.blocksKey:
		b := keys.byHash[d.keyHash]
		if d.async {
			b.async--
		} else {
			b.sync--
		}
		keys.store(d.keyHash, b)
	}
	f.blocksAll, f.blocksKey = false, false
}

// flush returns the asynchronous failures, and lifts their blocks.
func (u *unreportedFailures) flush() error {
	for topic, keys := range u.topics {
		keys.overflow = 0
		for hash, b := range keys.byHash {
			b.async = 0
			keys.store(hash, b)
		}
		if len(keys.byHash) == 0 {
			delete(u.topics, topic)
		}
	}
	failures := u.forFlush
	u.forFlush, u.warned = Failures{}, false
	u.flushes++
	return failures.orNil()
}

func (k *blockedKeys) store(hash uint64, b block) {
	if b.async+b.sync == 0 {
		delete(k.byHash, hash)
	} else {
		k.byHash[hash] = b
	}
}

// callOnFailure gives the failures of buffered records to Config.OnFailure. It has
// its own goroutine, so that a slow callback does not hold up franz-go's answers.
func (c *Client) callOnFailure() {
	u := &c.unreported
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(u.forCallback) > 0 {
		d := u.forCallback[0]
		u.forCallback = u.forCallback[1:]
		c.mu.Unlock()
		c.cfg.OnFailure(d.failed.err)
		c.mu.Lock()
		u.unblock(d)
	}
	u.forCallback, u.calling = nil, false
}

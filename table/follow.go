package table

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir/internal/client"
	"github.com/keyweir/keyweir/internal/fetch"
)

const (
	checkInterval = 2 * time.Second
	checkTimeout  = 10 * time.Second
	fetchBytes    = 8 << 20
	// longestGap is how long a table may go without catching up. After more than
	// that, compaction may have removed a tombstone that it has not read.
	longestGap = 10 * time.Minute
)

func (t *Table[K, V]) open(ctx context.Context) error {
	if err := t.topic.Validate(); err != nil {
		return err
	}
	admin, err := client.New(t.cluster, nil)
	if err != nil {
		return err
	}
	first, err := t.load(ctx, admin)
	if err != nil {
		admin.Close()
		return err
	}
	t.following.Go(func() {
		defer admin.Close()
		t.follow(admin, first)
	})
	return nil
}

// follow watches the current view, and replaces it when it can no longer be trusted.
func (t *Table[K, V]) follow(admin *kgo.Client, current *view[K, V]) {
	defer func() { current.close() }()
	client.Every(t.life, checkInterval, func() {
		err := t.check(admin, current)
		if reason := context.Cause(current.reading); reason != nil && t.life.Err() == nil {
			current.close()
			var fresh *view[K, V]
			if fresh, err = t.load(t.life, admin); err == nil {
				t.log.Warn("the table has read its topic again from the start", "reason", reason)
				current = fresh
			}
		}
		if err != nil && t.life.Err() == nil {
			t.complaint.Do(func() {
				t.log.Error("the table cannot follow its topic, and keeps its last values; trying again", "error", err)
			})
		}
	})
}

// load reads the whole topic into a new view, and then makes that the table's.
func (t *Table[K, V]) load(ctx context.Context, admin *kgo.Client) (*view[K, V], error) {
	name := t.topic.Name()
	topics, err := client.Check(ctx, admin, name)
	if err == nil {
		err = client.CheckRead(ctx, admin, topics)
	}
	if err != nil {
		return nil, err
	}
	v := newView(t, topics[name])
	reader := fetch.NewReader(v, "", fetchBytes)
	options := append(reader.Options(admin), kgo.ConsumeTopics(name))
	if v.client, err = client.New(t.cluster, []kgo.Opt{kgo.FetchMaxWait(time.Second)}, options...); err != nil {
		return nil, err
	}
	v.reader.Go(func() { reader.Run(v.reading, v.client) })
	if err := t.catchUp(ctx, admin, v); err != nil {
		v.close()
		return nil, err
	}
	t.replace(v)
	return v, nil
}

func (t *Table[K, V]) catchUp(ctx context.Context, admin *kgo.Client, v *view[K, V]) error {
	for {
		// Checking again finds partitions that lost their leader, or whose records were all deleted.
		checkErr := t.check(admin, v)
		waiting, cancel := context.WithTimeout(ctx, checkInterval)
		err := t.await(waiting, func() bool { return v.reached(v.goal) })
		cancel()
		switch {
		case err == nil:
			return nil
		case ctx.Err() != nil || v.reading.Err() != nil:
			return errors.Join(fmt.Errorf("it has not caught up: %w", cmp.Or(context.Cause(ctx), context.Cause(v.reading))), checkErr)
		case checkErr != nil:
			t.complaint.Do(func() { t.log.Error("the table cannot read its topic; trying again", "error", checkErr) })
		}
	}
}

// check asks where the partitions start and end, and gives the view up if the topic is a new one.
func (t *Table[K, V]) check(admin *kgo.Client, v *view[K, V]) error {
	ctx, cancel := context.WithTimeout(t.life, checkTimeout)
	defer cancel()
	name := t.topic.Name()
	found, err := client.Look(ctx, admin, name)
	if err != nil {
		return err
	}
	if found[name].Replaces(v.topic) {
		v.giveUp(errors.New("the topic was deleted and created again"))
		return nil
	}
	if found[name].Partitions > v.topic.Partitions {
		v.topic.Partitions = found[name].Partitions
		v.client.ForceMetadataRefresh()
	}
	starts, startErr := kadm.NewClient(admin).ListStartOffsets(ctx, name)
	ends, endErr := kadm.NewClient(admin).ListCommittedOffsets(ctx, name)
	if err := cmp.Or(startErr, starts.Error(), endErr, ends.Error()); err != nil {
		return client.TopicError(name, err)
	}

	t.mu.Lock()
	defer t.mu.Unlock()
	if t.view == v && time.Since(v.caughtUp) > longestGap {
		v.giveUp(errors.New("it was behind or out of touch for too long"))
	}
	if v.reached(v.goal) {
		v.caughtUp = v.goalAt
	}
	newGoal := v.goal == nil || t.view == v && v.reached(v.goal)
	if newGoal {
		v.goal, v.goalAt = map[int32]int64{}, time.Now()
	}
	for partition, end := range ends[name] {
		v.ends[partition] = end.Offset
		if start := starts[name][partition].Offset; start == end.Offset { // no fetch tells of a log with no record
			v.next[partition] = max(v.next[partition], start)
		}
		if newGoal {
			v.goal[partition] = end.Offset
		}
	}
	v.contact = time.Now()
	t.announceMove()
	return nil
}

// announceMove runs with the lock held.
func (t *Table[K, V]) announceMove() {
	close(t.moved)
	t.moved = make(chan struct{})
}

// replace makes v the table's view, and tells the watchers how it differs from the last.
func (t *Table[K, V]) replace(v *view[K, V]) {
	v.applying.Lock()
	defer v.applying.Unlock()
	t.mu.Lock()
	old := t.view
	t.view, v.caughtUp = v, time.Now()
	t.announceMove()
	t.mu.Unlock()
	if old == nil {
		return
	}
	var changes []Change[K, V]
	for key := range old.values {
		if _, ok := v.values[key]; !ok {
			changes = append(changes, Change[K, V]{Key: key, Deleted: true})
		}
	}
	for key, value := range v.values {
		if before, ok := old.values[key]; !ok || !reflect.DeepEqual(before, value) {
			changes = append(changes, Change[K, V]{Key: key, Value: value})
		}
	}
	t.tell(changes)
}

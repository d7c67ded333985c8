package inspect

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/keyweir/keyweir/internal/client"
)

// shownGroups bounds the groups that one check names.
const shownGroups = 10

// object adds a reason not to run the replay, unless its flag was given.
func (r *Replay) object(overridden bool, format string, args ...any) {
	if !overridden {
		r.Refusals = append(r.Refusals, fmt.Sprintf(format, args...))
	}
}

// checkTargets looks for harm to the destinations and their readers. What cannot
// be found out counts as harm.
func (r *Replay) checkTargets(ctx context.Context) error {
	if len(r.Targets) == 0 {
		return nil
	}
	groups, groupsErr := r.conn.allGroups(ctx)
	if groupsErr != nil {
		r.object(r.query.AllowOtherGroups, "the groups that read the destination are not all known, and some may handle the records again: "+
			"%v: use a login that may describe the cluster and its groups, or pass --allow-other-groups", groupsErr)
	}
	for _, t := range r.Targets {
		r.checkCompaction(ctx, t)
		readers := slices.DeleteFunc(slices.Clone(groups), func(g *groupState) bool { return !g.reads(t.Topic) })
		r.checkOtherGroups(t, readers)
		r.checkAddressees(t, readers)
	}
	return ctx.Err()
}

func (r *Replay) checkCompaction(ctx context.Context, t *Target) {
	const harm = "a replayed record would replace its key's newer value for good"
	settings, err := client.Settings(ctx, r.conn.client, kmsg.ConfigResourceTypeTopic, t.Topic)
	policy, known := settings["cleanup.policy"]
	if err == nil && !known {
		err = errors.New("the broker gave no cleanup.policy")
	}
	if err != nil {
		r.object(r.query.AllowCompacted, "topic %q may be compacted, and then %s: reading its settings: %v: "+
			"use a login with DescribeConfigs on the topic, or pass --allow-compacted", t.Topic, harm, err)
	} else if strings.Contains(policy.Value, "compact") {
		r.object(r.query.AllowCompacted, "topic %q is compacted, and with compaction %s: "+
			"name another topic with --to, or pass --allow-compacted", t.Topic, harm)
	}
}

// checkOtherGroups finds the readers that would handle another group's records.
func (r *Replay) checkOtherGroups(t *Target, readers []*groupState) {
	if n := t.addressees[""]; n > 0 {
		r.object(r.query.AllowOtherGroups, "%d of the letters for topic %q name no group, so every group would handle them: "+
			"name the one that failed with --for-group, or pass --allow-other-groups", n, t.Topic)
	}
	partitions := t.partitionsWritten()
	for _, g := range readers {
		isOnlyAddressee := len(t.For) == 1 && t.For[0] == g.name
		why := g.whyNotPassOver(t.Topic, partitions)
		if len(t.For) == 0 || isOnlyAddressee || why == "" {
			continue
		}
		if t.AlsoHandledBy = append(t.AlsoHandledBy, g.name); len(t.AlsoHandledBy) <= shownGroups {
			r.object(r.query.AllowOtherGroups, "group %q reads topic %q and would handle other groups' records again, after their keys' "+
				"newer ones, since %s: name another topic with --to, or pass --allow-other-groups", g.name, t.Topic, why)
		}
	}
}

// checkAddressees finds records that only the wrong groups would read, as after
// a group was renamed. They would be marked as sent, and nobody would handle them.
func (r *Replay) checkAddressees(t *Target, readers []*groupState) {
	names := map[string]bool{}
	for _, g := range readers {
		names[g.name] = true
	}
	t.Absent = slices.DeleteFunc(slices.Clone(t.For), func(group string) bool { return names[group] })
	// A reader that cannot pass over the records does handle them.
	if len(readers) == len(t.AlsoHandledBy) {
		return
	}
	shown := slices.Sorted(maps.Keys(names))[:min(len(names), shownGroups)]
	for _, group := range t.Absent[:min(len(t.Absent), shownGroups)] {
		r.object(r.query.AllowAbsentGroup, "the records are for group %.255q, which does not read topic %q, and keyweir groups among %.255q "+
			"would pass over them: name the group that should handle them with --for-group, or pass --allow-absent-group", group, t.Topic, shown)
	}
}

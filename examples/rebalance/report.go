package main

import (
	"time"

	"github.com/keyweir/keyweir/examples/internal/demo"
	"github.com/keyweir/keyweir/examples/internal/draw"
	"github.com/keyweir/keyweir/examples/internal/measure"
)

const columns = 62

func (d deploy) introduce(env *demo.Env) {
	env.Printf("A rolling restart of %d members on %d partitions: %c joins, A leaves, and so on.\n", d.members, partitions, 'A'+d.members)
	env.Printf("One call in a hundred takes %s, and a handover waits for running calls.\n\n", draw.Time(d.slow))
	env.Printf("  A  member A owns the partition and starts calls\n")
	env.Printf("  -  it has an owner, who starts none\n")
	env.Printf("  .  it has no owner\n\n")
	env.Printf("A pause is %s or more in which a partition starts no call.\n", draw.Time(leastPause))
	env.Printf("Heartbeats are %s apart; for KIP-848, a real broker has its own setting.\n", draw.Time(heartbeat))
}

func (t *timeline) draw(env *demo.Env, title string, counts measure.Counts) {
	t.mu.Lock()
	defer t.mu.Unlock()
	env.Printf("\n%-*s %9s\n", columns+5, title+", over "+draw.Time(t.to.Sub(t.from)), "paused")
	var total, longest time.Duration
	revoked := 0
	for p := range partitions {
		sum, most := t.pauses(p)
		total, longest = total+sum, max(longest, most)
		for _, m := range t.owners[p] {
			if m.member == 0 && t.covers(m) {
				revoked++
			}
		}
		env.Printf("  %d  %s %7.1f s\n", p, t.row(p), sum.Seconds())
	}
	env.Printf("  %d times a partition was revoked; %s paused in all, at most %s at once\n", revoked, draw.Time(total), draw.Time(longest))
	env.Printf("  %d records: %v\n", counts.Sent, counts)
}

func (t *timeline) row(partition int) string {
	step := t.to.Sub(t.from)/columns + 1
	row := make([]rune, columns)
	for i := range row {
		row[i] = '-'
		if t.owner(partition, t.from.Add(step*time.Duration(i)+step/2)) == 0 {
			row[i] = '.'
		}
	}
	for _, call := range t.calls[partition] {
		if t.covers(call) {
			row[call.at.Sub(t.from)/step] = call.member
		}
	}
	return string(row)
}

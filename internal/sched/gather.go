package sched

import "time"

// Keys that one repair has mended find that out one by one, as their retries fall
// due. If each had its backlog read at once, the log would be read again for every
// few of them. So the first that succeeds waits until the partition's other failed
// keys have had their next try, and one pass serves them all. It waits a second at
// most for each farBehind offsets of its backlog, which is what the wait can save.

// longestGathering covers the default longest wait of a retry, with its variation.
const longestGathering = 40 * time.Second

type gathering struct {
	until  time.Duration // 0 if there is no gathering
	chains []*chain
}

// gather follows the success of a record that had failed.
func (p *Partition) gather(c *chain, offset int64) {
	g, now := &p.sweep.gathering, p.route.s.clock()
	if g.until == 0 {
		worth := min(time.Duration((p.cursor()-offset)/farBehind)*time.Second, longestGathering)
		if worth <= 0 || p.parked == 0 || p.delayed <= 1 || p.lastRetry <= now {
			return
		}
		g.until = min(now+worth, p.lastRetry+slowCall)
	}
	if c.parked && c.sweep == notWanted && p.cursor()-c.logFrom >= farBehind {
		c.sweep, g.chains = gathered, append(g.chains, c)
	}
	if p.delayed <= 1 { // c is the last
		g.until = min(g.until, now)
		signal(p.route.s.sweepWanted)
	}
}

func (p *Partition) stillGathering() bool {
	return p.sweep.gathering.until != 0 && !p.gatheringIsOver()
}

func (p *Partition) gatheringIsOver() bool {
	until := p.sweep.gathering.until
	return until != 0 && p.route.s.clock() >= until
}

// endGathering gives the gathered keys to the pass that is starting.
func (p *Partition) endGathering() {
	w := &p.sweep
	for _, c := range w.gathering.chains {
		if c.sweep == gathered {
			c.sweep = wanted
			w.ahead.push(c.logFrom, c)
		}
	}
	w.gathering = gathering{}
}

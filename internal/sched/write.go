package sched

import "time"

// write is an output that is being written.
type write struct {
	record    *Record
	started   time.Duration
	cancelled bool
}

// queueWrite has the output of the chain's first record written. A drain waits
// for that as it does for a call.
func (p *Partition) queueWrite(c *chain) {
	s := p.route.s
	c.state = writing
	p.busy++
	s.toWrite = append(s.toWrite, c)
	s.startWrites()
}

func (s *Scheduler) startWrites() {
	for len(s.toWrite) > 0 && len(s.writing) < s.cfg.Writes {
		c := s.toWrite.pop()
		r := c.head
		s.writing[c] = write{record: r, started: s.now}
		s.pool.Go(func() { s.finishWrite(c, r.output.Write(c.part.ctx, r)) })
	}
}

func (s *Scheduler) finishWrite(c *chain, result Result) {
	s.mu.Lock()
	defer s.mu.Unlock()
	p, w := c.part, s.writing[c]
	delete(s.writing, c)
	switch {
	case p.closed:
		p.oldCallEnded(c)
	case w.cancelled:
		c.state = held
	case result.Action == Done:
		w.record.done = true
		p.place(c)
	default:
		w.record.Tries = result.Tries
		p.delay(c, result, s.clock())
	}
	p.callEnded()
	s.startWrites()
	s.wake()
}

// cancelWrites returns how many of the partition's outputs it has given up.
func (p *Partition) cancelWrites() (cancelled int) {
	s := p.route.s
	for _, c := range s.toWrite {
		if c.part == p {
			cancelled++
			c.state = held
			p.callEnded()
		}
	}
	s.toWrite.forget(p)
	for c, w := range s.writing {
		if c.part == p && !w.cancelled {
			cancelled++
			w.cancelled = true
			s.writing[c] = w
		}
	}
	return cancelled
}

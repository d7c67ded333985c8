package sched

import (
	"time"

	"github.com/keyweir/keyweir/internal/checkpoint"
)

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
	p.route.unwritten += c.head.output.Size()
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
	p.route.unwritten -= w.record.output.Size()
	switch {
	case p.closed:
		p.oldCallEnded(c)
	case w.cancelled:
		c.state = held
	case result.Action == Done:
		w.record.done = true
		p.setOutput(w.record, result.Output)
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
			p.route.unwritten -= c.head.output.Size()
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

// SetOutputRoom sets the bytes of unstored outputs from which a route starts no
// calls. It is a quarter of the budget at first, and at most.
func (s *Scheduler) SetOutputRoom(bytes int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.outputRoom = min(bytes, s.cfg.Budget/4)
	s.wake()
}

// setOutput replaces a record's output, which may be nil, and charges for it.
func (p *Partition) setOutput(r *Record, output Output) {
	if r.output != nil {
		p.charge(-r.output.Size())
	}
	if r.output = output; output != nil {
		p.charge(output.Size())
	}
}

// keepOutput moves a finished record's output to the partition. That happens in
// the same instant as the record becomes done, so no checkpoint has one without the other.
func (p *Partition) keepOutput(r *Record) {
	p.route.unwritten += r.output.Size()
	p.kept, r.output = append(p.kept, r.output), nil
	if s := p.route.s; p.route.unwritten > s.outputRoom/2 {
		signal(s.outputsMany)
	}
}

// ManyOutputs signals that a route's kept outputs fill half of their room. If the
// source stores them now, calls can fill the other half meanwhile.
func (s *Scheduler) ManyOutputs() <-chan struct{} { return s.outputsMany }

// ProgressAndOutputs returns what Progress does, and the kept outputs of all the
// records that it says are done.
func (p *Partition) ProgressAndOutputs() (*checkpoint.Checkpoint, []Output) { return p.progress() }

// DropOutputs lets go of the first n kept outputs, which the source has stored.
func (p *Partition) DropOutputs(n int) {
	p.route.s.mu.Lock()
	defer p.route.s.mu.Unlock()
	p.dropOutputs(min(n, len(p.kept)))
	p.updatePause()
	p.route.s.wake()
}

func (p *Partition) dropOutputs(n int) {
	var bytes int64
	for _, output := range p.kept[:n] {
		bytes += output.Size()
	}
	p.kept = append(make([]Output, 0, len(p.kept)), p.kept[n:]...) // as many are likely to follow
	p.route.unwritten -= bytes
	p.charge(-bytes)
}

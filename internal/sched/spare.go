package sched

// Records, chains and calls are reused, and each is taken and given back for most
// records. While the garbage collector runs, writing a pointer is several times
// dearer than reading it, so this path writes only the pointers that change.

const maxSpares = 1 << 13

// spares is a stack of unused values.
type spares[T any] struct {
	slots []*T // those from count on are in use, or were let go
	count int
}

func (s *spares[T]) get() *T {
	if s.count == 0 {
		return new(T)
	}
	s.count--
	return s.slots[s.count]
}

// put keeps v, unless that would make more than limit.
func (s *spares[T]) put(v *T, limit int) {
	switch {
	case s.count >= limit:
		return
	case s.count == len(s.slots):
		s.slots = append(s.slots, v)
	default:
		set(&s.slots[s.count], v)
	}
	s.count++
}

// dropSpares follows a partition's end, since stale pointers could pin its records.
func (s *Scheduler) dropSpares() {
	s.records, s.chains, s.calls = spares[Record]{}, spares[chain]{}, spares[Call]{}
}

func set[T comparable](field *T, value T) {
	if *field != value {
		*field = value
	}
}

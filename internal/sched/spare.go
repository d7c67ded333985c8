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

// forget drops the stale slots, which could pin a closed partition's records.
func (s *spares[T]) forget() { clear(s.slots[s.count:]) }

func set[T comparable](field *T, value T) {
	if *field != value {
		*field = value
	}
}

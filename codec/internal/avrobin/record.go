package avrobin

import (
	"fmt"
	"slices"
)

// A move takes one of the writer's fields, or a default, to the reader's record.
type move struct {
	name string
	step step
	to   int // the index of the reader's field, or -1 to leave the value out
}

// fieldError says in which field of a value an error arose.
type fieldError struct {
	path string
	err  error
}

func (e fieldError) Error() string { return fmt.Sprintf("at field %.200q: %v", e.path, e.err) }
func (e fieldError) Unwrap() error { return e.err }

func inField(name string, err error) error {
	if inner, ok := err.(fieldError); ok { //nolint:errorlint // Only the outermost error has the path so far.
		return fieldError{fmt.Sprintf("%.200s.%.200s", name, inner.path), inner.err}
	}
	return fieldError{name, err}
}

func (rs *resolver) record(w, r *node) (step, error) {
	moves, err := rs.moves(w, r)
	if err != nil {
		return nil, err
	}
	inOrder, next := true, 0
	for i, m := range moves {
		rs.changes = rs.changes || m.to != i || len(w.fields) != len(r.fields) || len(moves) != len(w.fields)
		if m.to >= 0 {
			inOrder, next = inOrder && m.to == next, next+1
		}
	}
	fields := func(c *cursor) {
		var spans [][2]int // where each of the reader's fields is, if they must be sorted
		if !inOrder {
			spans = make([][2]int, len(r.fields))
		}
		start := len(c.out)
		for _, m := range moves {
			before := len(c.out)
			m.step(c)
			switch {
			case c.err != nil:
				c.err = inField(m.name, c.err)
				return
			case m.to < 0:
				c.out = c.out[:before]
			case !inOrder:
				spans[m.to] = [2]int{before, len(c.out)}
			}
		}
		if end := len(c.out); !inOrder {
			for _, span := range spans {
				c.out = append(c.out, c.out[span[0]:span[1]]...)
			}
			c.out = slices.Delete(c.out, start, end)
		}
	}
	return func(c *cursor) { c.nested(fields) }, nil
}

// moves lists the writer's fields in their order, and then the defaults.
func (rs *resolver) moves(w, r *node) (moves []move, _ error) {
	byName := map[string]int{}
	for i, f := range r.fields {
		for _, alias := range f.aliases {
			byName[alias] = i
		}
	}
	for i, f := range r.fields {
		byName[f.name] = i
	}
	filled := make([]bool, len(r.fields))
	for i, f := range w.fields {
		to, wanted := byName[f.name]
		if w == r {
			to = i
		}
		target := f.node
		switch {
		case wanted && filled[to]:
			return nil, fmt.Errorf("two of the writer's fields have the name or an alias of the reader's %.200q", r.fields[to].name)
		case wanted:
			target, filled[to] = r.fields[to].node, true
		case rs.exact:
			return nil, fmt.Errorf("the reader's %v lacks the writer's field %.200q", r, f.name)
		default:
			to = -1
		}
		value, err := rs.resolve(f.node, target)
		if err != nil {
			return nil, inField(f.name, err)
		}
		moves = append(moves, move{f.name, value, to})
	}
	for i, f := range r.fields {
		if filled[i] {
			continue
		}
		value, ok := f.appendDefault(nil, 0)
		if !ok || rs.exact {
			return nil, fmt.Errorf("the writer's %v lacks field %.200q, which the reader needs", w, f.name)
		}
		moves = append(moves, move{f.name, func(c *cursor) { c.out = append(c.out, value...) }, i})
	}
	return moves, nil
}

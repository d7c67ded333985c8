package avrobin

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"
)

// A resolver makes the step that rewrites a writer's bytes as the reader's, by
// Avro's rules. Like Java, and unlike the library's own Resolve, it fails only the
// values that use a symbol, a branch or an item that the reader cannot take.
type resolver struct {
	exact       bool // refuse whatever could make two values one
	changes     bool // some step does more than copy
	checksNulls bool // some step refuses a null
	pairs       map[[2]*node]*resolved
}

type resolved struct {
	step step
	err  error
}

// resolve returns an error if no value of w can be read as r. The step then fails.
func (rs *resolver) resolve(w, r *node) (step, error) {
	pair, ok := rs.pairs[[2]*node{w, r}]
	if ok && pair.step == nil { // a type that holds itself
		return func(c *cursor) { pair.step(c) }, nil
	}
	if !ok {
		pair = &resolved{}
		rs.pairs[[2]*node{w, r}] = pair
		if pair.step, pair.err = rs.build(w, r); pair.err != nil {
			rs.changes = true
			pair.step = func(c *cursor) { c.fail(pair.err) }
		}
	}
	return pair.step, pair.err
}

func (rs *resolver) build(w, r *node) (step, error) {
	switch {
	case w.kind == "union":
		return rs.fromUnion(w, r), nil
	case r.kind == "union":
		rs.changes = true
		return rs.toUnion(w, r)
	case rs.rank(w, r) == noMatch:
		return nil, mismatch(w, r)
	}
	switch w.kind {
	case "record":
		return rs.record(w, r)
	case "enum":
		return rs.enum(w, r), nil
	case "array", "map":
		item, _ := rs.resolve(w.items, r.items) // If it fails, an empty one can still be read.
		if value := item; w.kind == "map" {
			item = func(c *cursor) { copySized(c); value(c) }
		}
		return func(c *cursor) { c.blocks(item) }, nil
	}
	return rs.scalar(w, r)
}

func mismatch(w, r *node) error {
	return fmt.Errorf("the writer's %v cannot be read as the reader's %v", w, r)
}

// How well a reader's type suits a writer's.
const (
	noMatch = iota
	byPromotion
	byShortName
	byFullName
)

var promotions = map[string][]string{
	"int": {"long", "float", "double"}, "long": {"float", "double"}, "float": {"double"}, "string": {"bytes"}, "bytes": {"string"},
}

func (rs *resolver) rank(w, r *node) int {
	rounds := r.kind == "float" || r.kind == "double" && w.kind == "long"
	switch {
	case slices.Contains(promotions[w.kind], r.kind) && (!rs.exact || !rounds):
		return byPromotion
	case w.kind != r.kind || w.size != r.size:
		return noMatch
	case w.name == r.name || slices.Contains(r.aliases, w.name):
		return byFullName
	case shortName(w.name) == shortName(r.name) || slices.Contains(r.aliases, shortName(w.name)):
		return byShortName
	}
	return noMatch
}

// branch returns the index of the branch of r that suits w best, or -1.
func (rs *resolver) branch(w, r *node) int {
	best, bestRank := -1, noMatch
	for i, branch := range r.branches {
		if branch == w {
			return i
		}
		if rank := rs.rank(w, branch); rank > bestRank {
			best, bestRank = i, rank
		}
	}
	return best
}

func (rs *resolver) fromUnion(w, r *node) step {
	steps := make([]step, len(w.branches))
	for i, branch := range w.branches {
		var err error
		if r.kind == "union" {
			steps[i], err = rs.toUnion(branch, r)
		} else {
			steps[i], err = rs.resolve(branch, r)
		}
		if err != nil {
			steps[i] = func(c *cursor) { c.fail(err) }
		}
		rs.changes = rs.changes || rs.branch(branch, r) != i
	}
	rs.changes = rs.changes || len(w.branches) != len(r.branches)
	return func(c *cursor) {
		if i, ok := c.index(len(steps)); ok {
			steps[i](c)
		}
	}
}

func (rs *resolver) toUnion(w, r *node) (step, error) {
	i := rs.branch(w, r)
	if i < 0 {
		return nil, mismatch(w, r)
	}
	if w.kind == "null" && r.noNull != nil {
		rs.checksNulls = true
		return nil, r.noNull
	}
	value, err := rs.resolve(w, r.branches[i])
	return func(c *cursor) {
		c.out = binary.AppendVarint(c.out, int64(i))
		value(c)
	}, err
}

func (rs *resolver) enum(w, r *node) step {
	rs.changes = rs.changes || !slices.Equal(w.symbols, r.symbols)
	known := make(map[string]int, len(r.symbols))
	for i, symbol := range r.symbols {
		known[symbol] = i
	}
	return func(c *cursor) {
		i, ok := c.index(len(w.symbols))
		if !ok {
			return
		}
		if i, ok = known[w.symbols[i]]; !ok {
			i = r.fallback
		}
		if !ok && (rs.exact || r.fallback < 0) {
			c.fail(fmt.Errorf("the reader's %v lacks the value's symbol", r))
		}
		c.out = binary.AppendVarint(c.out, int64(i))
	}
}

func (rs *resolver) scalar(w, r *node) (step, error) {
	from, to := timeUnits[w.logical], timeUnits[r.logical]
	switch {
	case w.logical != "" && r.logical != "" && from.measures != to.measures, w.kind == "string" && r.logical == "decimal":
		return nil, mismatch(w, r)
	case w.logical != "" && r.logical != "" && from != to:
		rs.changes = true
		return convertTime(from, to, rs.exact), nil
	case w.logical == "decimal" && r.logical == "decimal" && w.scale != r.scale:
		rs.changes = true
		return rescale(w, r)
	case w.kind != r.kind && (r.kind == "float" || r.kind == "double"):
		rs.changes = true
		return toFloat(w.kind, r.kind), nil
	case w.kind == "int" || w.kind == "long":
		return copyLong, nil
	case w.kind == "string" || w.kind == "bytes":
		return copySized, nil
	}
	return copyBytes(map[string]int{"null": 0, "boolean": 1, "float": 4, "double": 8, "fixed": w.size}[w.kind]), nil
}

func toFloat(from, to string) step {
	if from != "float" {
		return func(c *cursor) { c.out = appendFloat(c.out, to, float64(c.long())) }
	}
	return func(c *cursor) {
		if data := c.take(4); c.err == nil {
			c.out = appendFloat(c.out, to, float64(math.Float32frombits(binary.LittleEndian.Uint32(data))))
		}
	}
}

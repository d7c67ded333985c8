package avrobin

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"
)

// A fieldChecker remembers the pairs that it has checked, as types may hold themselves.
type fieldChecker map[typePair]bool

type typePair struct {
	t reflect.Type
	n *node
}

func (seen fieldChecker) check(t reflect.Type, n *node) error {
	if seen[typePair{t, n}] {
		return nil
	}
	seen[typePair{t, n}] = true
	switch kind := t.Kind(); {
	case kind == reflect.Pointer:
		return seen.check(t.Elem(), n)
	case n.items != nil && (kind == reflect.Slice || kind == reflect.Array || kind == reflect.Map):
		if zeroIsAValue(t.Elem()) {
			n.items.noNull = fmt.Errorf("an item is null, which %v cannot hold: make the items pointers", t)
		}
		return seen.check(t.Elem(), n.items)
	case n.kind == "record" && kind == reflect.Struct:
		return seen.checkStruct(t, n)
	}
	branches := slices.DeleteFunc(slices.Clone(n.branches), func(b *node) bool { return b.kind == "null" })
	if len(branches) == 1 {
		return seen.check(t, branches[0])
	}
	return nil
}

func (seen fieldChecker) checkStruct(t reflect.Type, n *node) error {
	unmatched := map[string]reflect.StructField{}
	addFields(unmatched, t, map[reflect.Type]bool{})
	unread := map[string]string{}
	for _, f := range n.fields {
		goField, ok := unmatched[f.name]
		if !ok {
			unread[loosely(f.name)] = f.name
			continue
		}
		delete(unmatched, f.name)
		// With omitzero a zero is written as null, so the program means the same by both.
		if zeroIsAValue(goField.Type) && !slices.Contains(strings.Split(goField.Tag.Get("avro"), ",")[1:], "omitzero") {
			f.node.noNull = fmt.Errorf("the value is null, which field %s of %v cannot hold: make it a pointer", goField.Name, t)
		}
		if err := seen.check(goField.Type, f.node); err != nil {
			return err
		}
	}
	for name, goField := range unmatched {
		if meant := cmp.Or(unread[loosely(name)], unread[loosely(goField.Name)]); meant != "" {
			return fmt.Errorf(`field %s of %v would never be read: tag it avro:%q, or avro:"-" to leave it out`, goField.Name, t, meant)
		}
	}
	return nil
}

// addFields adds the fields of t under their Avro names, and those of the structs that it inlines.
func addFields(fields map[string]reflect.StructField, t reflect.Type, inlined map[reflect.Type]bool) {
	inlined[t] = true
	for f := range t.Fields() {
		name, options, _ := strings.Cut(f.Tag.Get("avro"), ",")
		inner := f.Type
		if inner.Kind() == reflect.Pointer {
			inner = inner.Elem()
		}
		inline := f.Anonymous && name == "" || slices.Contains(strings.Split(options, ","), "inline")
		switch {
		case inline && inner.Kind() == reflect.Struct && !inlined[inner]:
			addFields(fields, inner, inlined)
		case name != "-" && f.IsExported():
			fields[cmp.Or(name, f.Name)] = f
		}
	}
}

func loosely(name string) string { return strings.ToLower(strings.ReplaceAll(name, "_", "")) }

// Package fastjson gives the results of encoding/json in less time. It uses go-json
// where tests show that the two agree, and encoding/json for the rest and for every error.
package fastjson

import (
	"encoding/json"
	"reflect"
	"regexp"
	"sync"
	"time"

	"github.com/google/uuid"
)

// fastUses says what go-json may do with a type.
type fastUses struct{ read, write bool }

var usesByType sync.Map // reflect.Type to fastUses

func fastUsesOf(t reflect.Type) fastUses {
	if known, ok := usesByType.Load(t); ok {
		return known.(fastUses)
	}
	parts := map[reflect.Type]bool{}
	plain := hasOnlyPlainParts(t, parts)
	uses := fastUses{read: plain, write: plain}
	for part := range parts {
		if part.Kind() == reflect.Interface { // It can hold a value of any type.
			uses.write = false
		}
	}
	usesByType.Store(t, uses)
	return uses
}

// hasOnlyPlainParts reports whether t is built only of parts that go-json treats exactly
// as encoding/json does. Before you allow another part, add it to the types of the tests.
func hasOnlyPlainParts(t reflect.Type, seen map[reflect.Type]bool) bool {
	switch {
	case seen[t], t == reflect.TypeFor[time.Time](), t == reflect.TypeFor[uuid.UUID](), t == reflect.TypeFor[json.RawMessage]():
		return true
	case t == reflect.TypeFor[json.Number]():
		return false // go-json takes it for any other string.
	case hasJSONMethod(t):
		// go-json would call it on input that is not valid, or with bytes that it later reuses, and a failure would call it twice.
		return false
	}
	seen[t] = true
	switch t.Kind() {
	case reflect.Bool, reflect.String, reflect.Float64, // but not Float32, which go-json rounds twice
		reflect.Int, reflect.Int8, reflect.Int16, reflect.Int32, reflect.Int64,
		reflect.Uint, reflect.Uint8, reflect.Uint16, reflect.Uint32, reflect.Uint64:
		return true
	case reflect.Interface:
		return t.NumMethod() == 0
	case reflect.Pointer:
		return t.Name() == "" && hasOnlyPlainParts(t.Elem(), seen)
	case reflect.Slice, reflect.Array:
		return hasOnlyPlainParts(t.Elem(), seen)
	case reflect.Map:
		return t.Key().Kind() == reflect.String && hasOnlyPlainParts(t.Key(), seen) && hasOnlyPlainParts(t.Elem(), seen)
	case reflect.Struct:
		for f := range t.Fields() {
			switch tag := f.Tag.Get("json"); {
			case tag == "-" || (!f.IsExported() && !f.Anonymous): // not in the JSON
			case !f.IsExported() && f.Type.Kind() == reflect.Pointer, !plainTag.MatchString(tag), !hasOnlyPlainParts(f.Type, seen):
				return false
			}
		}
		return true
	default:
		return false
	}
}

// hasJSONMethod goes by names, because go-json also calls methods with signatures of its own.
// Each name is a constant, or the linker would have to keep every method of the program.
func hasJSONMethod(t reflect.Type) bool {
	p, found := reflect.PointerTo(t), func(_ reflect.Method, ok bool) bool { return ok }
	return found(p.MethodByName("UnmarshalJSON")) || found(p.MethodByName("MarshalJSON")) ||
		found(p.MethodByName("UnmarshalJSONFrom")) || found(p.MethodByName("MarshalJSONTo")) ||
		found(p.MethodByName("UnmarshalText")) || found(p.MethodByName("MarshalText")) ||
		found(p.MethodByName("AppendText")) || found(p.MethodByName("IsZero"))
}

// plainTag matches a field's tag if its name needs no quoting and its options only leave the field out.
var plainTag = regexp.MustCompile(`^[\pL\d_$@.-]*(,omitempty|,omitzero)*$`)

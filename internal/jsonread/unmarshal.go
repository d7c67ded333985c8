package jsonread

import (
	"encoding/json"
	"reflect"
	"regexp"
	"sync"
	"time"

	gojson "github.com/goccy/go-json"
	"github.com/goccy/go-json/jsontext"
	gojsonv2 "github.com/goccy/go-json/v2"
	"github.com/google/uuid"
)

// unmarshal does what [json.Unmarshal] does to a pointer to a zero value, and usually
// several times as fast. Every error comes from encoding/json.
func unmarshal(data []byte, target any) error {
	if readFast(data, target) {
		return nil
	}
	return json.Unmarshal(data, target)
}

// readFast decodes data with go-json, or leaves target at zero and returns false. It
// declines every type and input for which go-json is known to differ from encoding/json.
func readFast(data []byte, target any) bool {
	if !isPlain(reflect.TypeOf(target)) {
		return false
	}
	if gojsonv2.Unmarshal(data, target, fastOptions) != nil {
		reflect.ValueOf(target).Elem().SetZero()
		return false
	}
	return true
}

var fastOptions = gojsonv2.JoinOptions(
	gojson.DefaultOptionsV1(),
	jsontext.AllowDuplicateNames(false),           // go-json merges a repeated member's values in a way of its own.
	gojson.ReportErrorsWithLegacySemantics(false), // Its errors are not used, and true would cost a second pass.
	// go-json's own parser takes times that package time refuses.
	gojsonv2.WithUnmarshalers(gojsonv2.UnmarshalFunc(func(data []byte, t *time.Time) error { return t.UnmarshalJSON(data) })),
)

var plainCache sync.Map // reflect.Type to bool

// isPlain reports whether t is built only of parts that go-json reads exactly as
// encoding/json does. Before you allow another part, add it to the types of the tests.
func isPlain(t reflect.Type) bool {
	plain, known := plainCache.Load(t)
	if !known {
		plain = hasOnlyPlainParts(t, map[reflect.Type]bool{})
		plainCache.Store(t, plain)
	}
	return plain == true
}

func hasOnlyPlainParts(t reflect.Type, seen map[reflect.Type]bool) bool {
	switch {
	case seen[t], t == reflect.TypeFor[time.Time](), t == reflect.TypeFor[uuid.UUID](), t == reflect.TypeFor[json.RawMessage]():
		return true
	case t == reflect.TypeFor[json.Number]():
		return false // go-json takes it for any other string.
	case hasDecodingMethod(t):
		// go-json would call it before it has found the whole input valid, and with bytes that it later reuses.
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
			case tag == "-" || (!f.IsExported() && !f.Anonymous): // never read
			case !f.IsExported() && f.Type.Kind() == reflect.Pointer, !plainTag.MatchString(tag), !hasOnlyPlainParts(f.Type, seen):
				return false
			}
		}
		return true
	default:
		return false
	}
}

// hasDecodingMethod goes by names, because go-json also calls methods with signatures of its own.
func hasDecodingMethod(t reflect.Type) bool {
	_, fromJSON := reflect.PointerTo(t).MethodByName("UnmarshalJSON")
	_, fromDecoder := reflect.PointerTo(t).MethodByName("UnmarshalJSONFrom")
	_, fromText := reflect.PointerTo(t).MethodByName("UnmarshalText")
	return fromJSON || fromDecoder || fromText
}

// plainTag matches a field's tag if its name needs no quoting and decoding ignores its options.
var plainTag = regexp.MustCompile(`^[\pL\d_$@.-]*(,omitempty|,omitzero)*$`)

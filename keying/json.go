package keying

import (
	"bytes"
	"cmp"
	"encoding"
	"encoding/json"
	"encoding/json/jsontext"
	jsonv2 "encoding/json/v2"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"unicode/utf8"

	"github.com/keyweir/keyweir/internal/jsonread"
)

// JSON returns an entity whose key is its ID as compact JSON, for IDs with
// several parts. Struct fields appear in the order of their declaration, so
// adding, renaming or moving one changes every key. Map keys are sorted, and
// <, > and & are not escaped.
//
// An ID is empty when its JSON holds no number, no boolean and no text: null,
// "", {} and {"tenant":"","order":""} are empty, and {"shard":0} is not. Text
// that is not UTF-8 is refused, because JSON would give different IDs one key.
//
// Decode also reads a key in Kafka Connect's envelope, {"schema":…,"payload":…},
// as Debezium writes it. Spaces, a byte-order mark, and the order and letter case
// of a struct's fields do not matter. It refuses a key that the ID would not hold
// exactly: one with a missing, unknown or repeated field, a null in place of a
// value, or a number that does not fit.
func JSON[K any](name string) Entity[K] {
	return Entity[K]{
		name:   name,
		encode: func(id K) ([]byte, error) { return encodeJSON(id) },
		decode: jsonread.Key[K],
		flaw:   cmp.Or(jsonread.CheckType(reflect.TypeFor[K]()), checkStable(reflect.TypeFor[K](), map[reflect.Type]bool{})),
	}
}

var errNotUTF8 = errors.New("it holds text that is not UTF-8")

func encodeJSON(id any) ([]byte, error) {
	key, err := jsonread.Marshal(id)
	if err != nil {
		return nil, err
	}
	if bytes.ContainsRune(key, utf8.RuneError) { // encoding/json writes it in place of invalid bytes too
		if _, err := jsonv2.Marshal(id, json.DefaultOptionsV1(), jsontext.AllowInvalidUTF8(false)); err != nil {
			return nil, errNotUTF8
		}
	}
	empty := true
	for i := 0; i < len(key); i++ {
		switch key[i] {
		case '{', '}', '[', ']', ',', ':':
		case 'n':
			i += len("null") - 1
		case '"':
			start := i
			for i++; key[i] != '"'; i++ {
				if key[i] != '\\' {
					continue
				}
				// Other encoders, which a MarshalJSON method may use, write this escape in place of invalid bytes.
				if i++; bytes.HasPrefix(key[i:], []byte("ufffd")) {
					return nil, errNotUTF8
				}
			}
			isName := i+1 < len(key) && key[i+1] == ':'
			empty = empty && (isName || i == start+1)
		default:
			empty = false
		}
	}
	if empty {
		return nil, ErrEmptyID
	}
	return key, nil
}

// changedTag matches a name with a character that encoding/json once refused, or an option that it once ignored.
var changedTag = regexp.MustCompile(`^[^,]*[^,\pL\p{Nd}!#$%&()*+\-./:;<=>?@\[\]^_{|}~ ]|,embed(,|$)`)

// checkStable refuses a type whose JSON changed in Go 1.27, which would give its IDs new keys.
func checkStable(t reflect.Type, seen map[reflect.Type]bool) error {
	const remedy = "Go versions write it differently, which would change keys: give the ID's type a MarshalJSON method"
	switch p := reflect.PointerTo(t); {
	case seen[t] || p.Implements(reflect.TypeFor[json.Marshaler]()) || p.Implements(reflect.TypeFor[encoding.TextMarshaler]()):
		return nil
	case p.Implements(reflect.TypeFor[encoding.TextAppender]()):
		return fmt.Errorf("%v has AppendText and no MarshalText, and %s", t, remedy)
	}
	seen[t] = true
	switch t.Kind() {
	case reflect.Map:
		return cmp.Or(checkStable(t.Key(), seen), checkStable(t.Elem(), seen))
	case reflect.Pointer, reflect.Slice, reflect.Array:
		return checkStable(t.Elem(), seen)
	case reflect.Struct:
		for f := range t.Fields() {
			tag := f.Tag.Get("json")
			if tag == "-" || !f.IsExported() && !f.Anonymous {
				continue
			}
			if changedTag.MatchString(tag) {
				return fmt.Errorf("%v.%s has the tag %q, and %s", t, f.Name, tag, remedy)
			}
			if err := checkStable(f.Type, seen); err != nil {
				return err
			}
		}
	default:
	}
	return nil
}

package jsonread

import (
	"cmp"
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"sync"
)

// CheckType reports a part of t that encoding/json writes but can never read.
func CheckType(t reflect.Type) error {
	return checkType(t, t.String(), map[reflect.Type]bool{})
}

func checkType(t reflect.Type, path string, seen map[reflect.Type]bool) error {
	if seen[t] || decodesItself(t) {
		return nil
	}
	seen[t] = true
	switch t.Kind() {
	case reflect.Interface:
		if t.NumMethod() > 0 {
			return fmt.Errorf(`JSON cannot be read into %s, which has the interface type %v: use a concrete type, `+
				`give the type that holds it an UnmarshalJSON method, or tag the field json:"-"`, path, t)
		}
	case reflect.Map:
		return cmp.Or(checkType(t.Key(), "the keys of "+path, seen), checkType(t.Elem(), path+"[]", seen))
	case reflect.Slice, reflect.Array:
		return checkType(t.Elem(), path+"[]", seen)
	case reflect.Pointer:
		return checkType(t.Elem(), path, seen)
	case reflect.Struct:
		fields := fieldsOf(t)
		for _, f := range fields {
			if f.unsettable {
				return fmt.Errorf("JSON cannot be read into %s.%s, which is behind an embedded pointer to an unexported type: "+
					"export the type, or embed it without the pointer", path, f.goName)
			}
			if err := checkType(f.typ, path+"."+f.goName, seen); err != nil {
				return err
			}
		}
	default:
	}
	return nil
}

// CheckExported refuses a struct whose fields are all unexported: every value of it is written as {}.
func CheckExported(t reflect.Type) error {
	t = pointee(t)
	if t.Kind() != reflect.Struct || t.NumField() == 0 || len(fieldsOf(t)) > 0 || decodesItself(t) ||
		implements[json.Marshaler](t) || implements[encoding.TextMarshaler](t) {
		return nil
	}
	return fmt.Errorf("%v has no field that JSON carries: export its fields", t)
}

func decodesItself(t reflect.Type) bool {
	return implements[json.Unmarshaler](t) || implements[encoding.TextUnmarshaler](t)
}

func implements[I any](t reflect.Type) bool {
	return reflect.PointerTo(t).Implements(reflect.TypeFor[I]())
}

func pointee(t reflect.Type) reflect.Type {
	if t.Kind() == reflect.Pointer {
		return t.Elem()
	}
	return t
}

// field is a struct field that encoding/json reads and writes.
type field struct {
	name       string // in JSON, in lower case, since encoding/json ignores case
	goName     string
	typ        reflect.Type
	unsettable bool
}

var fieldCache sync.Map // reflect.Type to []field

// fieldsOf lists a struct's fields with those of the structs that it embeds. Of
// several with one name, the least deep hides the others.
func fieldsOf(t reflect.Type) []field {
	if cached, ok := fieldCache.Load(t); ok {
		fields, _ := cached.([]field)
		return fields
	}
	var fields []field
	taken, entered := map[string]bool{}, map[reflect.Type]bool{t: true}
	for queue := []field{{typ: t}}; len(queue) > 0; queue = queue[1:] {
		for f := range queue[0].typ.Fields() {
			tag := f.Tag.Get("json")
			name, _, _ := strings.Cut(tag, ",")
			inner := pointee(f.Type)
			embedsStruct := f.Anonymous && inner.Kind() == reflect.Struct
			unsettable := queue[0].unsettable || (!f.IsExported() && inner != f.Type)
			switch {
			case tag == "-" || (!f.IsExported() && !embedsStruct):
			case embedsStruct && name == "":
				if !entered[inner] {
					entered[inner] = true
					queue = append(queue, field{typ: inner, unsettable: unsettable})
				}
			case !taken[cmp.Or(name, f.Name)]:
				name = cmp.Or(name, f.Name)
				taken[name] = true
				fields = append(fields, field{strings.ToLower(name), f.Name, f.Type, unsettable})
			}
		}
	}
	fieldCache.Store(t, fields)
	return fields
}

package jsonread

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/keyweir/keyweir/internal/fastjson"
)

// Value decodes a record's value. Unknown and missing fields are allowed, since
// values change shape over time.
func Value[V any](data []byte) (V, error) {
	data = Trim(data)
	payload, ok := Payload(data)
	if !ok {
		return bareValue[V](data)
	}
	t := pointee(reflect.TypeFor[V]())
	if !decodesItself(t) {
		if holdsEnvelope(t, payload) {
			return bareValue[V](data)
		}
		return bareValue[V](payload)
	}
	// Only a trial shows whether an UnmarshalJSON method expects the envelope.
	whole, wholeErr := bareValue[V](data)
	if wholeErr == nil && !foundNothing(whole) {
		return whole, nil
	}
	value, err := bareValue[V](payload)
	if err == nil && foundNothing(value) {
		return whole, wholeErr
	}
	return value, err
}

func bareValue[V any](data []byte) (V, error) {
	var value, none V
	err := fastjson.Unmarshal(data, &value)
	switch {
	case startsWith(data, `"before"`, `"after"`) && missedRow(value, data):
		return none, ShapeError(fmt.Sprintf("the JSON is a Debezium change event, and not a row: read it as debezium.Change[%T]", none))
	case err != nil:
		return none, err
	case string(data) == "null" && ignoredNull(value):
		return none, ShapeError(fmt.Sprintf("the JSON is null, as Debezium can write for a deleted row: read it as *%T, which can be nil", none))
	}
	return value, nil
}

// foundNothing reports whether value is what an object without members decodes to.
func foundNothing[V any](value V) bool {
	var empty V
	return json.Unmarshal([]byte("{}"), &empty) == nil && reflect.DeepEqual(value, empty)
}

// ignoredNull reports whether value, which was decoded from null, shows no trace of that.
func ignoredNull[V any](value V) bool {
	again, err := json.Marshal(&value)
	return err == nil && string(again) != "null" && reflect.ValueOf(&value).Elem().IsZero()
}

// holdsEnvelope reports whether t is a type for Connect's envelope itself, and not for its payload.
func holdsEnvelope(t reflect.Type, payload []byte) bool {
	if t.Kind() != reflect.Struct {
		return t.Kind() == reflect.Map || t.Kind() == reflect.Interface
	}
	fields := fieldsOf(t)
	if !slices.ContainsFunc(fields, func(f field) bool { return f.name != "schema" && f.name != "payload" }) {
		return true
	}
	// A field named payload may also be a column, as in an outbox table.
	hasPayload := slices.ContainsFunc(fields, func(f field) bool { return f.name == "payload" })
	return hasPayload && string(payload) != "null" && !namesIn(gjson.ParseBytes(payload))["payload"]
}

// missedRow reports whether data is a Debezium change event, and value a struct
// for the row inside it, which decoding has left at zero.
func missedRow[V any](value V, data []byte) bool {
	t := pointee(reflect.TypeFor[V]())
	if t.Kind() != reflect.Struct {
		return false
	}
	fields := fieldsOf(t)
	if t.NumField() == 0 || slices.ContainsFunc(fields, func(f field) bool { return f.name == "before" || f.name == "after" }) {
		return false
	}
	if !json.Valid(data) {
		return false
	}
	event := gjson.ParseBytes(data)
	if event.Get("op").Type != gjson.String || !event.Get("source.connector").Exists() {
		return false
	}
	if decodesItself(t) {
		return foundNothing(value)
	}
	outer, before, after := namesIn(event), namesIn(event.Get("before")), namesIn(event.Get("after"))
	findsAny := slices.ContainsFunc(fields, func(f field) bool { return outer[f.name] })
	missesColumn := slices.ContainsFunc(fields, func(f field) bool { return !outer[f.name] && (before[f.name] || after[f.name]) })
	return !findsAny || missesColumn
}

// namesIn returns the names of an object's members, in lower case.
func namesIn(object gjson.Result) map[string]bool {
	names := map[string]bool{}
	for name := range object.ForEach {
		names[strings.ToLower(name.Str)] = true
	}
	return names
}

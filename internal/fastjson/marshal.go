package fastjson

import (
	"encoding/json"
	"reflect"

	gojson "github.com/goccy/go-json"
)

// Marshal returns what [json.Marshal] does. Every error comes from encoding/json.
func Marshal(value any) ([]byte, error) {
	if value != nil && fastUsesOf(reflect.TypeOf(value)).write {
		if data, err := gojson.Marshal(value); err == nil {
			return data, nil
		}
	}
	return json.Marshal(value)
}

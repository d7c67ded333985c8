// Package jsonread reads JSON that other people wrote. encoding/json leaves at
// zero whatever it does not find, so JSON of another shape would pass for a
// value or an ID. This package reads such JSON properly or refuses it.
package jsonread

import (
	"bytes"
	"encoding/json"

	"github.com/tidwall/gjson"
)

// A ShapeError says how some JSON differs from the Go type that should hold it.
// Its text never quotes the JSON, so it is safe to log.
type ShapeError string

func (e ShapeError) Error() string { return string(e) }

// Trim removes a byte-order mark, which .NET can write, and the space around the JSON.
func Trim(data []byte) []byte {
	data = bytes.TrimPrefix(data, []byte("\uFEFF"))
	if len(data) > 0 && data[0] > ' ' && data[len(data)-1] > ' ' {
		return data
	}
	return bytes.Trim(data, " \t\r\n")
}

// Payload returns a copy of what is inside Kafka Connect's envelope,
// {"schema":…,"payload":…}, or false if data is anything else. As for Connect's
// own reader, an envelope has exactly these two members. data must be trimmed.
func Payload(data []byte) ([]byte, bool) {
	if !startsWith(data, `"schema"`, `"payload"`) || !json.Valid(data) {
		return nil, false
	}
	var schema, payload gjson.Result
	members := 0
	for name, value := range gjson.ParseBytes(data).ForEach {
		switch members++; name.Str {
		case "schema":
			schema = value
		case "payload":
			payload = value
		}
	}
	// Connect writes a null schema for data that has none.
	isSchema := schema.Raw == "null" || (schema.IsObject() && schema.Get("type").Type == gjson.String)
	if members != 2 || !isSchema || !payload.Exists() {
		return nil, false
	}
	return []byte(payload.Raw), true
}

// startsWith reports whether data is an object whose first member has one of two
// quoted names. It lets ordinary JSON pass without being scanned a second time.
func startsWith(data []byte, a, b string) bool {
	if len(data) < 2 || data[0] != '{' {
		return false
	}
	if data = data[1:]; data[0] != '"' {
		data = bytes.TrimLeft(data, " \t\r\n")
	}
	return bytes.HasPrefix(data, []byte(a)) || bytes.HasPrefix(data, []byte(b))
}

package fastjson

import (
	"encoding/json"
	"reflect"
	"time"

	gojson "github.com/goccy/go-json"
	"github.com/goccy/go-json/jsontext"
	gojsonv2 "github.com/goccy/go-json/v2"
)

// Unmarshal does what [json.Unmarshal] does to a pointer to a zero value, and usually
// several times as fast. Every error comes from encoding/json.
func Unmarshal(data []byte, target any) error {
	if readFast(data, target) {
		return nil
	}
	return json.Unmarshal(data, target)
}

// readFast decodes data with go-json, or leaves target at zero and returns false. It
// declines every type and input for which go-json is known to differ from encoding/json.
func readFast(data []byte, target any) bool {
	if !fastUsesOf(reflect.TypeOf(target)).read {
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

package jsonread

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/tidwall/gjson"
)

// maxKeyDepth limits the nesting of a key that is not spelled as Go writes it.
const maxKeyDepth = 32

const (
	errNoID       ShapeError = "the JSON is null or {}, which is no ID"
	errNotUnicode ShapeError = "the JSON holds text that is not Unicode"
	errExtra      ShapeError = "the JSON has a field that the ID's type lacks"
	errMissing    ShapeError = "the JSON lacks a field of the ID's type"
	errRepeated   ShapeError = "the JSON has a field twice"
	errNull       ShapeError = "the JSON has null where the ID's type needs a value"
	errLength     ShapeError = "the JSON has an array of another length than the ID's type"
	errRounded    ShapeError = "the JSON has a number that the ID's type would round"
	errDeep       ShapeError = "the JSON is nested more than 32 deep"
)

// Key decodes a record's key, bare or in Connect's envelope. It refuses a key
// unless the ID holds all of it and nothing else, so that no two rows share an ID.
func Key[K any](key []byte) (K, error) {
	key = Trim(key)
	id, err := exactly[K](key)
	if err == nil {
		return id, nil
	}
	payload, ok := Payload(key)
	if !ok {
		return id, err
	}
	if id, err = exactly[K](payload); err == nil || string(payload) == "null" {
		return id, err
	}
	// K may spell out the envelope, and leave out its schema.
	if id, err := exactly[K](slices.Concat([]byte(`{"payload":`), payload, []byte("}"))); err == nil {
		return id, nil
	}
	return id, err
}

// exactly decodes key, writes the ID as JSON again, and checks that both say the same.
func exactly[K any](key []byte) (K, error) {
	var id, none K
	if err := json.Unmarshal(bytes.Clone(key), &id); err != nil { // An UnmarshalJSON method sees these bytes.
		return none, withoutKey(err)
	}
	if string(key) == "null" || (key[0] == '{' && len(Trim(key[1:])) == 1) {
		return none, errNoID
	}
	again, err := Marshal(id)
	switch {
	case err != nil:
		return none, fmt.Errorf("writing the ID to compare it with the key: %w", err)
	case bytes.Equal(key, again):
		return id, nil
	case !utf8.Valid(key) || (bytes.ContainsRune(again, utf8.RuneError) && hasLoneSurrogate(key)):
		return none, errNotUnicode // encoding/json reads all such text as U+FFFD.
	}
	if err := compare(gjson.ParseBytes(key), gjson.ParseBytes(again), 1); err != nil {
		return none, err
	}
	// An empty member that was not written again is either tagged omitempty, or unknown.
	dec := json.NewDecoder(bytes.NewReader(key))
	dec.DisallowUnknownFields()
	if dec.Decode(new(K)) != nil {
		return none, errExtra
	}
	return id, nil
}

// Marshal writes compact JSON in which <, > and & are not escaped. These are the
// bytes of a JSON key, so they must never change.
func Marshal(id any) ([]byte, error) {
	var buf bytes.Buffer
	enc := json.NewEncoder(&buf)
	enc.SetEscapeHTML(false)
	if err := enc.Encode(id); err != nil {
		return nil, err
	}
	return bytes.TrimSuffix(buf.Bytes(), []byte("\n")), nil
}

// withoutKey removes the number that encoding/json's error may quote.
func withoutKey(err error) error {
	if wrongType, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		wrongType.Value, _, _ = strings.Cut(wrongType.Value, " ")
	}
	return err
}

// escapes matches each escape in JSON text. Its group is half of a surrogate pair that stands alone.
var escapes = regexp.MustCompile(`(?i)\\(?:ud[89ab]..\\ud[c-f]|(ud[89a-f])|.)`)

func hasLoneSurrogate(key []byte) bool {
	return slices.ContainsFunc(escapes.FindAllSubmatch(key, -1), func(match [][]byte) bool { return match[1] != nil })
}

// compare checks a part of the key against what the ID made of it. Strings may
// differ: a plain one is read whole, and a type that parses its own text, such as
// time.Time, knows which spellings mean the same.
func compare(key, id gjson.Result, depth int) error {
	switch {
	case depth > maxKeyDepth:
		return errDeep
	case (key.Type == gjson.Null) != (id.Type == gjson.Null):
		return errNull
	case key.Type == gjson.Number && id.Type == gjson.Number && normalNumber(key.Raw) != normalNumber(id.Raw):
		return errRounded
	case key.IsObject() && id.IsObject():
		return compareObjects(key, id, depth)
	case key.IsArray() && id.IsArray():
		keyItems, idItems := key.Array(), id.Array()
		if len(keyItems) != len(idItems) {
			return errLength
		}
		for i := range keyItems {
			if err := compare(keyItems[i], idItems[i], depth+1); err != nil {
				return err
			}
		}
	}
	return nil
}

// compareObjects pairs names as encoding/json does: exactly, or else without regard to case.
func compareObjects(key, id gjson.Result, depth int) error {
	fields, byLowerCase, paired := map[string]gjson.Result{}, map[string]string{}, map[string]bool{}
	for name, value := range id.ForEach {
		fields[name.Str], byLowerCase[strings.ToLower(name.Str)] = value, name.Str
	}
	for member, value := range key.ForEach {
		name := member.Str
		_, found := fields[name]
		if !found {
			name, found = byLowerCase[strings.ToLower(name)]
		}
		switch {
		case !found && isEmpty(value): // The field may be tagged omitempty.
			continue
		case !found:
			return errExtra
		case paired[name]:
			return errRepeated
		}
		paired[name] = true
		if err := compare(value, fields[name], depth+1); err != nil {
			return err
		}
	}
	if len(paired) < len(fields) {
		return errMissing
	}
	return nil
}

func isEmpty(value gjson.Result) bool {
	if value.Type == gjson.Number {
		return normalNumber(value.Raw) == "0"
	}
	return slices.Contains([]string{"null", "false", `""`, "[]", "{}"}, value.Raw)
}

// normalNumber gives every spelling of a JSON number the same text, without rounding it.
func normalNumber(number string) string {
	unsigned, negative := strings.CutPrefix(strings.ToLower(number), "-")
	mantissa, power, _ := strings.Cut(unsigned, "e")
	whole, fraction, _ := strings.Cut(mantissa, ".")
	digits := strings.TrimRight(whole+fraction, "0")
	exponent, _ := strconv.ParseInt(power, 10, 32) // 0 if there is none; the limit, which no float reaches, if it is too large.
	exponent += int64(len(whole) - len(digits))
	if digits = strings.TrimLeft(digits, "0"); digits == "" {
		return "0"
	}
	if negative {
		digits = "-" + digits
	}
	return digits + "e" + strconv.FormatInt(exponent, 10)
}

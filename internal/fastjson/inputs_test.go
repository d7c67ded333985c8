package fastjson

import (
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"
)

// The inputs that Unmarshal is compared on: JSON that mostly suits a type, with hard cases and damage mixed in.

var (
	hardNumbers = strings.Fields(`0 -0 -0.0 1 -1 1.0 1e2 1E+2 1e-2 0e0 127 128 -128 -129 255 256 32767 32768 -32769 65535 65536
		2147483647 2147483648 -2147483648 -2147483649 4294967295 4294967296 9007199254740993 9223372036854775807 9223372036854775808
		-9223372036854775808 -9223372036854775809 18446744073709551615 18446744073709551616 27670116110564327424 99999999999999999999
		340282366920938463463374607431768211457 3.4028235e38 3.4028236e38 1.00000005960464477539062500001 16777217 1e-46 1e39
		1.7976931348623157e308 1.7976931348623159e308 1e309 4.9e-324 2.4e-324 2.2250738585072011e-308 1e-999 0e99999999999999999999
		1e18446744073709551617 00 01 -01 +1 - .5 1. 1.e1 1e 1e+ 0x10 1_0 NaN Infinity`)
	goodText = []string{
		"a", "word ", strings.Repeat("x", 31), strings.Repeat("y", 70), "é", "世", "😀", "\u2028", "\ufffd", "<&>", "\x7f", "'",
		`\"`, `\\`, `\/`, `\b`, `\f`, `\n`, `\r`, `\t`, `\u0000`, `\u0041`, `\u00E9`, `\ud83d\ude00`, `\ud83d`, `\ude00`, `\ud83d\u0041`,
		"\xff", "\xc3", "\xc0\x80", "\xed\xa0\x80", "\xf4\x90\x80\x80", "\xe4\xb8",
	}
	badText     = []string{"\x00", "\n", "\t", "\x1f", `\`, `\x41`, `\'`, `\u12`, `\u12g4`, `\U0041`, `\29\`, `"`}
	hardStrings = []string{
		"", "null", "true", "1", "01", "+1", "-0", "1.5", " 1", "1e2", `\u0031`, "Inf", "0x1p2", `\"a\"`,
		"QQ==", "QQ=", "QQ", "QR==", "QUJD", `QU\nJD`, `QU\r\nJD`, `\u0051UJD`, "-_-_", "+/+/", `+\/+\/`, "QQ==QQ==", "QU JD",
	}
	hardTimes = []string{
		"2024-02-29T12:00:00Z", "2024-02-29T12:00:00.123456789+05:30", "2023-02-29T12:00:00Z", "2024-01-01T1:00:00Z", "2024-01-01",
		"2024-01-01T00:00:00,5Z", "2024-01-01T00:00:00+24:00", `2024-01-01T00:00:00\u005a`,
		"2024-01-01t00:00:00z", "0000-01-01T00:00:00-00:00",
	}
	hardUUIDs = []string{
		"f47ac10b-58cc-4372-a567-0e02b2c3d479", `\u006647ac10b58cc4372a5670e02b2c3d479`, "urn:uuid:F47AC10B-58CC-4372-A567-0E02B2C3D479",
		"f47a",
	}
	damage = append(strings.Fields(`{ } [ ] , : " \ 0 - . e null // {}`), " ", "\x00", "\v", "\f", "\xff", "\ufeff")
)

func randomInput(r *rand.Rand, t reflect.Type) []byte {
	data := []byte(randomJSON(r, t, 4))
	for r.IntN(4) == 0 && len(data) > 0 {
		switch at := r.IntN(len(data)); r.IntN(6) {
		case 0:
			data = data[:at]
		case 1:
			data = slices.Delete(data, at, at+1)
		case 2:
			data[at] ^= 1 << r.IntN(8)
		case 3:
			data = append(data, pick(r, damage)...)
		default:
			data = slices.Insert(data, at, []byte(pick(r, damage))...)
		}
	}
	return data
}

func randomJSON(r *rand.Rand, t reflect.Type, depth int) string {
	switch {
	case depth < 0 || r.IntN(15) == 0:
		return "null"
	case r.IntN(20) == 0:
		return pick(r, []string{" ", "\n\t", "\r"}) + randomJSON(r, t, depth) + " "
	case r.IntN(50) == 0:
		return pick(r, []string{pick(r, hardNumbers), `"` + pick(r, hardStrings) + `"`, randomJSON(r, pick(r, allTypes), depth-1)})
	case t == reflect.TypeFor[time.Time]():
		return `"` + pick(r, hardTimes[:pick(r, []int{2, len(hardTimes)})]) + `"`
	case t == reflect.TypeFor[uuid.UUID]():
		return `"` + pick(r, hardUUIDs) + `"`
	case t == reflect.TypeFor[json.Number]():
		return pick(r, []string{randomFloat(r), `"` + randomFloat(r) + `"`, `"` + pick(r, hardStrings) + `"`})
	case t.Kind() == reflect.Interface || hasJSONMethod(t):
		return randomJSON(r, pick(r, typesOf("", 0.0, false, []any{}, map[string]any{}, Left{})), depth)
	case t.Kind() == reflect.Slice && t.Elem().Kind() == reflect.Uint8 && r.IntN(3) > 0:
		return `"` + pick(r, hardStrings) + `"`
	}
	switch t.Kind() {
	case reflect.Bool:
		return strconv.FormatBool(r.IntN(2) == 0)
	case reflect.String:
		return randomString(r)
	case reflect.Float32, reflect.Float64:
		return randomFloat(r)
	case reflect.Pointer:
		return randomJSON(r, t.Elem(), depth)
	case reflect.Slice, reflect.Array:
		if depth > 1 && r.IntN(50) == 0 { // go-json reads the items after the 64th in another way.
			return "[" + several(60+r.IntN(80), func() string { return randomJSON(r, t.Elem(), 1) }) + "]"
		}
		return "[" + several(r.IntN(4), func() string { return randomJSON(r, t.Elem(), depth-1) }) + "]"
	case reflect.Map:
		return "{" + several(r.IntN(4), func() string {
			return pick(r, []string{`"a"`, randomString(r), `"` + pick(r, hardStrings) + `"`}) + ":" + randomJSON(r, t.Elem(), depth-1)
		}) + "}"
	case reflect.Struct:
		var members []string
		for _, i := range r.Perm(t.NumField() + 1)[:r.IntN(t.NumField()+2)] {
			members = append(members, randomMember(r, t, i, depth))
			if r.IntN(30) == 0 {
				members = append(members, randomMember(r, t, i, depth))
			}
		}
		return "{" + strings.Join(members, ",") + "}"
	default:
		if r.IntN(8) == 0 {
			return pick(r, hardNumbers)
		}
		return strconv.FormatUint(r.Uint64()>>(64-r.IntN(8*int(min(t.Size(), 8))+1)), 10)
	}
}

func several(n int, one func() string) string {
	parts := make([]string, n)
	for i := range parts {
		parts[i] = one()
	}
	return strings.Join(parts, ",")
}

// randomMember returns a member for t's field i, under some spelling of its name, or an unknown member if there is no such field.
func randomMember(r *rand.Rand, t reflect.Type, i, depth int) string {
	if i == t.NumField() {
		return pick(r, []string{randomString(r), strconv.Quote(pick(r, jsonNames))}) + ":" + randomJSON(r, reflect.TypeFor[any](), depth-1)
	}
	f := t.Field(i)
	name, options, _ := strings.Cut(f.Tag.Get("json"), ",")
	inner := f.Type
	if inner.Kind() == reflect.Pointer {
		inner = inner.Elem()
	}
	if f.Anonymous && inner.Kind() == reflect.Struct && r.IntN(4) > 0 {
		return randomMember(r, inner, r.IntN(inner.NumField()+1), depth)
	}
	if name == "" || r.IntN(10) == 0 {
		name = f.Name
	}
	name = pick(r, []string{name, name, name, strings.ToUpper(name), strings.ToLower(name), strings.ReplaceAll(name, "_", "")})
	name = strings.ReplaceAll(name, `\`, `\\`)
	if r.IntN(8) == 0 {
		name = strings.NewReplacer("a", `\u0061`, "K", "\u212a", "k", `\u212A`, "S", "\u017f", "É", `\u00e9`).Replace(name)
	}
	value := randomJSON(r, f.Type, depth-1)
	if strings.Contains(options, "string") {
		value = pick(r, []string{strconv.Quote(value), `"` + pick(r, hardStrings) + `"`})
	}
	return `"` + name + `":` + value
}

func randomString(r *rand.Rand) string {
	text := `"`
	for range r.IntN(5) {
		text += pick(r, goodText)
		if r.IntN(60) == 0 {
			text += pick(r, badText)
		}
	}
	return text + `"`
}

func randomFloat(r *rand.Rand) string {
	switch r.IntN(5) {
	case 0:
		return pick(r, hardNumbers)
	case 1:
		return strconv.FormatFloat(math.Float64frombits(r.Uint64()), 'g', r.IntN(25)-1, 64)
	case 2: // Halfway between two float32 values, where rounding twice gives the wrong one.
		low := r.Float32()
		return strconv.FormatFloat((float64(low)+float64(math.Nextafter32(low, 1)))/2, 'f', 8+r.IntN(25), 64)
	case 3:
		return fmt.Sprintf("%d.%de%d", r.Int64()>>r.IntN(64), r.Uint64()>>r.IntN(64), r.IntN(70)-40)
	}
	return fmt.Sprintf("%d.%02d", r.IntN(2000)-1000, r.IntN(100))
}

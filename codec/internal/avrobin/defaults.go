package avrobin

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
)

// appendDefault appends the binary form of a field's default. It reports false
// if the field has none, or has one that does not fit its type.
func (f *field) appendDefault(dst []byte, depth int) ([]byte, bool) {
	value, ok := f.json["default"]
	if !ok && (len(f.node.branches) == 0 || f.node.branches[0].kind != "null") {
		return nil, false
	}
	return appendJSON(dst, f.node, value, depth)
}

func appendJSON(dst []byte, n *node, value any, depth int) ([]byte, bool) {
	if depth > maxDepth {
		return nil, false
	}
	text, isText := value.(string)
	switch n.kind {
	case "null":
		return dst, value == nil
	case "boolean":
		if value == true {
			return append(dst, 1), true
		}
		return append(dst, 0), value == false
	case "int", "long":
		number, _ := value.(json.Number)
		i, ok := integer(number, map[string]int{"int": 32, "long": 64}[n.kind])
		return binary.AppendVarint(dst, i), ok
	case "float", "double":
		f, err := strconv.ParseFloat(fmt.Sprint(value), 64) // Java takes text too, such as "NaN".
		return appendFloat(dst, n.kind, f), err == nil || errors.Is(err, strconv.ErrRange)
	case "string":
		return appendSized(dst, []byte(text)), isText
	case "bytes":
		data, ok := latin1(text)
		return appendSized(dst, data), ok && isText
	case "fixed":
		data, ok := latin1(text)
		return append(dst, data...), ok && isText && len(data) == n.size
	case "enum":
		i := slices.Index(n.symbols, text)
		return binary.AppendVarint(dst, int64(i)), isText && i >= 0
	case "union":
		for i, branch := range n.branches {
			if _, isNumber := value.(json.Number); !isNumber && (branch.kind == "float" || branch.kind == "double") {
				continue
			}
			if data, ok := appendJSON(binary.AppendVarint(dst, int64(i)), branch, value, depth+1); ok {
				return data, true
			}
		}
		return nil, false
	}
	return appendContainer(dst, n, value, depth+1)
}

func appendContainer(dst []byte, n *node, value any, depth int) ([]byte, bool) {
	list, isList := value.([]any)
	members, ok := value.(object)
	switch n.kind {
	case "record":
		for i := 0; ok && i < len(n.fields); i++ {
			if member, given := members[n.fields[i].name]; given {
				dst, ok = appendJSON(dst, n.fields[i].node, member, depth)
			} else {
				dst, ok = n.fields[i].appendDefault(dst, depth)
			}
		}
		return dst, ok
	case "array":
		ok = isList
		for i := 0; ok && i < len(list); i++ {
			dst, ok = appendJSON(binary.AppendVarint(dst, 1), n.items, list[i], depth)
		}
	case "map":
		for key, member := range members {
			if dst, ok = appendJSON(appendSized(binary.AppendVarint(dst, 1), []byte(key)), n.items, member, depth); !ok {
				break
			}
		}
	}
	return append(dst, 0), ok
}

// integer also takes a whole number that is written like 1.0 or 1e3.
func integer(number json.Number, bits int) (int64, bool) {
	i, err := strconv.ParseInt(string(number), 10, bits)
	if f, floatErr := number.Float64(); err != nil && floatErr == nil && math.Abs(f) < 1<<53 {
		i, err = strconv.ParseInt(strconv.FormatFloat(f, 'f', -1, 64), 10, bits)
	}
	return i, err == nil
}

// latin1 reads bytes as Avro's JSON spells them, one character for each.
func latin1(text string) (data []byte, ok bool) {
	for _, r := range text {
		if r > math.MaxUint8 {
			return nil, false
		}
		data = append(data, byte(r))
	}
	return data, true
}

package fastjson

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"time"

	"github.com/google/uuid"
)

// The types that Marshal and Unmarshal are compared on: some written out, and any number made at random.

type (
	order struct {
		ID       string    `json:"id"`
		Customer int64     `json:"customerId"`
		Status   label     `json:"status"`
		Total    float64   `json:"total"`
		Paid     bool      `json:"paid"`
		Placed   time.Time `json:"placedAt"`
		Note     *string   `json:"note,omitempty"`
		Items    []item    `json:"items"`
	}
	item struct {
		SKU      string `json:"sku"`
		Quantity int    `json:"qty"`
	}
	tree struct {
		Next     *tree
		Children []tree
		ByName   map[string]*tree
		Leaf     any
	}
	chain struct {
		Name  string           `json:",omitempty"`
		Links []*chain         `json:",omitempty"`
		Named map[string]chain `json:",omitzero"`
		Next  *chain
	}
	label       string
	octet       byte
	blob        []byte
	nestedList  []nestedList
	nestedMap   map[label]nestedMap
	timePointer *time.Time

	Left  struct{ A, B, K int }
	Right struct {
		A    string
		Wins int `json:"B"`
		Left
	}
	hidden    struct{ S, K string }
	embedding struct {
		Left
		*Right
		hidden
		label
		private int
		Skipped chan int `json:"-"`
	}
	embeddingByName struct {
		hidden `json:"a"`
		*Left  `json:"b"`
	}
	embeddingItself struct {
		*Loop
		A int
	}
	Loop struct {
		*Loop
		B int
	}
	embeddingHiddenPointer struct{ *hidden }
	embeddingTime          struct{ time.Time }

	// These keep the bytes that they are given, which encoding/json lets them do.
	keepsJSON struct{ Kept []byte }
	keepsText struct{ Kept []byte }
	textKey   string
	// These decide how they are written, or whether.
	writesItself struct{ A int }
	oddIsZero    int
	// takesContext has a method that only go-json would call.
	takesContext struct{ A int }
)

func (k *keepsJSON) UnmarshalJSON(data []byte) error {
	if k.Kept = data; data[0] == 't' {
		return errors.New("not true")
	}
	return nil
}

func (k *keepsText) UnmarshalText(text []byte) error {
	k.Kept = text
	return nil
}

func (k *textKey) UnmarshalText(text []byte) error {
	*k = textKey("key " + string(text))
	return nil
}

func (c *takesContext) UnmarshalJSONFrom(context.Context, []byte) error {
	c.A = -1
	return nil
}

func (*writesItself) MarshalJSON() ([]byte, error) { return []byte(` "<a>" `), nil }

func (n oddIsZero) IsZero() bool { return n%2 != 0 }

// wideStruct has more fields than go-json tracks in one word.
func wideStruct() reflect.Type {
	fields := make([]reflect.StructField, 70)
	for i := range fields {
		fields[i] = reflect.StructField{Name: fmt.Sprint("F", i), Type: typesOf("", int64(0), []bool{})[i/6%3]}
	}
	return reflect.StructOf(fields)
}

func typesOf(values ...any) (types []reflect.Type) {
	for _, v := range values {
		types = append(types, reflect.TypeOf(v))
	}
	return types
}

var (
	plainTypes = append(typesOf(
		false, "", label(""), 0, int8(0), int16(0), int32(0), int64(0), uint(0), uint8(0), uint16(0), uint32(0), uint64(0),
		0.0, time.Duration(0), []byte{}, blob{}, []octet{}, [3]byte{}, [0]int{}, struct{}{}, map[string]any{}, []any{},
		json.RawMessage{}, time.Time{}, uuid.UUID{}, map[string]json.RawMessage{}, map[string]string{}, []string{},
		order{}, tree{}, chain{}, nestedList{}, nestedMap{}, embedding{private: 1, label: ""}, embeddingByName{}, embeddingItself{},
	), reflect.TypeFor[any](), wideStruct())

	otherTypes = append(typesOf(
		keepsJSON{}, keepsText{}, takesContext{}, embeddingTime{}, struct{ time.Time }{}, embeddingHiddenPointer{}, timePointer(nil),
		writesItself{}, oddIsZero(0), big.Int{}, netip.Addr{}, map[textKey]int{}, map[int]int{}, map[uint8]string{},
		map[bool]int{}, map[float64]int{}, float32(0), json.Number(""), map[json.Number]int{}, map[uuid.UUID]int{},
		uintptr(0), 1i, func() {},
		struct {
			I int     `json:",string"`
			F float64 `json:",string"`
			B *bool   `json:",string"`
			S string  `json:",string"`
		}{},
	), reflect.TypeFor[fmt.Stringer]())

	allTypes = append(plainTypes[:len(plainTypes):len(plainTypes)], otherTypes...)
)

// Few names, so that they collide. U+212A and U+017F match k and s without regard to case.
var (
	goNames   = []string{"A", "B", "K", "S", "Ab", "AB", "A_b", "É", "Σ", "Identifier", "AVeryLongNameThatFillsSeveralWords"}
	jsonNames = []string{
		"a", "A", "b", "k", "\u212a", "s", "\u017f", "ab", "aB", "a_b", "a-b", "é", "ς", "σ", "ß", "İ", "ı", "-", "$", "@a", "a.b",
		"1", "12345678", "identifier", "sixteen_letters_", "averylongnamethatfillsseveralwords",
	}
	tagOptions = []string{"", "", "", "", ",omitempty", ",omitempty", ",omitzero", ",omitempty,omitzero"}
)

func pick[T any](r *rand.Rand, from []T) T { return from[r.IntN(len(from))] }

func randomType(r *rand.Rand, depth int) reflect.Type {
	switch n := r.IntN(12); {
	case r.IntN(100) == 0:
		return pick(r, otherTypes)
	case depth == 0 || n < 4:
		return pick(r, plainTypes)
	case n < 6:
		return reflect.PointerTo(randomType(r, depth-1))
	case n == 6:
		return reflect.SliceOf(randomType(r, depth-1))
	case n == 7:
		return reflect.ArrayOf(r.IntN(3), randomType(r, depth-1))
	case n == 8:
		return reflect.MapOf(pick(r, typesOf("", label(""))), randomType(r, depth-1))
	}
	return randomStruct(r, depth)
}

func randomStruct(r *rand.Rand, depth int) reflect.Type {
	var fields []reflect.StructField
	for _, i := range r.Perm(len(goNames))[:r.IntN(pick(r, []int{2, 4, len(goNames)}))+1] {
		f := reflect.StructField{Name: goNames[i], Type: randomType(r, depth-1)}
		if len(fields) > 0 && r.IntN(3) == 0 { // go-json writes a run of like fields in one step.
			f.Type = fields[len(fields)-1].Type
		}
		if depth > 1 && r.IntN(6) == 0 {
			f.Anonymous, f.Type = true, randomStruct(r, depth-1)
			if r.IntN(2) == 0 {
				f.Type = reflect.PointerTo(f.Type)
			}
		}
		tag := pick(r, []string{"", pick(r, jsonNames)}) + pick(r, tagOptions)
		if r.IntN(100) == 0 {
			tag += pick(r, []string{",string", ",inline", ",case:strict", ",", " b", "'", `\`, "€"})
		}
		f.Tag = reflect.StructTag(fmt.Sprintf("json:%q", tag))
		fields = append(fields, f)
	}
	return reflect.StructOf(fields)
}

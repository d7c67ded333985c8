package fastjson

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"
)

var seeds = flag.Uint64("seeds", 100, "how many random types to compare with encoding/json")

const anOrder = `{"id":"ord-2f9c41d7","customerId":48151623,"status":"CONFIRMED","total":149.95,"paid":true,` +
	`"placedAt":"2024-02-29T12:00:00Z","items":[{"sku":"KB-1042-BLK","qty":1},{"sku":"MS-77-GRY","qty":2}]}`

// readsAlike fails the test unless Unmarshal and encoding/json give the same value and the same error.
func readsAlike(t *testing.T, typ reflect.Type, data []byte) {
	t.Helper()
	got, want, input := reflect.New(typ).Interface(), reflect.New(typ).Interface(), bytes.Clone(data)
	gotErr, wantErr := Unmarshal(input, got), json.Unmarshal(bytes.Clone(data), want)
	if !bytes.Equal(input, data) {
		t.Fatalf("%v: reading %.500q changed it to %.500q", typ, data, input)
	}
	// A value must outlast both its record's bytes and the decoder's buffers.
	if fastUsesOf(typ).read {
		clear(input)
	}
	_ = Unmarshal([]byte(`"`+strings.Repeat("#", len(data))+`\n"`), new(string))

	// Unlike DeepEqual, the JSON tells 0 from -0.
	gotJSON, _ := json.Marshal(got)
	wantJSON, _ := json.Marshal(want)
	sameErr := fmt.Sprintf("%T %[1]v", gotErr) == fmt.Sprintf("%T %[1]v", wantErr)
	if !sameErr || !reflect.DeepEqual(got, want) || !bytes.Equal(gotJSON, wantJSON) {
		t.Fatalf("%v from %.500q:\n got %.500s, %v\nwant %.500s, %v", typ, data, gotJSON, gotErr, wantJSON, wantErr)
	}
}

func TestOnlyPlainTypesGoToTheFastDecoder(t *testing.T) {
	for i, typ := range allTypes {
		holder := reflect.StructOf([]reflect.StructField{{Name: "A", Type: reflect.SliceOf(reflect.PointerTo(typ))}})
		if want := i < len(plainTypes); fastUsesOf(typ).read != want || fastUsesOf(holder).read != want {
			t.Errorf("%v: plain is %v, and %v in a struct; want %v", typ, fastUsesOf(typ).read, fastUsesOf(holder).read, want)
		}
	}
}

func TestAnOrdinaryValueGoesToTheFastDecoder(t *testing.T) {
	var got order
	if !readFast([]byte(anOrder), &got) || got.Items[1].Quantity != 2 {
		t.Errorf("got %+v", got)
	}
}

func TestHardValuesReadAsInEncodingJSON(t *testing.T) {
	inputs := append(strings.Split(` null nul nullx true tru [] [1,] [,1] {} {"a":1,} {"a"} {1:1}`, " "), hardNumbers...)
	for _, texts := range [][]string{goodText, badText, hardStrings, hardTimes, hardUUIDs} {
		for _, text := range texts {
			inputs = append(inputs, `"`+text+`"`, `{"`+text+`":1}`, `{"`+text)
		}
	}
	for _, trailing := range damage {
		inputs = append(inputs, "{}"+trailing, "1"+trailing, trailing+"[]")
	}
	for _, typ := range allTypes {
		for _, input := range inputs {
			readsAlike(t, typ, []byte(input))
		}
	}
	for _, typ := range allTypes { // A repeated member is read over the first one's value.
		holder, r := reflect.StructOf([]reflect.StructField{{Name: "A", Type: typ}}), rand.New(rand.NewPCG(0, 0))
		for range 20 {
			first := `{"a":` + randomJSON(r, typ, 3)
			readsAlike(t, holder, []byte(first+`,"a":null}`))
			readsAlike(t, holder, []byte(first+`,"a":`+randomJSON(r, typ, 3)+`,"a":`+randomJSON(r, typ, 3)+`}`))
		}
	}
	readsAlike(t, reflect.TypeFor[struct{ A []int }](), []byte(`{"a":[1],"A":[],"\u0061":[null]}`))
	for _, input := range inputs { // A member that no field takes must be valid too.
		readsAlike(t, reflect.TypeFor[item](), []byte(`{"unknown":`+input+`}`))
		readsAlike(t, reflect.TypeFor[[1]int](), []byte(`[1,[`+input+`]]`))
	}
}

func TestRandomInputsReadAsInEncodingJSON(t *testing.T) {
	const inputsPerType = 50
	for half := range uint64(2) { // at the same time, since go-json shares its buffers and decoders
		t.Run(fmt.Sprint(half), func(t *testing.T) {
			t.Parallel()
			var fast, total int
			for seed := half; seed < *seeds; seed += 2 {
				r := rand.New(rand.NewPCG(seed, 0))
				for _, typ := range []reflect.Type{pick(r, allTypes), randomStruct(r, 1+r.IntN(3))} {
					for range inputsPerType {
						data := randomInput(r, typ)
						readsAlike(t, typ, data)
						total++
						if readFast(data, reflect.New(typ).Interface()) {
							fast++
						}
					}
				}
			}
			t.Logf("go-json read %d of %d inputs", fast, total)
			if fast < total/4 {
				t.Error("that is too few to test its values")
			}
		})
	}
}

func TestNestingIsLimitedAsInEncodingJSON(t *testing.T) {
	for _, depth := range []int{9_999, 10_000, 10_001, 100_000} {
		lists := strings.Repeat("[", depth) + strings.Repeat("]", depth)
		objects := strings.Repeat(`{"next":`, depth) + "null" + strings.Repeat("}", depth)
		for _, c := range []struct {
			data   string
			target any
		}{
			{lists, new(any)}, {lists, new(nestedList)}, {lists, new(json.RawMessage)}, {lists, new([0]int)},
			{objects, new(any)}, {objects, new(nestedMap)}, {objects, new(tree)}, {objects, new(item)},
		} {
			if err := Unmarshal([]byte(c.data), c.target); (err == nil) != json.Valid([]byte(c.data)) {
				t.Errorf("%T, %d deep: got %v", c.target, depth, err)
			}
		}
	}
}

func FuzzUnmarshal(f *testing.F) {
	types := allTypes
	for r := rand.New(rand.NewPCG(0, 1)); len(types) < 128; {
		types = append(types[:len(types):len(types)], randomStruct(r, 2))
	}
	for i, typ := range types {
		f.Add(uint8(i), randomInput(rand.New(rand.NewPCG(uint64(i), 2)), typ))
	}
	f.Fuzz(func(t *testing.T, i uint8, data []byte) { readsAlike(t, types[int(i)%len(types)], data) })
}

func BenchmarkOrder(b *testing.B) {
	data, value := []byte(anOrder), order{}
	for _, c := range []struct {
		name string
		run  func() error
	}{
		{"json.Unmarshal", func() error { value = order{}; return json.Unmarshal(data, &value) }},
		{"Unmarshal", func() error { value = order{}; return Unmarshal(data, &value) }},
		{"json.Marshal", func() error { _, err := json.Marshal(value); return err }},
		{"Marshal", func() error { _, err := Marshal(value); return err }},
	} {
		b.Run(c.name, func(b *testing.B) {
			if err := json.Unmarshal(data, &value); err != nil {
				b.Fatal(err)
			}
			b.ReportAllocs()
			for b.Loop() {
				if err := c.run(); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

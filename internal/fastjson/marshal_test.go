package fastjson

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"reflect"
	"strconv"
	"testing"
	"time"
)

// writesAlike fails the test unless Marshal and encoding/json give the same bytes and the same error.
func writesAlike(t *testing.T, value any) {
	t.Helper()
	got, gotErr := Marshal(value)
	want, wantErr := json.Marshal(value)
	_, _ = Marshal(string(bytes.Repeat([]byte("#"), len(want)))) // The bytes must outlast the encoder's buffers.
	if !bytes.Equal(got, want) || fmt.Sprintf("%T %[1]v", gotErr) != fmt.Sprintf("%T %[1]v", wantErr) {
		t.Fatalf("%T:\n got %.500q, %v\nwant %.500q, %v", value, got, gotErr, want, wantErr)
	}
}

// fill sets v at random. It often leaves a part nil, empty or zero, since those are written in ways of their own.
func fill(r *rand.Rand, v reflect.Value, depth int) {
	switch t := v.Type(); {
	case depth < 0 || r.IntN(5) == 0 || (!v.CanSet() && t.Kind() != reflect.Struct):
	case t == reflect.TypeFor[time.Time]() && v.CanSet():
		zone := pick(r, []*time.Location{time.UTC, time.Local, time.FixedZone("", r.IntN(180_000)-90_000)})
		at := time.Unix(r.Int64N(1<<38)>>r.IntN(8)-1<<34, r.Int64N(1e9)>>r.IntN(40))
		v.Set(reflect.ValueOf(pick(r, []time.Time{at, at, {}}).In(zone)))
	case t == reflect.TypeFor[json.RawMessage]():
		v.SetBytes(randomInput(r, reflect.TypeFor[any]()))
	case t == reflect.TypeFor[any]():
		held := reflect.New(pick(r, allTypes)).Elem()
		fill(r, held, depth-1)
		v.Set(held)
	case v.CanInt():
		v.SetInt(int64(r.Uint64()) >> r.IntN(64))
	case v.CanUint():
		v.SetUint(r.Uint64() >> r.IntN(64))
	case v.CanFloat():
		f, _ := strconv.ParseFloat(randomFloat(r), 64)
		v.SetFloat(pick(r, []float64{f, f, f, -f, math.Pow10(r.IntN(40) - 12), math.Nextafter(math.Pow10(r.IntN(40)-12), 0)}))
	case t.Kind() == reflect.Bool:
		v.SetBool(true)
	case t.Kind() == reflect.String:
		anyBytes := string([]byte{byte(r.Uint32()), byte(r.Uint32())}[:r.IntN(3)])
		v.SetString(pick(r, []string{"", pick(r, goodText), randomString(r)}) + anyBytes + pick(r, []string{"", pick(r, goodText)}))
	case t.Kind() == reflect.Pointer:
		v.Set(reflect.New(t.Elem()))
		fill(r, v.Elem(), depth-1)
	case t.Kind() == reflect.Slice, t.Kind() == reflect.Array:
		if n := r.IntN(4); t.Kind() == reflect.Slice {
			v.Set(reflect.MakeSlice(t, n, n))
		}
		for i := range v.Len() {
			fill(r, v.Index(i), depth-1)
		}
	case t.Kind() == reflect.Map:
		v.Set(reflect.MakeMap(t))
		for range r.IntN(pick(r, []int{2, 4, 12})) {
			key, item := reflect.New(t.Key()).Elem(), reflect.New(t.Elem()).Elem()
			fill(r, key, 0)
			fill(r, item, depth-2)
			v.SetMapIndex(key, item)
		}
	case t.Kind() == reflect.Struct:
		for _, field := range v.Fields() {
			fill(r, field, depth-1)
		}
	}
}

func TestRandomValuesAreWrittenAsInEncodingJSON(t *testing.T) {
	const valuesPerType = 20
	var fast, total int
	for seed := range *seeds {
		r := rand.New(rand.NewPCG(seed, 3))
		for _, typ := range []reflect.Type{pick(r, allTypes), randomType(r, 3), randomStruct(r, 1+r.IntN(3))} {
			total++
			if fastUsesOf(typ).write {
				fast++
			}
			for range valuesPerType {
				value := reflect.New(typ)
				fill(r, value.Elem(), 6)
				writesAlike(t, value.Interface())
				writesAlike(t, value.Elem().Interface())
			}
		}
	}
	t.Logf("go-json wrote %d of %d types", fast, total)
	if fast < total/4 {
		t.Error("that is too few to test its bytes")
	}
}

func TestATypeThatCanHoldAnyOtherIsNotWrittenByGoJSON(t *testing.T) {
	if fastUsesOf(reflect.TypeFor[tree]()).write || !fastUsesOf(reflect.TypeFor[chain]()).write {
		t.Error("want chain written by go-json, and not tree")
	}
}

func TestDeepAndEndlessValuesAreWrittenAsInEncodingJSON(t *testing.T) {
	deep := nestedList{}
	for range 10_001 {
		deep = nestedList{deep}
	}
	list, object := nestedList{nil}, nestedMap{}
	list[0], object["a"] = list, object
	for _, value := range []any{nil, deep, list, object} {
		writesAlike(t, value)
	}
}

// Zero and empty are not the same, and neither follows from the JSON alone.
func TestFieldsAreLeftOutAsInEncodingJSON(t *testing.T) {
	negativeZero := math.Copysign(0, -1)
	for _, value := range []any{
		negativeZero, [1]float64{negativeZero}, struct{ F float64 }{negativeZero}, math.NaN(), "text"[:0], struct{ S string }{"text"[:0]},
		embedding{private: 1}, embedding{Skipped: make(chan int)}, time.Time{}.Local(), &time.Time{},
		struct{ T time.Time }{time.Time{}.Local()},
		[]int{}, map[string]int{}, [0]int{}, json.RawMessage{}, new(int), new(*int),
	} {
		for _, tag := range []reflect.StructTag{`json:",omitempty"`, `json:",omitzero"`, `json:",omitempty,omitzero"`} {
			holder := reflect.New(reflect.StructOf([]reflect.StructField{{Name: "A", Type: reflect.TypeOf(value), Tag: tag}})).Elem()
			holder.Field(0).Set(reflect.ValueOf(value))
			writesAlike(t, holder.Interface())
		}
	}
}

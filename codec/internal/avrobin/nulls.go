package avrobin

import (
	"math/big"
	"reflect"
)

// zeroIsAValue reports whether a null read into t would pass for data, as a price of 0 or
// a flag that is false does. An empty string, time or struct already means "none" in Go.
func zeroIsAValue(t reflect.Type) bool {
	zero := reflect.Zero(t)
	return t.Kind() == reflect.Bool || zero.CanInt() || zero.CanUint() || zero.CanFloat() || t == reflect.TypeFor[big.Rat]()
}

func canBeNil(t reflect.Type) bool {
	kind := t.Kind()
	return kind == reflect.Pointer || kind == reflect.Interface || kind == reflect.Map || kind == reflect.Slice
}

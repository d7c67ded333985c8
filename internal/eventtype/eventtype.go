// Package eventtype lets package consumer ask a codec which event types it has.
package eventtype

import "reflect"

// Lister is a codec of several event types.
type Lister interface {
	// EventTypes returns the Go types that Decode can give.
	EventTypes() []reflect.Type
}

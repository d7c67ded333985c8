// Package debezium has the type of Debezium's change events. A table's topic is
// declared with one struct for its row and one for its primary key:
//
//	var Orders = keyweir.ExternalTopic[debezium.Change[Order]]("shop.public.orders", keying.JSON[OrderKey]("order"))
//
// That reads JSON with or without Kafka Connect's schema envelope. After a
// delete comes a tombstone, whose message has the row's key and no Change.
package debezium

import (
	"encoding/json"

	"github.com/keyweir/keyweir/internal/jsonread"
)

// Op says what happened to a row.
type Op string

const (
	// Read is a row that a snapshot found.
	Read Op = "r"
	// Create is an inserted row.
	Create Op = "c"
	// Update is a changed row.
	Update Op = "u"
	// Delete is a removed row.
	Delete Op = "d"
	// Truncate is the removal of every row. Its record has no key, so it is not
	// in order with the records that have one.
	Truncate Op = "t"
)

// Change is one change to a table whose rows are of type Row.
type Change[Row any] struct {
	Op Op `json:"op"`
	// Before is the row before an Update or a Delete, as far as the database logs
	// it. By default PostgreSQL logs none for an Update, and only the key for a Delete.
	Before *Row `json:"before"`
	// After is the row after a Read, a Create or an Update, and otherwise nil.
	After  *Row   `json:"after"`
	Source Source `json:"source"`
}

// Source says where and when a change was made.
type Source struct {
	Connector string `json:"connector"` // such as "postgresql"
	Database  string `json:"db"`
	Schema    string `json:"schema"` // empty if the database has no schemas
	Table     string `json:"table"`
	UnixMilli int64  `json:"ts_ms"`
}

// plainChange is a Change without its methods.
type plainChange[Row any] Change[Row]

// UnmarshalJSON reads a change event, bare or in Connect's envelope, and refuses
// any other JSON, such as a row that a transformation has taken out of its event.
func (c *Change[Row]) UnmarshalJSON(data []byte) error {
	if payload, ok := jsonread.Payload(data); ok {
		data = payload
	}
	var change plainChange[Row]
	if err := json.Unmarshal(data, &change); err != nil {
		return err
	}
	if change.Op == "" || change.Source.Connector == "" {
		return jsonread.ShapeError("the JSON is not a Debezium change event: if the connector flattens its events, read them as a pointer to the row")
	}
	*c = Change[Row](change)
	return nil
}

package interop_test

import (
	"bytes"
	"testing"

	"github.com/keyweir/keyweir/codec/jsonsr"
)

const jsonSchema = `{"properties":{"cents":{"type":"integer"},"id":{"type":"string"}},"required":["id"],"title":"Order","type":"object"}`

type jsonOrder struct {
	Cents int64  `json:"cents"`
	ID    string `json:"id"`
}

func TestJSONIsReadBothWaysUnderOneSchemaID(t *testing.T) {
	c, value := start(t), jsonOrder{250, "thé <1>"}
	codec := must(jsonsr.New[jsonOrder](c.config("value"), jsonSchema))
	theirs := c.write(request{"json": jsonSchema, "value": value})
	if got, err := codec.Decode(t.Context(), theirs, nil); err != nil || got != value {
		t.Errorf("keyweir read %q as %v, %v", theirs, got, err)
	}
	ours, _, err := codec.Encode(t.Context(), value, nil)
	if err != nil || !bytes.HasPrefix(ours, theirs[:5]) {
		t.Fatalf("keyweir wrote %q, %v, and Confluent %q", ours, err, theirs)
	}
	if got, want := c.read(request{"json": "", "data": ours}), string(ours[5:]); got != want {
		t.Errorf("Confluent read %s, want %s", got, want)
	}
}

func TestJSONKeysEqualConfluents(t *testing.T) {
	c, id := start(t), jsonOrder{1, "a"}
	entity := must(jsonsr.NewEntity[jsonOrder]("order", c.config("key"), jsonSchema))
	theirs := c.write(request{"json": jsonSchema, "field": "key", "value": id})
	if got, err := entity.Decode(theirs); err != nil || got != id {
		t.Errorf("keyweir read %q as %v, %v", theirs, got, err)
	}
	ours := must(entity.Encode(id))
	if !bytes.Equal(ours, theirs) {
		t.Errorf("keyweir wrote %q, and Confluent %q", ours, theirs)
	}
	if got := c.read(request{"json": "", "field": "key", "data": ours}); got != `{"cents":1,"id":"a"}` {
		t.Errorf("Confluent read %s", got)
	}
}

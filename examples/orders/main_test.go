package main

import (
	"errors"
	"strings"
	"testing"

	"github.com/keyweir/keyweir/examples/internal/demotest"
	"github.com/keyweir/keyweir/internal/dev/testpostgres"
)

func TestEveryOrderIsChargedOnceAndNoSchemaIsLeft(t *testing.T) {
	db := testpostgres.New(t)
	if out := demotest.Run(t, trial{database: db.URL, orders: 100}.run); !strings.Contains(out, "charges    100") {
		t.Error("the output does not show 100 charges")
	}
	if n := db.Int(`SELECT count(*) FROM pg_namespace WHERE nspname LIKE 'keyweir%'`); n != 0 {
		t.Errorf("%d schemas are left", n)
	}
}

func TestWithNoDatabaseItSaysWhatItNeeds(t *testing.T) {
	if err := (trial{database: " "}).run(t.Context(), nil); !errors.Is(err, errNoDatabase) {
		t.Errorf("got %v", err)
	}
}

package registry_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/keyweir/keyweir/codec/registry"
)

func TestSchemaOfAnUnknownKindIsBlamedLikeAnyUnreadableOne(t *testing.T) {
	for name, answer := range map[string]string{
		"type": `{"schema":"<x/>","schemaType":"XSD"}`,
		"rule": `{"schema":"<x/>","schemaType":"JSON","ruleSet":{"domainRules":[{"name":"r","kind":"NEW","mode":"READ"}]}}`,
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			asked, _ := io.ReadAll(r.Body)
			if r.URL.Path == "/schemas/ids/7" || r.URL.Path == "/subjects/own" && strings.Contains(string(asked), "schemaType") {
				fmt.Fprint(w, answer)
				return
			}
			http.Error(w, `{"error_code":40403}`, http.StatusNotFound)
		}))
		defer server.Close()
		client, err := sr.NewClient(sr.URLs(server.URL))
		if err != nil {
			t.Fatal(err)
		}
		for subject, want := range map[string]func(error) bool{"own": poison, "other": held} {
			codec, err := registry.New(registry.Config{Client: client, Subject: subject}, jsonText)
			if err != nil {
				t.Fatal(err)
			}
			if _, err := codec.Decode(t.Context(), record(7, "a"), nil); !want(err) || !errors.Is(err, registry.ErrUnknownSchema) {
				t.Errorf("an unknown %s, in subject %q: got %v", name, subject, err)
			}
		}
	}
}

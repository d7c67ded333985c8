package registry_test

import (
	"os/exec"
	"strings"
	"testing"
)

func TestEachCodecLinksOnlyItsOwnLibraries(t *testing.T) {
	const avro, protobuf, client, parser = "twmb/avro", "google.golang.org/protobuf", "franz-go/pkg/sr", "protocompile"
	const validator = "jsonschema"
	for pkg, banned := range map[string][]string{
		"../..":         {avro, protobuf, client, validator},
		".":             {avro, protobuf, validator},
		"../jsonsr":     {avro, protobuf},
		"../avro":       {protobuf, client},
		"../avrosr":     {protobuf},
		"../protobuf":   {avro, client, parser},
		"../protobufsr": {avro},
	} {
		deps, err := exec.CommandContext(t.Context(), "go", "list", "-deps", pkg).Output()
		if err != nil {
			t.Fatal(err)
		}
		for _, library := range banned {
			if strings.Contains(string(deps), library) {
				t.Errorf("%s links %s", pkg, library)
			}
		}
	}
}

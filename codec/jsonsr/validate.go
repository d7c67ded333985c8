package jsonsr

import (
	"bytes"
	"errors"
	"fmt"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

func compile(schema string) (*jsonschema.Schema, error) {
	const address = "schema:///own"
	tree, err := jsonschema.UnmarshalJSON(strings.NewReader(schema))
	if err != nil {
		return nil, err
	}
	compiler := jsonschema.NewCompiler()
	compiler.DefaultDraft(jsonschema.Draft7)         // as in Confluent's clients
	compiler.UseLoader(jsonschema.SchemeURLLoader{}) // By default a $ref could read a file.
	if err := compiler.AddResource(address, tree); err != nil {
		return nil, err
	}
	return compiler.Compile(address)
}

// validate names the rule that data breaks. The library's own text would quote the value.
func validate(schema *jsonschema.Schema, data []byte) error {
	tree, err := jsonschema.UnmarshalJSON(bytes.NewReader(data))
	if err != nil {
		return err
	}
	err = schema.Validate(tree)
	broken, ok := errors.AsType[*jsonschema.ValidationError](err)
	if !ok {
		return err
	}
	for len(broken.Causes) > 0 {
		broken = broken.Causes[0]
	}
	_, place, _ := strings.Cut(broken.SchemaURL, "#")
	rule := strings.Join(append([]string{"#" + place}, broken.ErrorKind.KeywordPath()...), "/")
	return fmt.Errorf("the value breaks the schema's rule at %.200q", rule)
}

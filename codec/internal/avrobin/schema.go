package avrobin

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"

	"github.com/tidwall/pretty"
)

// A node is one type in a schema. It holds what decides how bytes are read.
type node struct {
	kind     string // a primitive's name, or record, enum, fixed, array, map or union
	name     string // the full name of a record, enum or fixed
	aliases  []string
	fields   []*field
	items    *node // of an array or a map
	branches []*node
	symbols  []string
	fallback int // the index of an enum's default symbol, or -1
	size     int
	logical  string
	scale    int
	noNull   error // in the program's own schema: why the Go type for this union cannot take a null
}

type field struct {
	name    string
	aliases []string
	node    *node
	json    object // as declared, with the default if there is one
}

type object = map[string]any

// A parser checks only what is needed to read a schema's bytes. Registries hold
// schemas that Avro libraries refuse, because Java's writers need not validate
// names or defaults. The parser deletes from the JSON what Java would ignore.
type parser struct {
	named      map[string]*node
	references []reference
	fields     []*field
	hasMap     bool
}

// A reference is a use of a named type, which may be defined later.
type reference struct {
	name, namespace string
	node            *node
}

// parse returns the last schema, which may use the named types of those before it.
func (p *parser) parse(texts ...string) (root *node, tree any, err error) {
	p.named = map[string]*node{}
	for _, text := range texts {
		if tree, err = decodeJSON(text); err != nil {
			return nil, nil, err
		}
		if root, err = p.node(tree, ""); err != nil {
			return nil, nil, err
		}
	}
	for _, ref := range p.references {
		definition := p.named[fullName(ref.name, ref.namespace)]
		if definition == nil {
			definition = p.named[ref.name]
		}
		if definition == nil {
			return nil, nil, fmt.Errorf("unknown type %.200q", ref.name)
		}
		*ref.node = *definition
	}
	return root, tree, nil
}

// decodeJSON allows comments and a byte-order mark, as Java does in a schema file.
func decodeJSON(text string) (tree any, err error) {
	plain := pretty.Spec([]byte(strings.TrimPrefix(text, "\ufeff")))
	decoder := json.NewDecoder(strings.NewReader(string(plain)))
	decoder.UseNumber()
	if err := decoder.Decode(&tree); err != nil {
		return nil, fmt.Errorf("it is not JSON: %w", err)
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return nil, errors.New("more text follows the schema")
	}
	return tree, nil
}

var primitives = []string{"null", "boolean", "int", "long", "float", "double", "bytes", "string"}

func (p *parser) node(tree any, namespace string) (*node, error) {
	switch tree := tree.(type) {
	case string:
		n := &node{}
		if slices.Contains(primitives, tree) {
			n.kind = tree
		} else {
			p.references = append(p.references, reference{tree, namespace, n})
		}
		return n, nil
	case []any:
		n := &node{kind: "union"}
		for _, member := range tree {
			branch, err := p.node(member, namespace)
			if err != nil {
				return nil, err
			}
			if branch.kind == "union" {
				return nil, errors.New("a union holds a union")
			}
			n.branches = append(n.branches, branch)
		}
		return n, nil
	case object:
		n, err := p.object(tree, namespace)
		if err == nil {
			n.setLogicalType(tree)
		}
		return n, err
	}
	return nil, errors.New("a type is missing, or is not a name, an object or a list")
}

// contents names the attribute that each complex type must have.
var contents = map[string]string{
	"record": "fields", "error": "fields", "enum": "symbols", "fixed": "size", "array": "items", "map": "values",
}

func (p *parser) object(o object, namespace string) (n *node, err error) {
	kind, _ := o["type"].(string)
	content, ok := o[contents[kind]]
	if !ok || contents[kind] == "" {
		return p.node(o["type"], namespace)
	}
	n = &node{kind: kind}
	if kind == "array" || kind == "map" {
		p.hasMap = p.hasMap || kind == "map"
		n.items, err = p.node(content, namespace)
		return n, err
	}

	name, _ := o["name"].(string)
	if own, ok := o["namespace"].(string); ok {
		namespace = own
	} else {
		delete(o, "namespace")
	}
	n.name, n.aliases = fullName(name, namespace), texts(o["aliases"])
	p.named[n.name] = n
	switch kind {
	case "enum":
		n.symbols = texts(content)
		symbol, ok := o["default"].(string)
		if n.fallback = slices.Index(n.symbols, symbol); !ok || n.fallback < 0 {
			n.fallback = -1
			delete(o, "default")
		}
	case "fixed":
		if n.size, ok = count(content); !ok {
			return nil, fmt.Errorf("fixed %.200q has a bad size", n.name)
		}
	default:
		n.kind = "record"
		n.fields, err = p.recordFields(content, n.name[:max(strings.LastIndexByte(n.name, '.'), 0)])
	}
	return n, err
}

func (p *parser) recordFields(tree any, namespace string) (fields []*field, err error) {
	list, ok := tree.([]any)
	if !ok {
		return nil, errors.New("a record's fields are not a list")
	}
	for _, member := range list {
		o, _ := member.(object)
		f := &field{aliases: texts(o["aliases"]), json: o}
		f.name, _ = o["name"].(string)
		delete(o, "order") // It only sorts, and Java takes it in any letter case.
		// Some Go writers put a type's attributes on the field itself.
		if f.node, err = p.object(o, namespace); err != nil {
			return nil, err
		}
		for _, n := range append([]*node{f.node}, f.node.branches...) {
			if n.kind != "null" && n.kind != "union" {
				n.setLogicalType(o)
				break
			}
		}
		fields, p.fields = append(fields, f), append(p.fields, f)
	}
	return fields, nil
}

// setLogicalType ignores a logical type that is unknown or misplaced, as Avro says to.
func (n *node) setLogicalType(o object) {
	logical, _ := o["logicalType"].(string)
	if n.logical != "" {
		return
	}
	if unit, ok := timeUnits[logical]; ok && unit.kind == n.kind {
		n.logical = logical
	}
	if logical == "decimal" && (n.kind == "bytes" || n.kind == "fixed") {
		precision, _ := count(o["precision"])
		scale, ok := count(o["scale"])
		hasRoom := n.kind == "bytes" || float64(precision) <= float64(8*n.size-1)*math.Log10(2)
		if hasRoom && precision > 0 && scale <= precision && (ok || o["scale"] == nil) {
			n.logical, n.scale = logical, scale
		} else {
			delete(o, "logicalType")
		}
	}
}

func (n *node) String() string {
	text := strings.Join(strings.Fields(n.kind+" "+n.logical), " ")
	if n.name != "" {
		text += fmt.Sprintf(" %.200q", n.name)
	}
	return text
}

func fullName(name, namespace string) string {
	if namespace == "" || strings.Contains(name, ".") {
		return strings.TrimPrefix(name, ".")
	}
	return namespace + "." + name
}

func shortName(name string) string { return name[strings.LastIndexByte(name, '.')+1:] }

func texts(tree any) (found []string) {
	list, _ := tree.([]any)
	for _, member := range list {
		found = append(found, fmt.Sprint(member))
	}
	return found
}

func count(tree any) (int, bool) {
	n, ok := integer(json.Number(fmt.Sprint(tree)), 32)
	return int(n), ok && n >= 0
}

package protobufsr

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/bufbuild/protocompile/ast"
	"github.com/bufbuild/protocompile/parser"
	"github.com/bufbuild/protocompile/reporter"
	"github.com/twmb/franz-go/pkg/sr"
)

// maxNesting bounds the message indexes that a record may claim to have.
const maxNesting = 100

// findMessage returns a message's path: its index among the file's messages,
// then among those nested in that one, and so on. The path is read from the text
// because a Go descriptor also counts a hidden message for each map field.
func findMessage(source, fullName string) ([]int, error) {
	file, err := parser.Parse("schema", strings.NewReader(source), reporter.NewHandler(nil))
	if err != nil {
		return nil, err
	}
	name, found := fullName, true
	for _, decl := range file.Decls {
		if pkg, ok := decl.(*ast.PackageNode); ok {
			name, found = strings.CutPrefix(fullName, string(pkg.Name.AsIdentifier())+".")
		}
	}
	var path []int
	level := messages(file.Decls)
	for part := range strings.SplitSeq(name, ".") {
		i := slices.IndexFunc(level, func(m *ast.MessageNode) bool { return m.Name.Val == part })
		if !found || i < 0 {
			return nil, fmt.Errorf("it does not define message %s", fullName)
		}
		path, level = append(path, i), messages(level[i].Decls)
	}
	return path, nil
}

func messages[D ast.Node](decls []D) (found []*ast.MessageNode) {
	for _, decl := range decls {
		if message, ok := ast.Node(decl).(*ast.MessageNode); ok {
			found = append(found, message)
		}
	}
	return found
}

func encodePath(path []int) []byte {
	const magicAndID = 5
	framed, _ := new(sr.ConfluentHeader).AppendEncode(nil, 0, path) // never fails
	return framed[magicAndID:]
}

func decodePath(payload []byte) (path []int, message []byte, err error) {
	path, message, err = new(sr.ConfluentHeader).DecodeIndex(payload, maxNesting)
	if err != nil || slices.Min(path) < 0 {
		return nil, nil, errors.New("protobufsr: no valid message indexes follow the schema ID")
	}
	return path, message, nil
}

// Package schema names and creates keyweir's tables. They are a stored format,
// which docs/formats.md describes.
package schema

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// Part is a set of tables with a version of its own, so that a release that adds
// or changes one part does not stop programs that use only another.
type Part struct {
	Name string
	// steps[i] takes the part from version i to i+1. A step can be run twice, and
	// never changes once it is released. It names a table as [Names.Expand] expects.
	steps []string
}

// parts are what Migrate creates, in order.
var parts = []Part{Outbox, Inbox}

// PostgreSQL cuts a name short after 63 bytes, so two long ones can become the same.
// The rest of a table's name, with what PostgreSQL adds for its index, fits in 23.
const longestSchema, longestPrefix = 63, 40

// Names says where the tables are.
type Names struct{ schema, prefix string }

// NewNames checks a schema and a prefix. Either may be empty, for the default.
func NewNames(schema, prefix string) (Names, error) {
	n := Names{strings.TrimSpace(schema), cmp.Or(strings.TrimSpace(prefix), "keyweir_")}
	return n, cmp.Or(checkName("Tables.Schema", n.schema, longestSchema), checkName("Tables.Prefix", n.prefix, longestPrefix))
}

func checkName(field, name string, longest int) error {
	switch {
	case len(name) > longest:
		return fmt.Errorf("%s has %d bytes: want at most %d", field, len(name), longest)
	case !utf8.ValidString(name), strings.ContainsFunc(name, unicode.IsControl):
		return fmt.Errorf("%s is %q: want UTF-8 with no control characters", field, name)
	}
	return nil
}

// Table returns a table's whole name as a quoted identifier.
func (n Names) Table(name string) string {
	if n.schema == "" {
		return pgx.Identifier{n.prefix + name}.Sanitize()
	}
	return pgx.Identifier{n.schema, n.prefix + name}.Sanitize()
}

// Label returns a table's name for logs and metrics.
func (n Names) Label(name string) string {
	if n.schema == "" {
		return n.prefix + name
	}
	return n.schema + "." + n.prefix + name
}

var placeholder = regexp.MustCompile(`\{[a-z_]+\}|\[[a-z_]+\]`)

// Expand replaces each {name} in sql with Table(name), and each [name] with the name of
// an index, which has no schema. None may be inside a string or a comment.
func (n Names) Expand(sql string) string {
	return placeholder.ReplaceAllStringFunc(sql, func(found string) string {
		name := found[1 : len(found)-1]
		if found[0] == '[' {
			return pgx.Identifier{n.prefix + name}.Sanitize()
		}
		return n.Table(name)
	})
}

// ErrVersion marks tables that are missing, or of a version that this release cannot use.
var ErrVersion = errors.New("keyweir's tables cannot be used")

// Querier is a pool, a connection or a transaction.
type Querier interface {
	QueryRow(ctx context.Context, sql string, args ...any) pgx.Row
}

// Check returns an error unless the database has this release's version of the part.
func (p Part) Check(ctx context.Context, db Querier, n Names) error {
	version, err := p.version(ctx, db, n)
	if err == nil && version < len(p.steps) {
		return fmt.Errorf("%w: %s has no %s of version %d: %s", ErrVersion, n.Table("versions"), p.Name, len(p.steps), migrateAdvice)
	}
	return err
}

// version returns the part's stored version, or 0 if there is none. One that is too new is an error.
func (p Part) version(ctx context.Context, db Querier, n Names) (version int, _ error) {
	var exists bool
	if err := db.QueryRow(ctx, `SELECT to_regclass($1::text) IS NOT NULL`, n.Table("versions")).Scan(&exists); err != nil || !exists {
		return 0, err
	}
	err := db.QueryRow(ctx, n.Expand(`SELECT coalesce(max(version), 0) FROM {versions} WHERE part = $1`), p.Name).Scan(&version)
	if version > len(p.steps) {
		err = fmt.Errorf("%w: the %s is of version %d, and this release knows %d: upgrade keyweir", ErrVersion, p.Name, version, len(p.steps))
	}
	return version, err
}

const migrateAdvice = "run postgres.Migrate first, with the same Tables"

// Explain adds the remedy to PostgreSQL's error about a missing table.
func Explain(err error) error {
	const undefinedTable = "42P01"
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok && refusal.Code == undefinedTable {
		return fmt.Errorf("%s: %w", migrateAdvice, err)
	}
	return err
}

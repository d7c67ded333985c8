package schema

import (
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
)

// lock makes migrations take turns, since IF NOT EXISTS does not see a table that
// another transaction is creating. The number is "keyweir" in ASCII.
const lock = "SELECT pg_advisory_xact_lock(30229394876623218);\n"

const createVersions = `
CREATE TABLE IF NOT EXISTS {versions} (
    part    text PRIMARY KEY,
    version integer NOT NULL
);
`

// Script returns SQL that brings a database of any earlier version up to date.
func Script(n Names) string {
	script := lock + n.createSchema()
	for _, p := range parts {
		script += p.upgrade(n, 0)
	}
	return script
}

// Migrate runs the steps that the database lacks. If it lacks none, Migrate needs no
// right to create anything. tx must be read committed, to see what it has waited for.
func Migrate(ctx context.Context, tx pgx.Tx, n Names) error {
	if _, err := tx.Exec(ctx, lock); err != nil {
		return err
	}
	// Even with IF NOT EXISTS, creating a schema needs a right that the owner of one may lack.
	var exists bool
	if err := tx.QueryRow(ctx, `SELECT EXISTS (SELECT FROM pg_namespace WHERE nspname = $1)`, n.schema).Scan(&exists); err != nil {
		return err
	}
	var script string
	if !exists {
		script = n.createSchema()
	}
	for _, p := range parts {
		version, err := p.version(ctx, tx, n)
		if err != nil {
			return err
		}
		if version < len(p.steps) {
			script += p.upgrade(n, version)
		}
	}
	// PgConn runs several statements as they are, whatever the pool's query mode.
	return tx.Conn().PgConn().Exec(ctx, script).Close()
}

func (n Names) createSchema() string {
	if n.schema == "" {
		return ""
	}
	return "\nCREATE SCHEMA IF NOT EXISTS " + pgx.Identifier{n.schema}.Sanitize() + ";\n"
}

func (p Part) upgrade(n Names, from int) string {
	return n.Expand(createVersions + strings.Join(p.steps[from:], "") + fmt.Sprintf(`
INSERT INTO {versions} AS stored VALUES ('%s', %d)
ON CONFLICT (part) DO UPDATE SET version = greatest(stored.version, excluded.version);
`, p.Name, len(p.steps)))
}

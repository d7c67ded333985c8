package postgres

import "github.com/keyweir/keyweir/postgres/internal/schema"

// Tables says where keyweir's tables are. It is an option of every function in this
// package, and all must be given the same one. Names are quoted, so their case counts.
type Tables struct {
	// Schema has the tables. Default: the connection's search_path.
	Schema string

	// Prefix starts each table's name. It has at most 40 bytes. Default: "keyweir_".
	Prefix string
}

// Option is a setting of [Migrate], [MigrationSQL] or [Relay]. [Tables] is one.
type Option interface{ apply(*settings) }

type settings struct{ tables Tables }

func (t Tables) apply(s *settings)               { s.tables = t }
func (t Tables) applyToHandle(s *handleSettings) { s.tables = t }
func (t Tables) applyToSend(s *sendSettings)     { s.tables = t }

func (t Tables) names() (schema.Names, error) { return schema.NewNames(t.Schema, t.Prefix) }

func settingsOf(opts []Option) (s settings) {
	for _, opt := range opts {
		opt.apply(&s)
	}
	return s
}

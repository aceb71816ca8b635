package mysql

import (
	"context"
	"slices"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/value"
)

// Database is a database with its defaults for texts.
type Database struct {
	Name         string `arg:"name,required"`
	CharacterSet string `arg:"character_set"`
	Collation    string `arg:"collate"`
}

// FindDatabase returns the character_set and collate of a database, or nil.
func (s *Session) FindDatabase(ctx context.Context, name string) (*value.Dict, error) {
	table, err := s.Query(ctx,
		"SELECT default_character_set_name AS character_set, default_collation_name AS `collate` "+
			"FROM information_schema.schemata WHERE schema_name = "+s.Literal(name))
	if len(table.Rows) == 0 {
		return nil, err
	}
	return table.Dicts()[0], nil
}

// SaveDatabase runs CREATE or ALTER for a database.
func (s *Session) SaveDatabase(ctx context.Context, verb string, d Database) error {
	statement := verb + " DATABASE " + Ident(d.Name)
	if d.CharacterSet != "" {
		statement += " CHARACTER SET " + s.Literal(d.CharacterSet)
	}
	if d.Collation != "" {
		statement += " COLLATE " + s.Literal(d.Collation)
	}
	return s.Exec(ctx, statement)
}

// DropDatabase drops a database, unless it is the server's own.
func (s *Session) DropDatabase(ctx context.Context, name string) error {
	if slices.Contains([]string{"mysql", "information_schema"}, name) {
		return function.Invalid("%s is the server's own database", name)
	}
	return s.Exec(ctx, "DROP DATABASE "+Ident(name))
}

package states

import (
	"cmp"
	"context"
	"errors"
	"path/filepath"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/state"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/env"
	"github.com/natron-salt/natron/minion/internal/postgres"
)

func postgresStates() []*Func {
	return append(postgresRoleStates(),
		pgState("postgres_database.present", "Keep a database.", pgDatabasePresent),
		pgState("postgres_database.absent", "Keep a database dropped.", pgAbsent("Database", postgres.Databases)),
		pgState("postgres_tablespace.present", "Keep a tablespace.", pgTablespacePresent),
		pgState("postgres_tablespace.absent", "Keep a tablespace dropped.",
			pgAbsent("Tablespace", postgres.Tablespaces)),
		pgState("postgres_schema.present", "Keep a schema in a database.", pgSchemaPresent),
		pgState("postgres_schema.absent", "Keep a schema dropped.", pgSchemaAbsent),
		pgState("postgres_extension.present", "Keep an extension in a database.", pgExtensionPresent),
		pgState("postgres_extension.absent", "Keep an extension dropped.", pgExtensionAbsent),
		pgState("postgres_language.present", "Keep a language in a database.", pgLanguagePresent),
		pgState("postgres_language.absent", "Keep a language dropped.", pgLanguageAbsent),
		function.Define("postgres_cluster.present", "Keep a cluster, on the Debian family.", pgClusterPresent),
		function.Define("postgres_cluster.absent", "Keep a cluster and its data deleted.", pgClusterAbsent),
		function.Define("postgres_initdb.present", "Keep a data folder initialized.", pgInitdb),
	)
}

type pgLogin struct {
	Database string `arg:"maintenance_db" doc:"The database to connect to."`
	postgres.SchemaLogin
}

func (l pgLogin) Open(ctx context.Context, e *env.Env) (*postgres.Session, error) {
	return l.To(l.Database).Open(ctx, e)
}

type pgArgs struct {
	named
	pgLogin
}

// pgState declares a state that works in a session.
func pgState[A postgres.Opener](
	name, doc string, run func(context.Context, *Env, *postgres.Session, A) (state.Result, error),
) *Func {
	return function.Define(name, doc, func(ctx context.Context, e *Env, a A) (state.Result, error) {
		s, err := a.Open(ctx, e.Env)
		if _, unreachable := errors.AsType[*postgres.UnreachableError](err); unreachable && e.Test {
			return uncheckable(err), nil
		} else if err != nil {
			return state.Result{}, err
		}
		defer s.Close()
		return run(ctx, e, s, a)
	})
}

// uncheckable is the result of a dry run that cannot reach its server, which an earlier state may be about to set up.
func uncheckable(err error) state.Result { return state.Would("This cannot be checked yet: %v", err) }

// settle returns done with one change if err is nil, and otherwise a failure that adds the cause to its comment.
func settle(err error, failed, done state.Result, key string, change any) (state.Result, error) {
	if err != nil {
		return state.Fail("%s: %v", failed.Comment, err), nil
	}
	return done.With(key, change), nil
}

// pgAbsent returns the state that drops a kind of object, such as Database.
func pgAbsent(
	label string, catalog postgres.Catalog,
) func(context.Context, *Env, *postgres.Session, pgArgs) (state.Result, error) {
	kind := either(catalog == postgres.Roles, "ROLE", strings.ToUpper(label))
	return func(ctx context.Context, e *Env, s *postgres.Session, a pgArgs) (state.Result, error) {
		return pgDrop(ctx, e, s, label, catalog, a.Name, func() error { return s.Drop(ctx, kind, a.Name) })
	}
}

func pgDrop(ctx context.Context, e *Env, s *postgres.Session, label string, catalog postgres.Catalog, name string,
	drop func() error,
) (state.Result, error) {
	if row, err := s.Find(ctx, catalog, name); row == nil {
		return state.OK("%s %s is not present%s so it cannot be removed", label, name,
			either(label == "Language", "", ",")), err
	} else if e.Test {
		return state.Would("%s %s is set to be removed", label, name), nil
	}
	return settle(drop(), state.Fail("%s %s failed to be removed", label, name),
		state.OK("%s %s has been removed", label, name), name, "Absent")
}

func pgDatabasePresent(ctx context.Context, e *Env, s *postgres.Session, a struct {
	pgArgs
	postgres.DatabaseSettings
}) (state.Result, error) {
	current, err := s.Find(ctx, postgres.Databases, a.Name)
	switch {
	case err != nil:
		return state.Result{}, err
	case current == nil && e.Test:
		return state.Would("Database %s is set to be created", a.Name), nil
	case current == nil:
		return settle(s.CreateDatabase(ctx, a.Name, a.DatabaseSettings),
			state.Fail("Failed to create database %s", a.Name),
			state.OK("The database %s has been created", a.Name), a.Name, "Present")
	}
	has := func(column, wanted string) bool { return wanted == "" || wanted == current.Text(column) }
	if fits, err := s.Fits(ctx, a.DatabaseSettings, current); !fits {
		return state.Fail("Database %s has wrong parameters which couldn't be changed on fly.", a.Name), err
	} else if has("Owner", a.Owner) && has("Tablespace", a.Tablespace) {
		return state.OK("Database %s is already present", a.Name), nil
	} else if e.Test {
		return state.Would("Database %s exists, but parameters need to be changed", a.Name), nil
	}
	return settle(s.AlterDatabase(ctx, a.Name, a.DatabaseSettings),
		state.Fail("Failed to change parameters for database %s", a.Name),
		state.OK("Parameters for database %s have been changed", a.Name), a.Name, "Parameters changed")
}

func pgTablespacePresent(ctx context.Context, e *Env, s *postgres.Session, a struct {
	pgArgs
	Directory string      `arg:"directory,required"`
	Options   *value.Dict `arg:"options"`
	Owner     string      `arg:"owner"`
}) (state.Result, error) {
	current, err := s.Find(ctx, postgres.Tablespaces, a.Name)
	switch {
	case err != nil:
		return state.Result{}, err
	case current == nil && e.Test:
		return state.Would("Tablespace %s is set to be created", a.Name), nil
	case current == nil:
		return settle(s.CreateTablespace(ctx, a.Name, a.Directory, a.Owner, a.Options),
			state.Fail("Failed to create tablespace %s", a.Name),
			state.OK("The tablespace %s has been created", a.Name), a.Name, "Present")
	case current.Text("Location") != filepath.Clean(a.Directory):
		return state.Fail("Tablespace %s is not at the right location. This is unfixable without dropping and "+
			"recreating the tablespace.", a.Name), nil
	}
	edit, changes := postgres.TablespaceEdit{Set: value.NewDict()}, value.NewDict()
	if a.Owner != "" && a.Owner != current.Text("Owner") {
		edit.NewOwner = a.Owner
		changes.Set("owner", a.Owner)
	}
	options := strings.Split(strings.Trim(current.Text("Opts"), "{}"), ",")
	for key, v := range a.Options.All() {
		if !slices.Contains(options, value.Str(key)+"="+value.Str(v)) {
			edit.Set.Set(key, v)
			changes.Set("options", edit.Set)
		}
	}
	if changes.Len() == 0 {
		return state.OK("Tablespace %s is already present", a.Name), nil
	} else if e.Test {
		return state.Would("Tablespace %s %s to be altered", a.Name, either(edit.Set.Len() > 0, "options", "owner")), nil
	}
	return settle(s.AlterTablespace(ctx, a.Name, edit), state.Fail("Failed to alter tablespace %s", a.Name),
		state.OK("Tablespace %s %s changed", a.Name, either(edit.Set.Len() > 0, "opts", "owner")), a.Name, changes)
}

type pgSchemaArgs struct {
	named
	Database string `arg:"dbname,required"`
	postgres.SchemaLogin
}

func (a pgSchemaArgs) Open(ctx context.Context, e *env.Env) (*postgres.Session, error) {
	return a.To(a.Database).Open(ctx, e)
}

func pgSchemaPresent(ctx context.Context, e *Env, s *postgres.Session, a struct {
	pgSchemaArgs
	Owner string `arg:"owner" doc:"As in Salt, it counts only when the schema is created."`
}) (state.Result, error) {
	if row, err := s.Find(ctx, postgres.Schemas, a.Name); row != nil || err != nil {
		return state.OK("Schema %s already exists in database %s", a.Name, a.Database), err
	} else if e.Test {
		return state.Would("Schema %s is set to be created in database %s.", a.Name, a.Database), nil
	}
	return settle(s.CreateSchema(ctx, a.Name, a.Owner),
		state.Fail("Failed to create schema %s in database %s", a.Name, a.Database),
		state.OK("Schema %s has been created in database %s", a.Name, a.Database), a.Name, "Present")
}

func pgSchemaAbsent(ctx context.Context, e *Env, s *postgres.Session, a pgSchemaArgs) (state.Result, error) {
	if row, err := s.Find(ctx, postgres.Schemas, a.Name); row == nil {
		return state.OK("Schema %s is not present in database %s, so it cannot be removed", a.Name, a.Database), err
	} else if e.Test {
		return state.Would("Schema %s is set to be removed from database %s", a.Name, a.Database), nil
	}
	return settle(s.Drop(ctx, "SCHEMA", a.Name), state.Fail("Schema %s failed to be removed", a.Name),
		state.OK("Schema %s has been removed from database %s", a.Name, a.Database), a.Name, "Absent")
}

func pgExtensionPresent(ctx context.Context, e *Env, s *postgres.Session, a struct {
	pgArgs
	postgres.Extension
}) (state.Result, error) {
	current, err := s.Find(ctx, postgres.Extensions, a.Name)
	statements := a.Statements(a.Name, current)
	done := either(current == nil, "Installed", "Upgraded")
	if err != nil || len(statements) == 0 {
		return state.OK("Extension %s is already present", a.Name), err
	} else if e.Test {
		return state.Would("Extension %s is set to be %s", a.Name, strings.ToLower(done)), nil
	}
	return settle(s.Exec(ctx, statements...),
		state.Fail("Failed to %s extension %s", either(current == nil, "install", "upgrade"), a.Name),
		state.OK("The extension %s has been %s", a.Name, strings.ToLower(done)), a.Name, done)
}

func pgExtensionAbsent(ctx context.Context, e *Env, s *postgres.Session, a struct {
	pgArgs
	postgres.ExtensionRemoval
}) (state.Result, error) {
	return pgDrop(ctx, e, s, "Extension", postgres.Extensions, a.Name, func() error {
		return s.DropExtension(ctx, a.Name, a.ExtensionRemoval)
	})
}

func pgLanguagePresent(ctx context.Context, e *Env, s *postgres.Session, a pgArgs) (state.Result, error) {
	if row, err := s.Find(ctx, postgres.Languages, a.Name); row != nil || err != nil {
		return state.OK("Language %s is already installed", a.Name), err
	} else if e.Test {
		return state.Would("Language %s is set to be installed", a.Name), nil
	}
	return settle(s.Exec(ctx, "CREATE LANGUAGE "+postgres.Ident(a.Name)),
		state.Fail("Failed to install language %s", a.Name),
		state.OK("Language %s has been installed", a.Name), a.Name, "Present")
}

func pgLanguageAbsent(ctx context.Context, e *Env, s *postgres.Session, a pgArgs) (state.Result, error) {
	return pgDrop(ctx, e, s, "Language", postgres.Languages, a.Name, func() error {
		return s.DropLanguage(ctx, a.Name)
	})
}

func pgClusterPresent(ctx context.Context, e *Env, c postgres.Cluster) (state.Result, error) {
	current, err := c.Find(ctx, e.Env, c.Port != "" || c.DataDir != "")
	port, dir := value.Str(current.Get("port")), current.Text("datadir")
	switch {
	case err != nil:
		return state.Result{}, err
	case current != nil && (cmp.Or(c.Port, port) != port || c.DataDir != "" && filepath.Clean(c.DataDir) != dir):
		return state.Fail("Cluster %s has wrong parameters which couldn't be changed on fly.", c), nil
	case current != nil:
		return state.OK("Cluster %s is already present", c), nil
	case e.Test:
		return state.Would("Cluster %s is set to be created", c), nil
	}
	return settle(c.Create(ctx, e.Env), state.Fail("Failed to create cluster %s", c),
		state.OK("The cluster %s has been created", c), c.String(), "Present")
}

func pgClusterAbsent(ctx context.Context, e *Env, c postgres.ClusterName) (state.Result, error) {
	if current, err := c.Find(ctx, e.Env, false); current == nil {
		return state.OK("Cluster %s is not present, so it cannot be removed", c), err
	} else if e.Test {
		return state.Would("Cluster %s is set to be removed", c), nil
	}
	return settle(c.Remove(ctx, e.Env, true), state.Fail("Cluster %s failed to be removed", c),
		state.OK("Cluster %s has been removed", c), c.Name, "Absent")
}

func pgInitdb(ctx context.Context, e *Env, d postgres.DataDir) (state.Result, error) {
	subject := "Postgres data directory " + d.Path
	if d.Exists() {
		return state.OK("%s is already present", subject), nil
	} else if e.Test {
		return state.Would("%s is set to be initialized", subject), nil
	}
	return settle(d.Init(ctx, e.Env), state.Fail("%s initialization failed", subject),
		state.OK("%s has been initialized", subject), d.Path, "Present")
}

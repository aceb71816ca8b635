package postgres

import (
	"context"
	"slices"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/env"
)

// Opener is arguments that say how to connect.
type Opener interface {
	Open(ctx context.Context, e *env.Env) (*Session, error)
}

// SchemaLogin is a [Login] under the names that states use, and the functions for schemas.
type SchemaLogin struct {
	RunAs    string `arg:"user" doc:"The system's user to connect as, on a local socket; by default postgres."`
	User     string `arg:"db_user"`
	Password string `arg:"db_password"`
	Host     string `arg:"db_host"`
	Port     string `arg:"db_port"`
}

// To returns the login to a database.
func (l SchemaLogin) To(database string) Login {
	return Login{User: l.User, Host: l.Host, Port: l.Port, Database: database, Password: l.Password, RunAs: l.RunAs}
}

// define declares a function that works in a session.
func define[A Opener, R any](name, doc string, run func(context.Context, *Session, A) (R, error)) *env.Func {
	return function.Define("postgres."+name, doc, func(ctx context.Context, e *env.Env, a A) (none R, _ error) {
		s, err := a.Open(ctx, e)
		if err != nil {
			return none, err
		}
		defer s.Close()
		return run(ctx, s, a)
	})
}

type nameArgs struct {
	Name string `arg:"name,required,alias=username,alias=groupname"`
}

func (a nameArgs) name() string { return a.Name }

type namedLogin struct {
	nameArgs
	Login
}

type namer interface {
	Opener
	name() string
}

// databaseFirst is a [Login] in the order of the functions for languages and privileges.
type databaseFirst struct {
	Database string `arg:"maintenance_db"`
	User     string `arg:"user"`
	Host     string `arg:"host"`
	Port     string `arg:"port"`
	Password string `arg:"password"`
	RunAs    string `arg:"runas"`
}

func (a databaseFirst) Open(ctx context.Context, e *env.Env) (*Session, error) {
	return Login{a.User, a.Host, a.Port, a.Database, a.Password, a.RunAs}.Open(ctx, e)
}

type languageArgs struct {
	nameArgs
	databaseFirst
}

type schemaListArgs struct {
	Database string `arg:"dbname,required"`
	SchemaLogin
}

func (a schemaListArgs) Open(ctx context.Context, e *env.Env) (*Session, error) {
	return a.To(a.Database).Open(ctx, e)
}

type schemaArgs struct {
	Database string `arg:"dbname,required"`
	nameArgs
	Owner string `arg:"owner,keyword"`
	SchemaLogin
}

func (a schemaArgs) Open(ctx context.Context, e *env.Env) (*Session, error) {
	return a.To(a.Database).Open(ctx, e)
}

func list[A Opener](c Catalog) func(context.Context, *Session, A) (*value.Dict, error) {
	return func(ctx context.Context, s *Session, _ A) (*value.Dict, error) {
		all, err := s.All(ctx, c)
		for name := range all.All() {
			all.Dict(name).Delete("Name")
		}
		return all, err
	}
}

func get[A namer](c Catalog) func(context.Context, *Session, A) (any, error) {
	return func(ctx context.Context, s *Session, a A) (any, error) {
		row, err := s.Find(ctx, c, a.name())
		if row == nil {
			return nil, err
		}
		row.Delete("Name")
		return row, err
	}
}

func exists[A namer](c Catalog) func(context.Context, *Session, A) (bool, error) {
	return func(ctx context.Context, s *Session, a A) (bool, error) {
		row, err := s.Find(ctx, c, a.name())
		return row != nil, err
	}
}

// unless runs do, but returns False if whether the object exists equals found.
func unless[A namer](
	found bool, c Catalog, do func(context.Context, *Session, A) error,
) func(context.Context, *Session, A) (bool, error) {
	return func(ctx context.Context, s *Session, a A) (bool, error) {
		if there, err := exists[A](c)(ctx, s, a); err != nil || there == found {
			return false, err
		}
		return true, do(ctx, s, a)
	}
}

func drop[A namer](c Catalog, kind string) func(context.Context, *Session, A) (bool, error) {
	return unless(false, c, func(ctx context.Context, s *Session, a A) error { return s.Drop(ctx, kind, a.name()) })
}

// Functions returns the postgres execution functions.
// Where Salt logs an error and returns False or nothing, these fail.
func Functions() []*env.Func {
	return slices.Concat(clusterFunctions(), roleFunctions(), databaseFunctions(), contentFunctions(), []*env.Func{
		define("version", "Return the server's version.", func(_ context.Context, s *Session, _ Login) (string, error) {
			return s.conn.ParameterStatus("server_version"), nil
		}),
		define("psql_query", "Run one statement, and return its rows as dicts of texts.",
			func(ctx context.Context, s *Session, a struct {
				Query string `arg:"query,required"`
				Login
				Write bool `arg:"write,keyword" doc:"Write although transactions are read-only by default."`
			}) ([]*value.Dict, error) {
				if a.Write {
					if err := s.Exec(ctx, "SET default_transaction_read_only = off"); err != nil {
						return nil, err
					}
				}
				return s.Query(ctx, a.Query)
			}),
	})
}

type roleArgs struct {
	namedLogin
	Role
	RolePassword any `arg:"rolepassword,keyword" doc:"The role's password or its hash; False for none."`
}

func roleFunctions() []*env.Func {
	create := func(canLogin bool) func(context.Context, *Session, roleArgs) (bool, error) {
		return unless(true, Roles, func(ctx context.Context, s *Session, a roleArgs) error {
			a.CanLogin = function.Some(a.CanLogin.Or(canLogin))
			return s.SaveRole(ctx, a.Name, a.Role, a.RolePassword, nil)
		})
	}
	grant := func(on bool) func(context.Context, *Session, grantArgs) (bool, error) {
		return func(ctx context.Context, s *Session, a grantArgs) (bool, error) {
			found, err := s.Check(ctx, a.Grant)
			if err != nil || on && found.Whole || !on && !found.Partly {
				return false, err
			}
			return true, s.Apply(ctx, a.Grant, found, on)
		}
	}
	return []*env.Func{
		define("user_list", "Return the roles.", func(ctx context.Context, s *Session, a struct {
			Login
			WithPassword bool `arg:"return_password,keyword"`
		}) (*value.Dict, error) {
			all, err := s.All(ctx, roles(a.WithPassword))
			for name := range all.All() {
				describeRole(all.Dict(name))
			}
			return all, err
		}),
		define("role_get", "Return a role, or None.", func(ctx context.Context, s *Session, a struct {
			namedLogin
			WithPassword bool `arg:"return_password,keyword"`
		}) (any, error) {
			role, err := s.FindRole(ctx, a.Name, a.WithPassword)
			if role == nil {
				return nil, err
			}
			return role, err
		}),
		define("user_exists", "Tell whether there is such a role.", exists[namedLogin](Roles)),
		define("user_create", "Create a role that may log in.", create(true)),
		define("group_create", "Create a role that may not log in.", create(false)),
		define("user_update", "Change a role.", func(ctx context.Context, s *Session, a roleArgs) (bool, error) {
			current, err := s.FindRole(ctx, a.Name, false)
			if current == nil {
				return false, err
			}
			return true, s.SaveRole(ctx, a.Name, a.Role, a.RolePassword, current)
		}).Alias("postgres.group_update"),
		define("user_remove", "Drop a role.", drop[namedLogin](Roles, "ROLE")).Alias("postgres.group_remove"),
		define("privileges_grant", "Grant privileges; return False if they are held.", grant(true)),
		define("privileges_revoke", "Revoke privileges; return False if none is held.", grant(false)),
		define("has_privileges", "Tell whether a role holds privileges.",
			func(ctx context.Context, s *Session, a grantArgs) (bool, error) {
				found, err := s.Check(ctx, a.Grant)
				return found.Whole, err
			}),
		define("privileges_list", "Return who holds which privileges on an object.",
			func(ctx context.Context, s *Session, a struct {
				nameArgs
				Type   string `arg:"object_type,required"`
				Schema string `arg:"prepend" default:"public"`
				databaseFirst
			}) (*value.Dict, error) {
				return s.listPrivileges(ctx, Grant{Object: a.Name, Type: a.Type, Schema: a.Schema})
			}),
	}
}

type grantArgs struct {
	Grant
	databaseFirst
}

type databaseArgs struct {
	namedLogin
	DatabaseSettings
}

func databaseFunctions() []*env.Func {
	return []*env.Func{
		define("db_list", "Return the databases.", list[Login](Databases)),
		define("db_exists", "Tell whether there is such a database.", exists[namedLogin](Databases)),
		define("db_create", "Create a database.",
			unless(true, Databases, func(ctx context.Context, s *Session, a databaseArgs) error {
				return s.CreateDatabase(ctx, a.Name, a.DatabaseSettings)
			})),
		define("db_alter", "Change a database's owner or tablespace.",
			func(ctx context.Context, s *Session, a databaseArgs) (bool, error) {
				return true, s.AlterDatabase(ctx, a.Name, a.DatabaseSettings)
			}),
		define("db_remove", "End a database's sessions, and drop it.", drop[namedLogin](Databases, "DATABASE")),
		define("tablespace_list", "Return the tablespaces.", list[Login](Tablespaces)),
		define("tablespace_exists", "Tell whether there is such a tablespace.", exists[namedLogin](Tablespaces)),
		define("tablespace_create", "Create a tablespace.", func(ctx context.Context, s *Session, a struct {
			nameArgs
			Location string      `arg:"location,required"`
			Options  *value.Dict `arg:"options"`
			Owner    string      `arg:"owner"`
			Login
		}) (bool, error) {
			return true, s.CreateTablespace(ctx, a.Name, a.Location, a.Owner, a.Options)
		}),
		define("tablespace_alter", "Change a tablespace.", func(ctx context.Context, s *Session, a struct {
			namedLogin
			TablespaceEdit
		}) (bool, error) {
			return true, s.AlterTablespace(ctx, a.Name, a.TablespaceEdit)
		}),
		define("tablespace_remove", "Drop a tablespace.", drop[namedLogin](Tablespaces, "TABLESPACE")),
	}
}

// contentFunctions are about what a database holds.
func contentFunctions() []*env.Func {
	return []*env.Func{
		define("schema_list", "Return the schemas of a database.", list[schemaListArgs](Schemas)),
		define("schema_get", "Return a schema, or None.", get[schemaArgs](Schemas)),
		define("schema_exists", "Tell whether there is such a schema.", exists[schemaArgs](Schemas)),
		define("schema_create", "Create a schema.",
			unless(true, Schemas, func(ctx context.Context, s *Session, a schemaArgs) error {
				return s.CreateSchema(ctx, a.Name, a.Owner)
			})),
		define("schema_remove", "Drop an empty schema.", drop[schemaArgs](Schemas, "SCHEMA")),
		define("language_list", "Return the languages of a database.",
			func(ctx context.Context, s *Session, _ databaseFirst) (*value.Dict, error) {
				all, err := s.All(ctx, Languages)
				for _, name := range all.Keys() {
					all.Set(name, name)
				}
				return all, err
			}),
		define("language_exists", "Tell whether a database has a language.", exists[languageArgs](Languages)),
		define("language_create", "Add a language.",
			unless(true, Languages, func(ctx context.Context, s *Session, a languageArgs) error {
				return s.Exec(ctx, "CREATE LANGUAGE "+Ident(a.Name))
			})),
		define("language_remove", "Drop a language.",
			unless(false, Languages, func(ctx context.Context, s *Session, a languageArgs) error {
				return s.DropLanguage(ctx, a.Name)
			})),
		define("available_extensions", "Return the extensions that the server has.", list[Login](availableExtensions)),
		define("installed_extensions", "Return the extensions of a database.", list[Login](Extensions)),
		define("get_available_extension", "Return an extension that the server has, or None.",
			get[namedLogin](availableExtensions)),
		define("get_installed_extension", "Return an extension of a database, or None.", get[namedLogin](Extensions)),
		define("is_available_extension", "Tell whether the server has an extension.",
			exists[namedLogin](availableExtensions)),
		define("is_installed_extension", "Tell whether a database has an extension.", exists[namedLogin](Extensions)),
		define("create_extension", "Install, move or upgrade an extension.",
			func(ctx context.Context, s *Session, a struct {
				nameArgs
				Extension
				Login
			}) (bool, error) {
				current, err := s.Find(ctx, Extensions, a.Name)
				if err != nil {
					return false, err
				}
				return true, s.Exec(ctx, a.Statements(a.Name, current)...)
			}),
		define("drop_extension", "Drop an extension.", func(ctx context.Context, s *Session, a struct {
			nameArgs
			ExtensionRemoval
			Login
		}) (bool, error) {
			return true, s.DropExtension(ctx, a.Name, a.ExtensionRemoval)
		}),
	}
}

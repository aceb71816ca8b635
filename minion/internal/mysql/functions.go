package mysql

import (
	"context"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/env"
	"github.com/natron-salt/natron/minion/internal/fsedit"
)

// Opener is arguments that say how to connect.
type Opener interface {
	Open(ctx context.Context, e *env.Env) (*Session, error)
}

// define declares a function that works in a session.
func define[A Opener, R any](name, doc string, run func(context.Context, *Session, A) (R, error)) *env.Func {
	return function.Define("mysql."+name, doc, func(ctx context.Context, e *env.Env, a A) (none R, _ error) {
		s, err := a.Open(ctx, e)
		if err != nil {
			return none, err
		}
		defer s.Close()
		return run(ctx, s, a)
	})
}

type nameArgs struct {
	Name string `arg:"name,required"`
	Login
}

type databaseArgs struct {
	Database
	Login
}

type userArgs struct {
	Name string `arg:"user,required"`
	Host string `arg:"host" default:"localhost"`
	Login
}

func (a userArgs) account() Account { return Account{a.Name, a.Host} }

type credentialArgs struct {
	userArgs
	Credentials
}

func (a credentialArgs) Open(ctx context.Context, e *env.Env) (*Session, error) {
	return a.OpenFor(ctx, e, a.Name, a.Password)
}

type grantArgs struct {
	Grant
	Login
}

// Functions returns the mysql execution functions. Where Salt logs an error and returns False or nothing, these fail.
func Functions() []*env.Func {
	pairs := func(query string) func(context.Context, *Session, Login) (*value.Dict, error) {
		return func(ctx context.Context, s *Session, _ Login) (*value.Dict, error) {
			table, err := s.Query(ctx, query)
			all := value.NewDict()
			for _, row := range table.Rows {
				all.Set(row[0], row[1])
			}
			return all, err
		}
	}
	rows := func(query string) func(context.Context, *Session, Login) ([]*value.Dict, error) {
		return func(ctx context.Context, s *Session, _ Login) ([]*value.Dict, error) {
			table, err := s.Query(ctx, query)
			return table.Dicts(), err
		}
	}
	return slices.Concat(databaseFunctions(), accountFunctions(), []*env.Func{
		define("version", "Return the server's version.", func(_ context.Context, s *Session, _ Login) (string, error) {
			return s.version, nil
		}),
		define("status", "Return the server's counters.", pairs("SHOW STATUS")),
		define("showvariables", "Return the session's variables.", rows("SHOW VARIABLES")),
		define("showglobal", "Return the server's variables.", rows("SHOW GLOBAL VARIABLES")),
		define("processlist", "Return the server's sessions.", rows("SHOW FULL PROCESSLIST")),
		define("user_list", "Return the accounts.", rows("SELECT User, Host FROM mysql.user")),
		function.Define("mysql.query", "Run a statement in a database.", func(ctx context.Context, e *env.Env, a struct {
			In    string `arg:"database,required"`
			Query string `arg:"query,required"`
			Login
		}) (*value.Dict, error) {
			return a.Run(ctx, e, a.In, a.Query, false)
		}),
		function.Define("mysql.file_query", "Run the statements of a file, and return the last result.",
			func(ctx context.Context, e *env.Env, a struct {
				In   string `arg:"database,required"`
				File string `arg:"file_name,required"`
				Login
			}) (*value.Dict, error) {
				script, err := ReadScript(ctx, e, a.File, e.SaltenvOr(""))
				if err != nil {
					return nil, err
				}
				a.ClientFlags = append(a.ClientFlags, "multi_statements")
				return a.Run(ctx, e, a.In, script, false)
			}),
		function.Define("mysql.verify_login", "Tell whether a user can log in.",
			func(ctx context.Context, e *env.Env, a struct {
				Name   string `arg:"user,required"`
				Secret string `arg:"password"`
				Login
			}) (bool, error) {
				login, err := a.complete(ctx, e)
				if err != nil {
					return false, err
				}
				login.LoginUser, login.LoginPassword = a.Name, a.Secret
				s, err := login.connect(ctx)
				if err == nil {
					s.Close()
				} else if Is(err, Unreachable) {
					return false, err
				}
				return err == nil, nil
			}),
	})
}

// Run runs the user's own statements in a database, in a session of their own.
func (l Login) Run(
	ctx context.Context, e *env.Env, database, statements string, rowsAsDicts bool,
) (*value.Dict, error) {
	l.DB = database
	s, err := l.Open(ctx, e)
	if err != nil {
		return nil, err
	}
	defer s.Close()
	return s.Report(ctx, statements, rowsAsDicts)
}

// ReadScript returns the statements in a local file, or in one at a URL.
func ReadScript(ctx context.Context, e *env.Env, location, saltenv string) (text string, err error) {
	if strings.Contains(location, "://") {
		text, _, err = e.Files.Text(ctx, location, saltenv)
	} else {
		text, err = fsedit.ReadText(location)
	}
	return strings.TrimSpace(strings.TrimPrefix(text, "\ufeff")), err
}

func databaseFunctions() []*env.Func {
	return []*env.Func{
		define("db_list", "Return the names of the databases.",
			func(ctx context.Context, s *Session, _ Login) ([]string, error) {
				table, err := s.Query(ctx, "SHOW DATABASES")
				return table.firstColumn(), err
			}),
		define("db_tables", "Return the names of a database's tables.",
			func(ctx context.Context, s *Session, a nameArgs) ([]string, error) {
				table, err := s.Query(ctx, "SHOW TABLES IN "+Ident(a.Name))
				return table.firstColumn(), err
			}),
		define("db_get", "Return a database's character set and collation.",
			func(ctx context.Context, s *Session, a nameArgs) (*value.Dict, error) {
				found, err := s.FindDatabase(ctx, a.Name)
				return found.Clone(), err
			}),
		define("db_exists", "Tell whether there is such a database.",
			func(ctx context.Context, s *Session, a nameArgs) (bool, error) {
				found, err := s.FindDatabase(ctx, a.Name)
				return found != nil, err
			}),
		define("db_create", "Create a database; return False if it is there.",
			func(ctx context.Context, s *Session, a databaseArgs) (bool, error) {
				if found, err := s.FindDatabase(ctx, a.Name); found != nil || err != nil {
					return false, err
				}
				return true, s.SaveDatabase(ctx, "CREATE", a.Database)
			}),
		define("alter_db", "Change a database's character set or collation.",
			func(ctx context.Context, s *Session, a databaseArgs) (bool, error) {
				return true, s.SaveDatabase(ctx, "ALTER", a.Database)
			}),
		define("db_remove", "Drop a database; return False if it is missing.",
			func(ctx context.Context, s *Session, a nameArgs) (bool, error) {
				if found, err := s.FindDatabase(ctx, a.Name); found == nil {
					return false, err
				}
				return true, s.DropDatabase(ctx, a.Name)
			}),
	}
}

func accountFunctions() []*env.Func {
	save := func(isNew bool) func(context.Context, *Session, credentialArgs) (bool, error) {
		return func(ctx context.Context, s *Session, a credentialArgs) (bool, error) {
			row, err := s.FindAccount(ctx, a.account())
			if err != nil || (row == nil) != isNew {
				return false, err
			} else if err := a.Validate(); err != nil {
				return false, err
			}
			return true, s.SaveAccount(ctx, a.account(), a.Credentials, row)
		}
	}
	return []*env.Func{
		define("user_create", "Create an account; return False if it is there.", save(true)),
		define("user_chpass", "Change an account's password; return False if it is missing.", save(false)),
		define("user_exists", "Tell whether there is such an account, with the password if one is given.",
			func(ctx context.Context, s *Session, a credentialArgs) (bool, error) {
				row, err := s.FindAccount(ctx, a.account())
				matches, _ := a.Match(row)
				return row != nil && (matches || a.Empty() && !a.Passwordless), err
			}),
		define("user_info", "Return an account's row in mysql.user, or None.",
			func(ctx context.Context, s *Session, a userArgs) (any, error) {
				row, err := s.FindAccount(ctx, a.account())
				if row == nil {
					return nil, err
				}
				return row, nil
			}),
		define("user_remove", "Drop an account; return False if it is missing.",
			func(ctx context.Context, s *Session, a userArgs) (bool, error) {
				if row, err := s.FindAccount(ctx, a.account()); row == nil {
					return false, err
				}
				return true, s.DropAccount(ctx, a.account())
			}),
		define("user_grants", "Return an account's grants, or False if it is missing.",
			func(ctx context.Context, s *Session, a userArgs) (any, error) {
				lines, err := s.shownGrants(ctx, a.account())
				if lines == nil {
					return false, err
				}
				return lines, nil
			}),
		define("grant_exists", "Tell whether an account holds privileges.",
			func(ctx context.Context, s *Session, a grantArgs) (bool, error) {
				found, err := s.Check(ctx, a.Grant)
				return found.Whole, err
			}),
		define("grant_add", "Grant privileges.", func(ctx context.Context, s *Session, a grantArgs) (bool, error) {
			found, err := s.Check(ctx, a.Grant)
			if err != nil {
				return false, err
			}
			return true, s.Give(ctx, a.Grant, found)
		}),
		define("grant_revoke", "Revoke privileges; return False if none is held.",
			func(ctx context.Context, s *Session, a grantArgs) (bool, error) {
				found, err := s.Check(ctx, a.Grant)
				if err != nil || !found.Partly {
					return false, err
				}
				return true, s.Revoke(ctx, a.Grant, found, false)
			}),
	}
}

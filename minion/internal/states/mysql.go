package states

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/state"
	"github.com/natron-salt/natron/minion/internal/env"
	"github.com/natron-salt/natron/minion/internal/mysql"
)

func mysqlStates() []*Func {
	return append(mysqlQueryStates(),
		mysqlState("mysql_database.present", "Keep a database.", mysqlDatabasePresent),
		mysqlState("mysql_database.absent", "Keep a database dropped.", mysqlDatabaseAbsent),
		mysqlState("mysql_user.present", "Keep an account, with its password.", mysqlUserPresent),
		mysqlState("mysql_user.absent", "Keep an account dropped.", mysqlUserAbsent),
		mysqlState("mysql_grants.present", "Keep privileges granted to an account.", mysqlGrantsPresent),
		mysqlState("mysql_grants.absent", "Keep privileges revoked from an account.", mysqlGrantsAbsent),
	)
}

// mysqlState declares a state that works in a session.
func mysqlState[A mysql.Opener](
	name, doc string, run func(context.Context, *Env, *mysql.Session, A) (state.Result, error),
) *Func {
	return function.Define(name, doc, func(ctx context.Context, e *Env, a A) (state.Result, error) {
		s, err := a.Open(ctx, e.Env)
		if mysql.Is(err, mysql.Unreachable) && e.Test {
			return uncheckable(err), nil
		} else if err != nil {
			return state.Result{}, err
		}
		defer s.Close()
		return run(ctx, e, s, a)
	})
}

// mysqlSettle is settle with the cause in brackets, as Salt's mysql states have it.
func mysqlSettle(err error, failed, done state.Result, key string, change any) (state.Result, error) {
	if err != nil {
		return state.Fail("%s (%v)", failed.Comment, err), nil
	}
	return done.With(key, change), nil
}

func mysqlDatabasePresent(ctx context.Context, e *Env, s *mysql.Session, a struct {
	mysql.Database
	mysql.Login
}) (state.Result, error) {
	before, err := s.FindDatabase(ctx, a.Name)
	switch {
	case err != nil:
		return state.Result{}, err
	case before == nil && e.Test:
		return state.Would("Database %s is not present and needs to be created", a.Name), nil
	case before == nil:
		return mysqlSettle(s.SaveDatabase(ctx, "CREATE", a.Database),
			state.Fail("Failed to create database %s", a.Name),
			state.OK("The database %s has been created", a.Name), a.Name, "Present")
	}
	differs := func(wanted, key string) bool { // newer servers call utf8 utf8mb3
		normal := func(name string) string { return strings.Replace(strings.ToLower(name), "utf8mb3", "utf8", 1) }
		return wanted != "" && normal(wanted) != normal(before.Text(key))
	}
	result := state.OK("Database %s is already present", a.Name)
	newSet, newCollation := differs(a.CharacterSet, "character_set"), differs(a.Collation, "collate")
	if newSet {
		result.Comment = fmt.Sprintf("Database character set %s != %s needs to be updated", a.CharacterSet,
			before.Text("character_set"))
	}
	if newCollation {
		result.Comment += fmt.Sprintf("\nDatabase collate %s != %s needs to be updated", a.Collation,
			before.Text("collate"))
	}
	if !newSet && !newCollation {
		return result, nil
	} else if e.Test {
		return state.Would("%s%s", result.Comment,
			either(newCollation, "", "\nDatabase "+a.Name+" is going to be updated")), nil
	} else if err := s.SaveDatabase(ctx, "ALTER", a.Database); err != nil {
		return state.Fail("Failed to update database %s (%v)", a.Name, err), nil
	}
	after, err := s.FindDatabase(ctx, a.Name)
	for _, key := range []string{"collate", "character_set"} {
		if before.Text(key) != after.Text(key) {
			result = result.With(key, map[string]string{"before": before.Text(key), "now": after.Text(key)})
		}
	}
	return result, err
}

func mysqlDatabaseAbsent(ctx context.Context, e *Env, s *mysql.Session, a struct {
	named
	mysql.Login
}) (state.Result, error) {
	if found, err := s.FindDatabase(ctx, a.Name); found == nil {
		return state.OK("Database %s is not present, so it cannot be removed", a.Name), err
	} else if e.Test {
		return state.Would("Database %s is present and needs to be removed", a.Name), nil
	}
	return mysqlSettle(s.DropDatabase(ctx, a.Name), state.Fail("Unable to remove database %s", a.Name),
		state.OK("Database %s has been removed", a.Name), a.Name, "Absent")
}

type mysqlAccountArgs struct {
	named
	Host string `arg:"host" default:"localhost"`
	mysql.Login
}

func (a mysqlAccountArgs) account() mysql.Account {
	return mysql.Account{User: a.Name, Host: a.Host}
}

type mysqlUserArgs struct {
	mysqlAccountArgs
	mysql.Credentials
}

func (a mysqlUserArgs) Open(ctx context.Context, e *env.Env) (*mysql.Session, error) {
	if err := a.Validate(); err != nil {
		return nil, err
	}
	return a.OpenFor(ctx, e, a.Name, a.Password)
}

func mysqlUserPresent(ctx context.Context, e *Env, s *mysql.Session, a mysqlUserArgs) (state.Result, error) {
	account, wanted := a.account(), a.Credentials
	row, err := s.FindAccount(ctx, account)
	matches, sure := wanted.Match(row)
	open := either(wanted.Passwordless && wanted.Empty(), " with passwordless login", "")
	how, change := open+either(wanted.UnixSocket, " using unix_socket", ""), either(wanted.Empty(),
		"cleared", "changed")
	switch {
	case err != nil:
		return state.Result{}, err
	case row == nil && e.Test:
		return state.Would("User %s is set to be added%s", account, how), nil
	case row == nil:
		return mysqlSettle(s.SaveAccount(ctx, account, wanted, nil), state.Fail("Failed to create user %s", account),
			state.OK("The user %s has been added%s", account, how), a.Name, "Present")
	case !sure:
		return state.OK("User %s is already present. Unable to verify password.", account), nil
	case matches && wanted.Empty():
		return state.OK("User %s is already present%s", account, open), nil
	case matches:
		return state.OK("User %s is already present with the desired password%s", account,
			either(wanted.Password == "", " hash", "")), nil
	case e.Test:
		return state.Would("Password for user %s is set to be %s", account, change), nil
	}
	return mysqlSettle(s.SaveAccount(ctx, account, wanted, row),
		state.Fail("Failed to %s password for user %s", either(wanted.Empty(), "clear", "change"), account),
		state.OK("Password for user %s has been %s", account, change), a.Name, "Updated")
}

func mysqlUserAbsent(ctx context.Context, e *Env, s *mysql.Session, a mysqlAccountArgs) (state.Result, error) {
	if row, err := s.FindAccount(ctx, a.account()); row == nil {
		return state.OK("User %s is not present, so it cannot be removed", a.account()), err
	} else if e.Test {
		return state.Would("User %s is set to be removed", a.account()), nil
	}
	return mysqlSettle(s.DropAccount(ctx, a.account()), state.Fail("Unable to remove user %s", a.account()),
		state.OK("User %s has been removed", a.account()), a.Name, "Absent")
}

type mysqlGrantArgs struct {
	named
	mysql.Grant
	mysql.Login
}

func mysqlGrantsPresent(ctx context.Context, e *Env, s *mysql.Session, a struct {
	mysqlGrantArgs
	RevokeFirst bool `arg:"revoke_first" doc:"Also revoke the account's other privileges on that database."`
}) (state.Result, error) {
	found, err := s.Check(ctx, a.Grant)
	revoke := a.RevokeFirst && found.More
	if err != nil || found.Whole && !revoke {
		return state.OK("Grant %s on %s to %s is already present", a.Privileges, a.On, a.Account()), err
	} else if e.Test {
		return state.Would("MySQL grant %s is set to be created", a.Name), nil
	}
	if revoke {
		err = s.Revoke(ctx, a.Grant, found, true)
	}
	return mysqlSettle(cmp.Or(s.Give(ctx, a.Grant, found), err),
		state.Fail(`Failed to execute: "GRANT %s ON %s TO %s"`, a.Privileges, a.On, a.Account()),
		state.OK("Grant %s on %s to %s has been added", a.Privileges, a.On, a.Account()), a.Name, "Present")
}

func mysqlGrantsAbsent(ctx context.Context, e *Env, s *mysql.Session, a mysqlGrantArgs) (state.Result, error) {
	found, err := s.Check(ctx, a.Grant)
	if err != nil || !found.Partly {
		return state.OK("Grant %s on %s to %s is not present, so it cannot be revoked", a.Privileges, a.On, a.Account()), err
	} else if e.Test {
		return state.Would("MySQL grant %s is set to be revoked", a.Name), nil
	}
	return mysqlSettle(s.Revoke(ctx, a.Grant, found, false),
		state.Fail("Unable to revoke grant %s on %s for %s", a.Privileges, a.On, a.Account()),
		state.OK("Grant %s on %s for %s has been revoked", a.Privileges, a.On, a.Account()), a.Name, "Absent")
}

package states

import (
	"cmp"
	"context"
	"strings"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/state"
	"github.com/natron-salt/natron/minion/internal/postgres"
)

func postgresRoleStates() []*Func {
	return []*Func{
		pgState("postgres_user.present", "Keep a role that may log in.", pgRolePresent("User")),
		pgState("postgres_user.absent", "Keep a role dropped.", pgAbsent("User", postgres.Roles)),
		pgState("postgres_group.present", "Keep a role that may not log in.", pgRolePresent("Group")),
		pgState("postgres_group.absent", "Keep a role dropped.", pgAbsent("Group", postgres.Roles)),
		pgState("postgres_privileges.present", "Keep privileges granted to a role.", pgPrivilegesPresent),
		pgState("postgres_privileges.absent", "Keep privileges revoked from a role.", pgPrivilegesAbsent),
	}
}

type pgRoleArgs struct {
	pgArgs
	postgres.Role
	RolePassword    any  `arg:"password" doc:"The role's password or its hash; False for none."`
	DefaultPassword any  `arg:"default_password" doc:"A password that is set only when the role is created."`
	RefreshPassword bool `arg:"refresh_password" doc:"Set the password at each run, where the server does not show its hash."`
}

// pgRolePresent returns the state for a User or a Group.
func pgRolePresent(label string) func(context.Context, *Env, *postgres.Session, pgRoleArgs) (state.Result, error) {
	noun := strings.ToLower(label)
	return func(ctx context.Context, e *Env, s *postgres.Session, a pgRoleArgs) (state.Result, error) {
		var password string
		if err := function.Convert(cmp.Or(a.RolePassword, a.DefaultPassword), &password); err != nil {
			return state.Fail("password %v", err), nil
		}
		current, err := s.FindRole(ctx, a.Name, a.RolePassword != nil && !a.RefreshPassword)
		switch {
		case err != nil:
			return state.Result{}, err
		case current == nil && e.Test:
			return state.Would("%s %s is set to be created", label, a.Name), nil
		case current == nil:
			a.CanLogin = function.Some(a.CanLogin.Or(label == "User"))
			return settle(s.SaveRole(ctx, a.Name, a.Role, cmp.Or(a.RolePassword, a.DefaultPassword), nil),
				state.Fail("Failed to create %s %s", noun, a.Name),
				state.OK("The %s %s has been created", noun, a.Name), a.Name, "Present")
		}
		changes, err := s.RoleChanges(ctx, a.Role, current)
		if err != nil {
			return state.Result{}, err
		}
		if a.RolePassword != nil && (a.RefreshPassword ||
			!a.HasPassword(a.Name, current.Text("password"), a.RolePassword)) {
			changes.Set("password", true)
		} else {
			a.RolePassword = nil
		}
		if changes.Len() == 0 {
			return state.OK("%s %s is already present", label, a.Name), nil
		} else if e.Test {
			return state.Would("%s %s is set to be updated", label, a.Name).With(a.Name, changes), nil
		}
		return settle(s.SaveRole(ctx, a.Name, a.Role, a.RolePassword, current),
			state.Fail("Failed to update %s %s", noun, a.Name), state.OK("The %s %s has been updated", noun, a.Name),
			a.Name, changes)
	}
}

type pgGrantArgs struct {
	postgres.Grant
	pgLogin
}

// shown returns what Salt's comments call the privileges.
func (a pgGrantArgs) shown() string { return cmp.Or(strings.Join(a.Privileges, ","), a.Object) }

func pgPrivilegesPresent(ctx context.Context, e *Env, s *postgres.Session, a pgGrantArgs) (state.Result, error) {
	found, err := s.Check(ctx, a.Grant)
	if err != nil || found.Whole {
		return state.OK("The requested privilege(s) are already set"), err
	} else if e.Test {
		return state.Would("The privilege(s): %s are set to be granted to %s", a.shown(), a.Role), nil
	}
	return settle(s.Apply(ctx, a.Grant, found, true),
		state.Fail("Failed to grant privilege(s): %s to %s", a.shown(), a.Role),
		state.OK("The privilege(s): %s have been granted to %s", a.shown(), a.Role), a.Role, "Present")
}

func pgPrivilegesAbsent(ctx context.Context, e *Env, s *postgres.Session, a pgGrantArgs) (state.Result, error) {
	found, err := s.Check(ctx, a.Grant)
	if err != nil || !found.Partly {
		return state.OK("The requested privilege(s) are not set so cannot be revoked"), err
	} else if e.Test {
		return state.Would("The privilege(s): %s are set to be revoked from %s", a.shown(), a.Role), nil
	}
	return settle(s.Apply(ctx, a.Grant, found, false),
		state.Fail("Failed to revoke privilege(s): %s from %s", a.shown(), a.Role),
		state.OK("The privilege(s): %s have been revoked from %s", a.shown(), a.Role), a.Role, "Absent")
}

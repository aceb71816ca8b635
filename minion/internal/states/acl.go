package states

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/state"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/acl"
	"github.com/natron-salt/natron/minion/internal/fsedit"
)

func aclStates() []*Func {
	return []*Func{
		function.Define("acl.present", "Keep an entry in a file's access control list.",
			func(ctx context.Context, e *Env, a struct {
				aclArgs
				Who string `arg:"acl_name" doc:"A user or group; by default the file's own."`
				aclGrant
			}) (state.Result, error) {
				return aclPresent(ctx, e, a.aclArgs, a.aclGrant, []string{a.Who}, false)
			}),
		function.Define("acl.list_present", "Keep the entries of several users or groups.",
			func(ctx context.Context, e *Env, a struct {
				aclArgs
				Who []string `arg:"acl_names"`
				aclGrant
			}) (state.Result, error) {
				return aclPresent(ctx, e, a.aclArgs, a.aclGrant, a.Who, true)
			}),
		function.Define("acl.absent", "Keep an entry out of a file's access control list.",
			func(ctx context.Context, e *Env, a struct {
				aclArgs
				Who   string `arg:"acl_name"`
				Perms string `arg:"perms" doc:"Accepted; the entry goes whatever it grants."`
			}) (state.Result, error) {
				return aclAbsent(ctx, e, a.aclArgs, []string{a.Who})
			}),
		function.Define("acl.list_absent", "Keep the entries of several users or groups out.",
			func(ctx context.Context, e *Env, a struct {
				aclArgs
				Who []string `arg:"acl_names"`
			}) (state.Result, error) {
				return aclAbsent(ctx, e, a.aclArgs, a.Who)
			}),
	}
}

type aclArgs struct {
	named
	Type    string `arg:"acl_type,required" doc:"user, group, mask or other, perhaps after default:."`
	Recurse bool   `arg:"recurse"`
}

type aclGrant struct {
	Perms string `arg:"perms" doc:"Such as rwx. X is execute for folders, and for files that are executable already."`
	Force bool   `arg:"force" doc:"When there is a change to make, first remove every other entry."`
}

const aclInOrder = "Permissions are in the desired state"

func (a aclArgs) subjects(names []string) (subjects []acl.Subject, err error) {
	if !fsedit.Exists(a.Name) {
		return nil, fmt.Errorf("%s does not exist", a.Name)
	}
	for _, name := range names {
		subject, err := acl.ParseSubject(a.Type, name)
		if err != nil {
			return nil, err
		}
		subjects = append(subjects, subject)
	}
	return subjects, nil
}

// aclPresent words its result as Salt's list_present does if asList is true.
func aclPresent(
	ctx context.Context, e *Env, a aclArgs, grant aclGrant, names []string, asList bool,
) (state.Result, error) {
	subjects, err := a.subjects(names)
	if err != nil {
		return state.Result{}, err
	}
	wish, err := acl.ParseWish(grant.Perms)
	if err != nil {
		return state.Result{}, err
	}
	top, err := acl.Read(a.Name)
	if err != nil {
		return state.Result{}, err
	} else if len(subjects) > 0 && subjects[0].Default && !top.IsDir() {
		return state.Fail("%s is not a folder, and only folders have default entries", a.Name), nil
	}
	var lacking acl.Subject
	due, err := acl.Any(a.Name, a.Recurse, func(f *acl.File) bool {
		return slices.ContainsFunc(subjects, func(s acl.Subject) bool {
			lacking = s
			return !f.Grants(s, wish)
		})
	})
	if err != nil || !due {
		return state.OK(aclInOrder), err
	}
	who := strings.Join(names, ", ")
	shown := either(asList, value.Repr(value.StringList(names)), who)
	side := func(perms any) *value.Dict { return value.NewDict("acl_name", who, "acl_type", a.Type, "perms", perms) }
	result := either(e.Test,
		state.Would("New permissions will be applied for %s: %s", shown, grant.Perms),
		state.OK("Applied new permissions for %s", who)).With("new", side(grant.Perms))
	if old, listed := top.Perms(lacking); listed {
		oldText := either(asList, fmt.Sprint(int(old)), old.String())
		result = either(e.Test,
			state.Would("Updated permissions will be applied for %s: %s -> %s", shown, oldText, grant.Perms),
			state.OK("Updated permissions for %s", shown)).
			With("new", side(either[any](asList, int(wish.Perms), grant.Perms)), "old", side(oldText))
	}
	if e.Test {
		return result, nil
	}
	if grant.Force {
		err = acl.Wipe(ctx, e.Env, a.Recurse, a.Name)
	}
	if err == nil {
		err = acl.Grant(ctx, e.Env, subjects, wish, a.Recurse, a.Name)
	}
	if err != nil {
		return state.Fail("Error updating permissions for %s: %v", shown, err), nil
	}
	return result, nil
}

func aclAbsent(ctx context.Context, e *Env, a aclArgs, names []string) (state.Result, error) {
	subjects, err := a.subjects(names)
	var due []acl.Subject
	var dueNames []string
	for i, subject := range subjects {
		listed, err := acl.Any(a.Name, a.Recurse, func(f *acl.File) bool {
			_, listed := f.Perms(subject)
			return listed
		})
		if err != nil {
			return state.Result{}, err
		} else if listed {
			due, dueNames = append(due, subject), append(dueNames, names[i])
		}
	}
	if len(due) == 0 {
		return state.OK(aclInOrder), err
	} else if e.Test {
		return state.Would("Removing permissions"), nil
	}
	old := value.NewDict("acl_name", strings.Join(dueNames, ", "), "acl_type", a.Type)
	return state.OK("Removing permissions").With("old", old), acl.Revoke(ctx, e.Env, due, a.Recurse, a.Name)
}

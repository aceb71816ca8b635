package states

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/natron-salt/natron/internal/lang/state"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/account"
	"github.com/natron-salt/natron/minion/internal/users"
)

type groupArgs struct {
	users.NewGroup
	Add     []string `arg:"addusers" doc:"Users who must be members."`
	Delete  []string `arg:"delusers" doc:"Users who must not be."`
	Members []string `arg:"members" doc:"The exact members."`
}

func (a groupArgs) edits(ctx context.Context, e *Env, have account.Group) (edits []accountEdit) {
	// A member from a directory has several spellings, and the group may list another than the state does.
	listed := sync.OnceValue(func() []string { return account.UserNames(have.Members) })
	asListed := func(names []string) []string {
		spelled := account.UserNames(names)
		for i, name := range spelled {
			if at := slices.Index(listed(), name); at >= 0 {
				spelled[i] = have.Members[at]
			}
		}
		return spelled
	}
	a.Members, a.Add, a.Delete = asListed(a.Members), asListed(a.Add), asListed(a.Delete)
	if a.GID.Or(have.GID) != have.GID {
		flags := append([]string{"-g", strconv.Itoa(a.GID.Value)}, either(a.NonUnique, []string{"-o"}, nil)...)
		edits = append(edits, accountEdit{"gid", a.GID.Value, func() error { return users.Tool(ctx, e.Env, "groupmod", a.Name, flags...) }})
	}
	if a.Members != nil && len(without(a.Members, have.Members))+len(without(have.Members, a.Members)) > 0 {
		edits = append(edits, accountEdit{"members", a.Members, func() error { return users.Tool(ctx, e.Env, "gpasswd", a.Name, "-M", strings.Join(a.Members, ",")) }})
	}
	each := func(key, flag string, names []string) {
		if len(names) == 0 {
			return
		}
		edits = append(edits, accountEdit{key, names, func() (err error) {
			for i := 0; i < len(names) && err == nil; i++ {
				err = users.Tool(ctx, e.Env, "gpasswd", a.Name, flag, names[i])
			}
			return err
		}})
	}
	each("addusers", "-a", without(a.Add, have.Members))
	each("delusers", "-d", without(a.Delete, without(a.Delete, have.Members)))
	return edits
}

// undone returns the details that still differ.
func (a groupArgs) undone(ctx context.Context, e *Env) *value.Dict {
	have, _ := account.GroupNamed(a.Name)
	left := value.NewDict()
	for _, edit := range a.edits(ctx, e, have) {
		left.Set(edit.key, value.Of(edit.shown))
	}
	return left
}

func groupPresent(ctx context.Context, e *Env, a groupArgs) (state.Result, error) {
	if a.Members != nil && len(a.Add)+len(a.Delete) > 0 {
		return state.Fail(`Error: Conflicting options "members" with "addusers" and/or "delusers" can not be used together. `), nil
	} else if slices.ContainsFunc(a.Add, func(name string) bool { return slices.Contains(a.Delete, name) }) {
		return state.Fail("Error. Same user(s) can not be added and deleted simultaneously"), nil
	}
	if have, exists := account.GroupNamed(a.Name); exists {
		edits := a.edits(ctx, e, have)
		comment := "The following group attributes are set to be changed:\n" + describeEdits(edits)
		if len(edits) == 0 {
			return state.OK("Group %s is present and up to date", a.Name), nil
		} else if e.Test {
			return state.Would("%s", comment), nil
		} else if err := applyEdits(edits); err != nil {
			return state.Fail("%sSome changes could not be applied: %v", comment, err).With("Failed", a.undone(ctx, e)), nil
		}
		return state.OK("%s", comment).With("Final", "All changes applied successfully"), nil
	}
	if e.Test {
		return state.Would("Group %s set to be added", a.Name), nil
	} else if other, taken := account.GroupWithID(a.GID.Value); taken && a.GID.Set && !a.NonUnique {
		return state.Fail("Group %s is not present but gid %d is already taken by group %s", a.Name, a.GID.Value, other.Name), nil
	} else if err := users.AddGroup(ctx, e.Env, a.NewGroup); err != nil {
		return state.Fail("Failed to create new group %s: %v", a.Name, err), nil
	}
	result := state.OK("New group %s created", a.Name)
	created, _ := account.GroupNamed(a.Name)
	if err := applyEdits(a.edits(ctx, e, created)); err != nil {
		return state.Fail("Group %s has been created but, some changes could not be applied: %v", a.Name, err).With("Failed", a.undone(ctx, e)), nil
	}
	created, _ = account.GroupNamed(a.Name)
	return result.WithChanges(value.Of(users.GroupInfo(created)).(*value.Dict)), nil
}

func groupAbsent(ctx context.Context, e *Env, a named) (state.Result, error) {
	if groupMissing(a.Name) {
		return state.OK("Group not present"), nil
	} else if e.Test {
		return state.Would("Group %s is set for removal", a.Name), nil
	} else if err := users.Tool(ctx, e.Env, "groupdel", a.Name); err != nil {
		return state.Fail("Failed to remove group %s: %v", a.Name, err), nil
	}
	return state.OK("Removed group %s", a.Name).With(a.Name, ""), nil
}

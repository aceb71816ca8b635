package states

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/output"
	"github.com/natron-salt/natron/internal/lang/state"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/account"
	"github.com/natron-salt/natron/minion/internal/users"
)

const redacted = "XXX-REDACTED-XXX"

type userArgs struct {
	users.NewUser
	OptionalGroups  []string           `arg:"optional_groups" doc:"Groups to join if they exist."`
	RemoveGroups    bool               `arg:"remove_groups" default:"true" doc:"With groups, leave all others."`
	PersistHome     bool               `arg:"persist_home" doc:"Move the home's content when it changes."`
	Password        string             `arg:"password" doc:"A hash, or with hash_password plain text."`
	HashPassword    bool               `arg:"hash_password"`
	EnforcePassword bool               `arg:"enforce_password" default:"true" doc:"False sets the password only where there is none."`
	EmptyPassword   bool               `arg:"empty_password"`
	PasswordLock    function.Opt[bool] `arg:"password_lock"`
	Date            function.Opt[int]  `arg:"date" doc:"Day of the last password change, counted from 1970."`
	MinDays         function.Opt[int]  `arg:"mindays"`
	MaxDays         function.Opt[int]  `arg:"maxdays"`
	InactDays       function.Opt[int]  `arg:"inactdays"`
	WarnDays        function.Opt[int]  `arg:"warndays"`
	Expire          function.Opt[int]  `arg:"expire" doc:"Day on which the account expires, counted from 1970; -1 for never."`
	AllowUIDChange  bool               `arg:"allow_uid_change"`
	AllowGIDChange  bool               `arg:"allow_gid_change"`
	LoginClass      string             `arg:"loginclass" doc:"Accepted; it has a meaning only on BSD."`
}

func userStates() []*Func {
	return []*Func{
		function.Define("user.present", "Keep a user, with the given details.", userPresent).Lacks("local"),
		function.Define("user.absent", "Keep a user removed.", userAbsent).Lacks("local"),
		function.Define("group.present", "Keep a group, with the given members.", groupPresent).Lacks("local"),
		function.Define("group.absent", "Keep a group removed.", groupAbsent).Lacks("local"),
	}
}

// accountEdit is one detail of a user or group that differs, and what sets it right.
type accountEdit struct {
	key   string
	shown any
	apply func() error
}

func describeEdits(edits []accountEdit) string {
	var b strings.Builder
	for _, edit := range edits {
		fmt.Fprintf(&b, "%s: %s\n", edit.key, value.Str(value.Of(edit.shown)))
	}
	return b.String()
}

func applyEdits(edits []accountEdit) error {
	for _, edit := range edits {
		if err := edit.apply(); err != nil {
			return err
		}
	}
	return nil
}

func groupMissing(name string) bool {
	_, ok := account.GroupNamed(name)
	return !ok
}

func userPresent(ctx context.Context, e *Env, a userArgs) (state.Result, error) {
	for _, field := range []string{a.Fullname.Value, a.RoomNumber.Value, a.WorkPhone.Value, a.HomePhone.Value} {
		if strings.Contains(field, ",") {
			return state.Fail("Unsupported char ',' in %s", field), nil
		}
	}
	missing := slices.DeleteFunc(slices.Clone(a.Groups), func(name string) bool { return !groupMissing(name) })
	if len(missing) > 0 && !e.Test {
		return state.Fail("The following group(s) are not present: %s", strings.Join(missing, ",")), nil
	}
	a.RemoveGroups = a.RemoveGroups && (a.Groups != nil || len(a.OptionalGroups) > 0)
	a.Groups = account.GroupNames(slices.DeleteFunc(slices.Concat(a.Groups, a.OptionalGroups), groupMissing))
	slices.Sort(a.Groups)
	a.Groups = slices.Compact(a.Groups)
	shadow := users.ShadowOf(a.Name)
	if a.Password != "" && a.HashPassword {
		scheme, salt := "6", ""
		// The stored salt is used again, so that an unchanged password gives an unchanged hash.
		if parts := strings.Split(shadow.Password, "$"); len(parts) == 4 && slices.Contains([]string{"1", "5", "6"}, parts[1]) {
			scheme, salt = parts[1], parts[2]
		}
		var err error
		if a.Password, err = users.Hash(ctx, e.Env, a.Password, scheme, salt); err != nil {
			return state.Result{}, err
		}
	}

	before, exists := users.Lookup(a.Name)
	if !exists && e.Test {
		return state.Would("User %s set to be added%s", a.Name, either(len(missing) > 0, " (pending groups: "+strings.Join(missing, ",")+")", "")), nil
	} else if !exists {
		return a.create(ctx, e), nil
	}
	edits, err := a.detailEdits(ctx, e, before)
	edits = slices.Concat(edits, a.shadowEdits(ctx, e, shadow), a.commentEdits(ctx, e, before))
	switch {
	case err != nil:
		return state.Result{}, err
	case e.Test && len(edits)+len(missing) > 0:
		pending := either(len(missing) > 0, "groups (pending creation): "+strings.Join(missing, ",")+"\n", "")
		return state.Would("The following user attributes are set to be changed:\n%s%s", describeEdits(edits), pending), nil
	case len(edits) == 0:
		return state.OK("User %s is present and up to date", a.Name), nil
	}
	result := state.OK("Updated user %s", a.Name)
	if err := applyEdits(edits); err != nil {
		result = state.Fail("These values could not be changed: %v", err)
	}
	after, _ := users.Lookup(a.Name)
	for _, pair := range [][2]any{{before, after}, {shadow, users.ShadowOf(a.Name)}} {
		old := value.Of(pair[0]).(*value.Dict)
		for key, v := range value.Of(pair[1]).(*value.Dict).All() {
			if !value.Equal(old.Get(key), v) {
				result = result.With(key, either[any](key == "passwd", redacted, v))
			}
		}
	}
	if !result.Changed() && result.Status == state.Succeeded { // only the home was missing
		result = result.With("home", after.Home)
	}
	return result, nil
}

func (a userArgs) create(ctx context.Context, e *Env) state.Result {
	if err := users.Add(ctx, e.Env, a.NewUser); err != nil {
		return state.Fail("Failed to create new user %s: %v", a.Name, err)
	}
	info, _ := users.Lookup(a.Name)
	info.Home = either(a.CreateHome, info.Home, "")
	result := state.OK("New user %s created", a.Name).WithChanges(value.Of(info).(*value.Dict))
	a.EnforcePassword = true
	if err := applyEdits(a.shadowEdits(ctx, e, users.ShadowOf(a.Name))); err != nil {
		result.Status, result.Comment = state.Failed, fmt.Sprintf("User %s created but %v", a.Name, err)
	}
	if a.Password != "" || a.EmptyPassword {
		result = result.With("password", either(a.EmptyPassword, "", redacted))
	}
	for _, age := range a.ageing(users.Shadow{}) {
		if age.want.Set {
			result = result.With(age.key, age.want.Value)
		}
	}
	return result
}

func (a userArgs) detailEdits(ctx context.Context, e *Env, have users.Info) (edits []accountEdit, err error) {
	usermod := func(differs bool, key string, shown any, flags ...string) {
		if differs {
			edits = append(edits, accountEdit{key, shown, func() error { return users.Tool(ctx, e.Env, "usermod", a.Name, flags...) }})
		}
	}
	if a.UserGroup.Value && !groupMissing(a.Name) {
		a.GID = a.Name
	}
	oldPrimary, _ := account.GroupWithID(have.GID)
	primary := oldPrimary
	if gid, err := strconv.Atoi(a.GID); err == nil {
		primary, _ = account.GroupWithID(gid)
		primary.GID = gid
	} else if a.GID != "" {
		if primary, _ = account.GroupNamed(a.GID); primary.Name == "" {
			primary.GID = -1
		}
	}
	var refusals []string
	refuse := func(differs, allowed bool, id string, from, to any) {
		if differs && !allowed {
			refusals = append(refusals, fmt.Sprintf("Changing %[1]s (%v -> %v) not permitted, set allow_%[1]s_change to True to force this change. "+
				"Note that this will not change file ownership.", id, from, to))
		}
	}
	newUID, newGID := a.UID.Or(have.UID) != have.UID, primary.GID != have.GID
	refuse(newUID, a.AllowUIDChange, "uid", have.UID, a.UID.Value)
	refuse(newGID, a.AllowGIDChange, "gid", have.GID, a.GID)
	if len(refusals) > 0 {
		details, _ := output.Format("nested", value.StringList(refusals), output.Options{})
		return nil, fmt.Errorf("Encountered error checking for needed changes. Additional info follows:\n\n%s", details)
	}
	usermod(newUID, "uid", a.UID.Value, append([]string{"-u", strconv.Itoa(a.UID.Value)}, either(a.Unique, nil, []string{"-o"})...)...)
	usermod(newGID, "gid", a.GID, "-g", a.GID)

	// The primary group, and the user's own, are no further groups.
	wanted := without(a.Groups, []string{primary.Name})
	current := without(have.Groups, []string{primary.Name, oldPrimary.Name, either(slices.Contains(wanted, a.Name), "", a.Name)})
	if !a.RemoveGroups {
		wanted = slices.Sorted(slices.Values(slices.Concat(current, without(wanted, current))))
	}
	usermod(!slices.Equal(current, wanted), "groups", wanted, append([]string{"-G", strings.Join(wanted, ",")}, either(a.RemoveGroups, nil, []string{"-a"})...)...)

	home := cmp.Or(a.Home, have.Home)
	usermod(home != have.Home, "home", home, append([]string{"-d", home}, either(a.PersistHome, []string{"-m"}, nil)...)...)
	if _, err := os.Stat(home); err != nil && a.CreateHome {
		edits = append(edits, accountEdit{"homeDoesNotExist", home, func() error {
			if _, err := os.Stat(home); err == nil { // it has just been moved there
				return nil
			}
			owner, _ := account.UserNamed(a.Name)
			return cmp.Or(os.MkdirAll(home, 0o755), os.Lchown(home, owner.UID, owner.GID))
		}})
	}
	usermod(a.Shell != "" && a.Shell != have.Shell, "shell", a.Shell, "-s", a.Shell)
	return edits, nil
}

// commentEdits are those of the GECOS field.
func (a userArgs) commentEdits(ctx context.Context, e *Env, have users.Info) (edits []accountEdit) {
	for _, part := range []struct {
		key, have string
		want      function.Opt[string]
	}{{"fullname", have.Fullname, a.Fullname}, {"roomnumber", have.RoomNumber, a.RoomNumber}, {"workphone", have.WorkPhone, a.WorkPhone},
		{"homephone", have.HomePhone, a.HomePhone}, {"other", have.Other, a.Other}} {
		if part.want.Or(part.have) != part.have {
			edits = append(edits, accountEdit{part.key, part.want.Value, func() error { return users.Tool(ctx, e.Env, "usermod", a.Name, "-c", a.Over(have)) }})
		}
	}
	return edits
}

type ageSetting struct {
	key, flag string
	have      int
	want      function.Opt[int]
}

func (a userArgs) ageing(have users.Shadow) []ageSetting {
	a.Expire.Set = a.Expire.Value != 0 // as in Salt, 0 leaves it alone
	return []ageSetting{{"date", "-d", have.LastChange, a.Date}, {"mindays", "-m", have.Min, a.MinDays}, {"maxdays", "-M", have.Max, a.MaxDays},
		{"inactdays", "-I", have.Inactive, a.InactDays}, {"warndays", "-W", have.Warn, a.WarnDays}, {"expire", "-E", have.Expire, a.Expire}}
}

func (a userArgs) shadowEdits(ctx context.Context, e *Env, have users.Shadow) (edits []accountEdit) {
	tool := func(program string, flags ...string) func() error {
		return func() error { return users.Tool(ctx, e.Env, program, a.Name, flags...) }
	}
	stored, locked := have.Password, strings.HasPrefix(have.Password, "!")
	if a.PasswordLock.Value && stored != "!" {
		stored = strings.TrimPrefix(stored, "!")
	}
	if a.EmptyPassword && stored != "" {
		edits, locked = append(edits, accountEdit{"empty_password", true, tool("passwd", "-d")}), false
	} else if !a.EmptyPassword && a.Password != "" && stored != a.Password && (a.EnforcePassword || stored == "!" || stored == "!!") {
		edits = append(edits, accountEdit{"passwd", redacted, func() error { return users.SetPassword(ctx, e.Env, a.Name, a.Password) }})
		locked = strings.HasPrefix(a.Password, "!")
	}
	for _, age := range a.ageing(have) {
		// Setting a password moves the date.
		if age.want.Set && (age.want.Value != age.have || age.key == "date" && len(edits) > 0) {
			edits = append(edits, accountEdit{age.key, age.want.Value, tool("chage", age.flag, strconv.Itoa(age.want.Value))})
		}
	}
	if a.PasswordLock.Or(locked) != locked {
		edits = append(edits, accountEdit{"password_lock", !locked, tool("passwd", either(locked, "-u", "-l"))})
	}
	return edits
}

func userAbsent(ctx context.Context, e *Env, a struct {
	named
	Purge bool `arg:"purge" doc:"Remove the home too."`
	Force bool `arg:"force" doc:"Even if the user is logged in."`
}) (state.Result, error) {
	info, exists := users.Lookup(a.Name)
	if !exists {
		return state.OK("User %s is not present", a.Name), nil
	} else if e.Test {
		return state.Would("User %s set for removal", a.Name), nil
	} else if err := users.Delete(ctx, e.Env, a.Name, a.Purge, a.Force); err != nil {
		return state.Fail("Failed to remove user %s: %v", a.Name, err), nil
	}
	result := state.OK("Removed user %s", a.Name)
	for _, group := range info.Groups {
		if groupMissing(group) {
			result = result.With(group+" group", "removed")
		}
	}
	return result.With(a.Name, "removed"), nil
}

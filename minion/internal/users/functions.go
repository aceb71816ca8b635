package users

import (
	"context"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/account"
	"github.com/natron-salt/natron/minion/internal/env"
)

type nameArgs struct {
	Name string `arg:"name,required"`
}

// Functions returns the user, group and shadow execution functions.
func Functions() []*env.Func {
	functions := slices.Concat(userFunctions(), groupFunctions(), shadowFunctions())
	// Each of these is one flag of one tool.
	for _, s := range []struct{ name, what, program, flag string }{
		{"user.chuid", "a user's uid", "usermod", "-u"}, {"user.chgid", "a user's primary group", "usermod", "-g"},
		{"user.chshell", "a user's shell", "usermod", "-s"}, {"user.rename", "a user's name", "usermod", "-l"},
		{"group.chgid", "a group's gid", "groupmod", "-g"}, {"group.members", "a group's members, given with commas", "gpasswd", "-M"},
		{"shadow.set_date", "the day of the last password change", "chage", "-d"}, {"shadow.set_expire", "the day on which an account expires", "chage", "-E"},
		{"shadow.set_mindays", "the least days between password changes", "chage", "-m"}, {"shadow.set_maxdays", "the days for which a password holds", "chage", "-M"},
		{"shadow.set_warndays", "the days of warning", "chage", "-W"}, {"shadow.set_inactdays", "the days of grace", "chage", "-I"},
	} {
		functions = append(functions, function.Define(s.name, "Set "+s.what+".", func(ctx context.Context, e *env.Env, a struct {
			nameArgs
			Value string `arg:"value,required,alias=uid,alias=gid,alias=shell,alias=new_name,alias=members_list,alias=date,alias=expire,alias=mindays,alias=maxdays,alias=warndays,alias=inactdays" doc:"Salt's own name for it is accepted too."`
		}) (bool, error) {
			return true, Tool(ctx, e, s.program, a.Name, s.flag, a.Value)
		}))
	}
	return functions
}

func userFunctions() []*env.Func {
	return []*env.Func{
		function.Define("user.info", "Return a user's details, or {}.", func(_ context.Context, _ *env.Env, a nameArgs) (any, error) {
			if info, ok := Lookup(a.Name); ok {
				return info, nil
			}
			return value.NewDict(), nil
		}),
		function.Define("user.getent", "Return every user's details.", func(context.Context, *env.Env, function.None) (all []Info, _ error) {
			for _, u := range account.Users() {
				all = append(all, infoOf(u))
			}
			return all, nil
		}),
		function.Define("user.list_users", "Return the names of all users.", func(context.Context, *env.Env, function.None) (names []string, _ error) {
			for _, u := range account.Users() {
				names = append(names, u.Name)
			}
			slices.Sort(names)
			return names, nil
		}),
		function.Define("user.list_groups", "Return a user's groups.", func(_ context.Context, _ *env.Env, a nameArgs) ([]string, error) {
			info, _ := Lookup(a.Name)
			return info.Groups, nil
		}),
		function.Define("user.primary_group", "Return a user's primary group.", func(_ context.Context, _ *env.Env, a nameArgs) (string, error) {
			u, ok := account.UserNamed(a.Name)
			if !ok {
				return "", function.Invalid("User '%s' does not exist", a.Name)
			}
			group, _ := account.GroupWithID(u.GID)
			return group.Name, nil
		}),
		function.Define("user.add", "Add a user.", func(ctx context.Context, e *env.Env, u NewUser) (bool, error) { return true, Add(ctx, e, u) }).Lacks("root", "local"),
		function.Define("user.delete", "Remove a user.", func(ctx context.Context, e *env.Env, a struct {
			nameArgs
			Remove bool `arg:"remove" doc:"Remove the home too."`
			Force  bool `arg:"force"`
		}) (bool, error) {
			return true, Delete(ctx, e, a.Name, a.Remove, a.Force)
		}).Lacks("root", "local"),
		function.Define("user.chhome", "Set a user's home.", func(ctx context.Context, e *env.Env, a struct {
			nameArgs
			Home    string `arg:"home,required"`
			Persist bool   `arg:"persist" doc:"Move its content."`
		}) (bool, error) {
			f := Flags{"-d", a.Home}
			f.If(a.Persist, "-m")
			return true, Tool(ctx, e, "usermod", a.Name, f...)
		}),
		function.Define("user.chgroups", "Set a user's further groups.", func(ctx context.Context, e *env.Env, a struct {
			nameArgs
			Groups []string `arg:"groups,required,comma"`
			Append bool     `arg:"append"`
		}) (bool, error) {
			f := Flags{"-G", strings.Join(a.Groups, ",")}
			f.If(a.Append, "-a")
			return true, Tool(ctx, e, "usermod", a.Name, f...)
		}),
		function.Define("user.chfullname", "Set a user's full name.", func(ctx context.Context, e *env.Env, a struct {
			nameArgs
			Fullname string `arg:"fullname,required"`
		}) (bool, error) {
			info, _ := Lookup(a.Name)
			return true, Tool(ctx, e, "usermod", a.Name, "-c", Gecos{Fullname: function.Some(a.Fullname)}.Over(info))
		}),
	}
}

func groupFunctions() []*env.Func {
	type memberArgs struct {
		nameArgs
		User string `arg:"username,required"`
	}
	member := func(flag string) func(context.Context, *env.Env, memberArgs) (bool, error) {
		return func(ctx context.Context, e *env.Env, a memberArgs) (bool, error) {
			return true, Tool(ctx, e, "gpasswd", a.Name, flag, a.User)
		}
	}
	return []*env.Func{
		function.Define("group.info", "Return a group's details, or {}.", func(_ context.Context, _ *env.Env, a nameArgs) (any, error) {
			if group, ok := account.GroupNamed(a.Name); ok {
				return GroupInfo(group), nil
			}
			return value.NewDict(), nil
		}),
		function.Define("group.getent", "Return every group's details.", func(context.Context, *env.Env, function.None) (all []GroupInfo, _ error) {
			for _, group := range account.Groups() {
				all = append(all, GroupInfo(group))
			}
			return all, nil
		}),
		function.Define("group.add", "Add a group.", func(ctx context.Context, e *env.Env, g NewGroup) (bool, error) { return true, AddGroup(ctx, e, g) }).Lacks("root", "local"),
		function.Define("group.delete", "Remove a group.", func(ctx context.Context, e *env.Env, a nameArgs) (bool, error) {
			return true, Tool(ctx, e, "groupdel", a.Name)
		}),
		function.Define("group.adduser", "Add a user to a group.", member("-a")),
		function.Define("group.deluser", "Take a user out of a group.", member("-d")),
	}
}

func shadowFunctions() []*env.Func {
	passwd := func(flag string) func(context.Context, *env.Env, nameArgs) (bool, error) {
		return func(ctx context.Context, e *env.Env, a nameArgs) (bool, error) {
			return true, Tool(ctx, e, "passwd", a.Name, flag)
		}
	}
	return []*env.Func{
		function.Define("shadow.info", "Return a user's password hash and its ageing.", func(_ context.Context, _ *env.Env, a nameArgs) (Shadow, error) { return ShadowOf(a.Name), nil }),
		function.Define("shadow.del_password", "Empty a user's password.", passwd("-d")),
		function.Define("shadow.lock_password", "Lock a user's password.", passwd("-l")),
		function.Define("shadow.unlock_password", "Unlock a user's password.", passwd("-u")),
		function.Define("shadow.set_password", "Store a password hash.", func(ctx context.Context, e *env.Env, a struct {
			nameArgs
			Hash string `arg:"password,required"`
		}) (bool, error) {
			return true, SetPassword(ctx, e, a.Name, a.Hash)
		}),
		function.Define("shadow.gen_password", "Hash a password, with openssl.", func(ctx context.Context, e *env.Env, a struct {
			Password  string `arg:"password,required"`
			Salt      string `arg:"crypt_salt"`
			Algorithm string `arg:"algorithm" default:"sha512" doc:"sha512, sha256 or md5."`
		}) (string, error) {
			scheme, ok := map[string]string{"sha512": "6", "sha256": "5", "md5": "1"}[a.Algorithm]
			if !ok {
				return "", function.Invalid("Algorithm '%s' is not supported; use sha512, sha256 or md5", a.Algorithm)
			}
			return Hash(ctx, e, a.Password, scheme, a.Salt)
		}),
	}
}

package acl

import (
	"cmp"
	"context"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/account"
	"github.com/natron-salt/natron/minion/internal/env"
)

type filesArgs struct {
	Paths     []string `arg:"*args"`
	Recursive bool     `arg:"recursive"`
	RaiseErr  bool     `arg:"raise_err" doc:"Accepted; a failure is always an error."`
}

type subjectArgs struct {
	Type string `arg:"acl_type,required" doc:"user, group, mask or other, perhaps after default:."`
	Name string `arg:"acl_name"`
}

// Functions returns the acl execution functions.
func Functions() []*env.Func {
	return []*env.Func{
		function.Define("acl.getfacl", "Return the access control lists of files.", describeFiles),
		function.Define("acl.modfacl", "Add or change an entry.", modify),
		function.Define("acl.delfacl", "Remove an entry.", remove),
		function.Define("acl.wipefacls", "Remove every entry.",
			func(ctx context.Context, e *env.Env, a filesArgs) (bool, error) {
				return true, Wipe(ctx, e, a.Recursive, a.Paths...)
			}),
		function.Define("acl.version", "Return the version of getfacl.",
			func(ctx context.Context, e *env.Env, _ function.None) (string, error) {
				text, err := e.Output(ctx, "getfacl", "--version")
				return strings.TrimPrefix(text, "getfacl "), err
			}),
	}
}

func modify(ctx context.Context, e *env.Env, a struct {
	subjectArgs
	Perms string `arg:"perms"`
	filesArgs
}) (bool, error) {
	subject, err := ParseSubject(a.Type, a.Name)
	wish, wishErr := ParseWish(a.Perms)
	if err = cmp.Or(err, wishErr); err != nil {
		return false, err
	}
	return true, Grant(ctx, e, []Subject{subject}, wish, a.Recursive, a.Paths...)
}

func remove(ctx context.Context, e *env.Env, a struct {
	subjectArgs
	filesArgs
}) (bool, error) {
	subject, err := ParseSubject(a.Type, a.Name)
	if err != nil {
		return false, err
	}
	return true, Revoke(ctx, e, []Subject{subject}, a.Recursive, a.Paths...)
}

func describeFiles(_ context.Context, _ *env.Env, a filesArgs) (*value.Dict, error) {
	if len(a.Paths) == 0 {
		return nil, errNoFiles
	}
	described, names := value.NewDict(), accountNames{}
	for _, path := range a.Paths {
		_, err := Any(path, a.Recursive, func(f *File) bool {
			described.Set(f.Path, f.describe(names))
			return false
		})
		if err != nil {
			return nil, err
		}
	}
	return described, nil
}

// accountNames remembers the names of users and groups, by an entry's tag and id.
type accountNames map[entry]string

func (n accountNames) of(kind tag, id int) string {
	key := entry{tag: kind, id: id}
	if n[key] == "" && kind == namedUser {
		user, _ := account.UserWithID(id)
		n[key] = cmp.Or(user.Name, strconv.Itoa(id))
	} else if n[key] == "" {
		group, _ := account.GroupWithID(id)
		n[key] = cmp.Or(group.Name, strconv.Itoa(id))
	}
	return n[key]
}

// describe returns a file's lists in Salt's form.
func (f *File) describe(names accountNames) *value.Dict {
	ownerName, groupName := names.of(namedUser, int(f.stat.Uid)), names.of(namedGroup, int(f.stat.Gid))
	byKind := func(entries []entry) *value.Dict {
		lists := value.NewDict()
		for _, e := range entries {
			kind, name := "other", ""
			switch e.tag {
			case owner:
				kind, name = "user", ownerName
			case namedUser:
				kind, name = "user", names.of(e.tag, e.id)
			case owningGroup:
				kind, name = "group", groupName
			case namedGroup:
				kind, name = "group", names.of(e.tag, e.id)
			case mask:
				kind = "mask"
			}
			perms := value.NewDict("read", e.perms&4 != 0, "write", e.perms&2 != 0, "execute", e.perms&1 != 0)
			items, _ := value.Items(lists.Get(kind))
			item := value.NewDict(name, value.NewDict("permissions", perms, "octal", int(e.perms)))
			lists.Set(kind, value.NewList(append(items, item)...))
		}
		return lists
	}
	comment := value.NewDict("file", f.Path, "owner", ownerName, "group", groupName)
	described := value.NewDict("comment", comment)
	flags := []byte("---")
	for i, name := range []string{"suid", "sgid", "sticky"} {
		if f.stat.Mode&(unix.S_ISUID>>i) != 0 {
			flags[i] = "sst"[i]
			described.Set(name, true)
			comment.Set("flags", string(flags))
		}
	}
	described.Update(byKind(f.access))
	if f.defaults != nil {
		described.Set("defaults", byKind(f.defaults))
	}
	return described
}

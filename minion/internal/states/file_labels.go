package states

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/state"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/fsedit"
)

// labelArgs are what a managed file has besides its content, owner and mode.
type labelArgs struct {
	Attrs   function.Opt[string] `arg:"attrs" doc:"The exact attributes, as letters of chattr such as i."`
	SELinux *value.Dict          `arg:"selinux" doc:"Any of seuser, serole, setype and serange. semanage makes them last."`
}

// applyAttrs returns the change, as Salt reports it, or nil.
func (a labelArgs) applyAttrs(e *Env, path string) (*value.Dict, error) {
	if !a.Attrs.Set {
		return nil, nil
	}
	wanted, err := fsedit.ParseAttrs(a.Attrs.Value)
	if err != nil {
		return nil, err
	}
	old, differs, err := wanted.Apply(path, e.Test)
	if err != nil {
		return nil, fmt.Errorf("Failed to change attributes to %s: %w", a.Attrs.Value, err)
	}
	if !differs {
		return nil, nil
	}
	return value.NewDict("old", old.String(), "new", a.Attrs.Value), nil
}

const selinuxAttribute = "security.selinux"

// selinuxParts are the parts of a context, in order: the argument that sets each, and its name in the changes.
var selinuxParts = [4][2]string{{"seuser", "User"}, {"serole", "Role"}, {"setype", "Type"}, {"serange", "Range"}}

// applySELinux returns the change, as Salt reports it, or nil.
func (a labelArgs) applySELinux(ctx context.Context, e *Env, path string) (*value.Dict, error) {
	if a.SELinux.Len() == 0 {
		return nil, nil
	}
	buffer := make([]byte, 4096)
	size, _ := unix.Getxattr(path, selinuxAttribute, buffer) // without a context it is -1
	have := strings.SplitN(strings.TrimRight(string(buffer[:max(size, 0)]), "\x00"), ":", len(selinuxParts))
	if len(have) < len(selinuxParts) {
		return nil, fmt.Errorf("Failed to get selinux attributes: %s has no context; is SELinux enabled?", path)
	}
	wanted := slices.Clone(have)
	var before, after []string
	for i, part := range selinuxParts {
		wanted[i] = cmp.Or(a.SELinux.Text(part[0]), have[i])
		if wanted[i] != have[i] {
			before, after = append(before, part[1]+": "+have[i]), append(after, part[1]+": "+wanted[i])
		}
	}
	if before == nil {
		return nil, nil
	}
	if !e.Test {
		if err := setSELinuxContext(ctx, e, path, wanted); err != nil {
			return nil, fmt.Errorf("Failed to set selinux attributes: %w", err)
		}
	}
	return value.NewDict("Old", strings.Join(before, " "), "New", strings.Join(after, " ")), nil
}

// setSELinuxContext also enters the context in the policy, so that it outlasts a relabelling.
func setSELinuxContext(ctx context.Context, e *Env, path string, parts []string) error {
	rule := []string{"-s", parts[0], "-t", parts[2], "-r", parts[3], regexp.QuoteMeta(path)}
	_, err := e.Output(ctx, slices.Concat([]string{"semanage", "fcontext", "--add"}, rule)...)
	if err != nil && strings.Contains(err.Error(), "already defined") {
		_, err = e.Output(ctx, slices.Concat([]string{"semanage", "fcontext", "--modify"}, rule)...)
	}
	if err != nil {
		return err
	}
	return unix.Setxattr(path, selinuxAttribute, []byte(strings.Join(parts, ":")+"\x00"), 0)
}

// label applies the labels to a file that is otherwise in place, and adds what changed to its result.
// placed says that the state manages the content too, for which Salt words its result otherwise.
func (a labelArgs) label(ctx context.Context, e *Env, path string, placed bool, r state.Result) (state.Result, error) {
	if !a.Attrs.Set && a.SELinux.Len() == 0 || !fsedit.IsFile(path) {
		return r, nil
	}
	context, err := a.applySELinux(ctx, e, path) // first, since an immutable file takes no new context
	if err != nil {
		return r, err
	}
	attrs, err := a.applyAttrs(e, path)
	if err != nil || attrs == nil && context == nil {
		return r, err
	}
	switch {
	case r.Changed():
	case e.Test && placed:
		r = wouldChange(path)
	case e.Test:
		r.Status = state.Pending
	case placed:
		r.Comment = "File " + path + " updated"
	default:
		r.Comment = ""
	}
	if context != nil {
		r = r.With("selinux", context)
	}
	if attrs != nil && e.Test && placed {
		r = r.With("attrs", a.Attrs.Value)
	} else if attrs != nil {
		r = r.With("attrs", attrs)
	}
	return r, nil
}

package states

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/state"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/fsedit"
	"github.com/natron-salt/natron/minion/internal/mounts"
)

func blockdevStates() []*Func {
	return []*Func{
		function.Define("blockdev.formatted",
			"Keep a type of file system on a device. As in Salt, one of another type is overwritten if mkfs agrees.",
			blockdevFormatted),
		function.Define("blockdev.tuned", "Keep the settings of a block device.", blockdevTuned),
	}
}

func blockdevFormatted(ctx context.Context, e *Env, a struct {
	named
	mounts.Format
}) (state.Result, error) {
	if !fsedit.Exists(a.Name) {
		return state.Fail("%s does not exist", a.Name), nil
	}
	old, err := mounts.TypeOn(ctx, e.Env, a.Name)
	switch {
	case err != nil || old == a.Type:
		return state.OK("%s already formatted with %s", a.Name, a.Type), err
	case e.Runner.Which("mkfs."+a.Type) == "":
		return state.Fail("Invalid fs_type: %s", a.Type), nil
	case e.Test:
		return state.Would("Changes to %s will be applied ", a.Name), nil
	}
	if err := a.Make(ctx, e.Env, a.Name); err != nil {
		return state.Fail("Failed to format %s: %v", a.Name, err), nil
	}
	made, err := mounts.TypeOn(ctx, e.Env, a.Name)
	result := state.OK("%s has been formatted with %s", a.Name, a.Type)
	if err == nil && made != a.Type {
		result = state.Fail("%s was formatted, but blkid calls its type '%s'; use that as fs_type", a.Name, made)
	}
	return result.With("new", made, "old", old), err
}

func blockdevTuned(ctx context.Context, e *Env, a struct {
	named
	mounts.Tuning
}) (state.Result, error) {
	if info, _ := os.Stat(a.Name); info == nil || info.Mode().Type() != fs.ModeDevice {
		return state.Fail("Changes to %s cannot be applied. Not a block device.", a.Name), nil
	}
	before, err := mounts.Dump(ctx, e.Env, a.Name, []string{"getro", "getra", "getfra"})
	differs := func(s mounts.Setting) bool { return before.Text(s.Getter) != s.Wanted }
	unchanged := state.OK("Block device %s already in correct state", a.Name)
	if err != nil || !slices.ContainsFunc(a.Settings(), differs) {
		return unchanged, err
	} else if e.Test {
		return state.Would("Changes to %s will be applied ", a.Name), nil
	}
	after, err := a.Apply(ctx, e.Env, a.Name)
	result := state.OK("Block device %s successfully modified ", a.Name)
	for _, s := range a.Settings() {
		show := func(figures *value.Dict) string {
			if s.Getter == "getro" {
				return value.Str((figures.Text("getro") == "1") == (s.Name == "read-only"))
			}
			return figures.Text(s.Getter)
		}
		if show(before) != show(after) {
			result = result.With(s.Name, fmt.Sprintf("Changed from %s to %s", show(before), show(after)))
		}
	}
	return either(result.Changed(), result, unchanged), err // the kernel rounds a read-ahead to whole pages
}

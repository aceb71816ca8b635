package mounts

import (
	"context"
	"errors"
	"strings"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/command"
	"github.com/natron-salt/natron/minion/internal/env"
)

type nameArgs struct {
	Name string `arg:"name,required"`
}

type pathArgs struct {
	Path string `arg:"path,required"`
}

// Config names an fstab file.
type Config struct {
	Fstab Fstab `arg:"config" default:"/etc/fstab"`
}

// Functions returns the mount execution functions, and those of disk that work on block devices.
func Functions() []*env.Func {
	return append(diskFunctions(),
		function.Define("mount.active", "Return the mounts, by mount point.", describeActive),
		function.Define("mount.fstab", "Return the entries of fstab, by mount point.", describeFstab),
		function.Define("mount.set_fstab", "Add or change an entry of fstab; return new, change or present.", setFstab),
		function.Define("mount.rm_fstab", "Remove an entry from fstab.", removeFromFstab),
		function.Define("mount.mount", "Mount a file system; return True, or the error.",
			func(ctx context.Context, e *env.Env, r Request) (any, error) {
				return trueOr(ctx, r.Mount(ctx, e))
			}).Lacks(
			"util"),
		function.Define("mount.remount", "Mount a file system again with other options; return True, or the error.",
			func(ctx context.Context, e *env.Env, r Request) (any, error) { return trueOr(ctx, r.Remount(ctx, e)) }),
		function.Define("mount.umount", "Unmount a file system; return True, or the error.", unmount).Lacks("util"),
		function.Define("mount.list_mounts", "Return the device of each mount point.", listMounts),
		function.Define("mount.is_mounted", "Tell whether a path is a mount point.",
			func(_ context.Context, _ *env.Env, a nameArgs) (bool, error) {
				active, err := At(a.Name)
				return active != nil, err
			}),
		function.Define("mount.get_mount_from_path", "Return the mount point that a path lies below.",
			holding(func(a *Active) string { return a.Path })),
		function.Define("mount.get_device_from_path", "Return the device that a path lies on.",
			holding(func(a *Active) string { return a.Device })),
		function.Define("mount.swaps", "Return the active swap areas.",
			func(context.Context, *env.Env, function.None) (*value.Dict, error) { return swaps() }),
		function.Define("mount.swapon", "Activate a swap area.", swapOn),
		function.Define("mount.swapoff", "Deactivate a swap area; return None if it was not active.", swapOff),
	)
}

// trueOr returns an error as text, as Salt's mount functions do, and fails the job all the same.
func trueOr(ctx context.Context, err error) (any, error) {
	if err != nil {
		function.SetRetcode(ctx, 1)
		return err.Error(), nil //nolint:nilerr // templates look at the text
	}
	return true, nil
}

func holding(part func(*Active) string) func(context.Context, *env.Env, pathArgs) (string, error) {
	return func(_ context.Context, _ *env.Env, a pathArgs) (string, error) {
		active, err := Holding(a.Path)
		if err != nil {
			return "", err
		}
		return part(active), nil
	}
}

func listMounts(context.Context, *env.Env, function.None) (*value.Dict, error) {
	all, err := List()
	devices := value.NewDict()
	for _, m := range all {
		devices.Set(m.Path, m.Device)
	}
	return devices, err
}

func describeActive(ctx context.Context, e *env.Env, a struct {
	Extended bool `arg:"extended" doc:"Add numbers, UUIDs and labels."`
}) (*value.Dict, error) {
	all, err := List()
	var tags *value.Dict
	if a.Extended && e.Runner.Which("blkid") != "" && err == nil {
		tags, err = Identify(ctx, e, "", "")
	}
	described := value.NewDict()
	for _, m := range all {
		// As /proc/mounts has them: ro or rw stands once.
		options := value.StringList(append(m.Options, m.SuperOptions[1:]...))
		d := value.NewDict("device", m.Device, "alt_device", m.Device, "fstype", m.Type, "opts", options)
		if a.Extended {
			major, minor, _ := strings.Cut(m.Number, ":")
			d.Update(value.NewDict("mountid", m.ID, "parentid", m.ParentID, "major", major, "minor", minor,
				"root", m.Root,
				"opts", value.StringList(m.Options), "superopts", value.StringList(m.SuperOptions),
				"device_uuid", env.OrNone(strings.ToLower(tags.Dict(m.Device).Text("UUID"))),
				"device_label", tags.Dict(m.Device).Get("LABEL")))
		}
		described.Set(escape(m.Path), d)
	}
	return described, err
}

func describeFstab(_ context.Context, _ *env.Env, a Config) (*value.Dict, error) {
	entries, err := a.Fstab.Entries()
	described := value.NewDict()
	for _, entry := range entries {
		key := escape(entry.Path)
		for described.Has(key) {
			key += "_"
		}
		described.Set(key, value.NewDict("device", escape(entry.Device), "fstype", entry.Type,
			"opts", value.StringList(entry.Options), "dump", entry.Dump, "pass", entry.Pass))
	}
	return described, err
}

func setFstab(_ context.Context, _ *env.Env, a struct {
	nameArgs
	deviceArgs
	Type    string   `arg:"fstype,required"`
	Options []string `arg:"opts,comma" default:"defaults"`
	Dump    int      `arg:"dump" default:"0"`
	Pass    int      `arg:"pass_num" default:"0"`
	Config
	Test bool `arg:"test"`
	Placement
}) (string, error) {
	entry := NewEntry(Request{Path: a.Name, Device: a.Device, Type: a.Type, Options: a.Options}, a.Dump, a.Pass)
	outcome, err := a.Fstab.Set(entry, a.Placement, a.Test)
	return string(outcome), err
}

func removeFromFstab(_ context.Context, _ *env.Env, a struct {
	nameArgs
	deviceArgs
	Config
}) (bool, error) {
	_, err := a.Fstab.Remove(a.Name, a.Device, false)
	return true, err
}

func unmount(ctx context.Context, e *env.Env, a struct {
	nameArgs
	Device string `arg:"device" doc:"Accepted; it is always the mount point that is unmounted."`
	User   string `arg:"user"`
	Lazy   bool   `arg:"lazy,keyword"`
}) (any, error) {
	if active, err := At(a.Name); err != nil {
		return nil, err
	} else if active == nil {
		return trueOr(ctx, errors.New(a.Name+" does not have anything mounted"))
	}
	return trueOr(ctx, Unmount(ctx, e, a.Name, a.User, a.Lazy))
}

func swapOn(ctx context.Context, e *env.Env, a struct {
	nameArgs
	Priority function.Opt[int] `arg:"priority"`
}) (*value.Dict, error) {
	figures, err := Swap(ctx, e, a.Name)
	isNew := figures == nil
	if isNew && err == nil {
		figures, err = SwapOn(ctx, e, a.Name, a.Priority)
	}
	return value.NewDict("stats", figures.Clone(), "new", isNew), err
}

func swapOff(ctx context.Context, e *env.Env, a nameArgs) (any, error) {
	if figures, err := Swap(ctx, e, a.Name); figures == nil {
		return nil, err
	}
	return true, run(ctx, e, command.Spec{Args: []string{"swapoff", "--", a.Name}})
}

package mounts

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/lazyregexp"
	"github.com/natron-salt/natron/minion/internal/command"
	"github.com/natron-salt/natron/minion/internal/env"
)

// blkidFoundNothing is blkid's exit status for no device, or no signature on it.
const blkidFoundNothing = 2

var blkidTag = lazyregexp.New(`(\w+)="((?:[^"\\]|\\.)*)"`)

// Identify returns the tags, such as UUID, of one device, of those with a tag, or of all.
func Identify(ctx context.Context, e *env.Env, device, tag string) (*value.Dict, error) {
	args := []string{"blkid"}
	if device != "" {
		args = append(args, "--", device)
	} else if tag != "" {
		args = append(args, "-t", tag)
	}
	result, err := e.Exec(ctx, args...)
	found := value.NewDict()
	if err != nil || result.Retcode == blkidFoundNothing {
		return found, err
	}
	for line := range strings.Lines(result.Stdout) {
		path, rest, _ := strings.Cut(line, ": ")
		tags := value.NewDict()
		for _, match := range blkidTag().FindAllStringSubmatch(rest, -1) {
			tags.Set(match[1], strings.NewReplacer(`\"`, `"`, `\\`, `\`).Replace(match[2]))
		}
		found.Set(path, tags)
	}
	return found, result.Err("blkid")
}

// TypeOn returns the type of the file system on a device, or "". It reads the device, and not blkid's cache.
func TypeOn(ctx context.Context, e *env.Env, device string) (string, error) {
	result, err := e.Exec(ctx, "blkid", "--probe", "--no-part-details", "-o", "value", "-s", "TYPE", "--", device)
	if result.Retcode == blkidFoundNothing && result.Stderr == "" {
		return "", err
	}
	return result.Stdout, cmp.Or(err, result.Err("blkid"))
}

// Format is a file system to make.
type Format struct {
	Type      string `arg:"fs_type" default:"ext4"`
	InodeSize int    `arg:"inode_size" doc:"Bytes per inode for ext, and the size of an inode for xfs."`
	LazyInit  any    `arg:"lazy_itable_init"`
	FAT       int    `arg:"fat" doc:"12, 16 or 32."`
	Force     bool   `arg:"force" doc:"Pass mkfs its flag to force."`
}

// Make makes the file system on a device.
func (f Format) Make(ctx context.Context, e *env.Env, device string) error {
	if strings.HasPrefix(device, "-") {
		return function.Invalid("'%s' is not a device", device)
	}
	args := []string{"mkfs", "-t", f.Type}
	add := func(wanted bool, more ...string) {
		if wanted {
			args = append(args, more...)
		}
	}
	switch {
	case strings.HasPrefix(f.Type, "ext"):
		add(f.InodeSize != 0, "-i", strconv.Itoa(f.InodeSize))
		add(f.LazyInit != nil && value.Truth(f.LazyInit), "-E", "lazy_itable_init=1")
		add(f.LazyInit != nil && !value.Truth(f.LazyInit), "-E", "lazy_itable_init=0")
		add(f.Force, "-F")
	case f.Type == "xfs" || f.Type == "btrfs":
		add(f.InodeSize != 0 && f.Type == "xfs", "-i", "size="+strconv.Itoa(f.InodeSize))
		add(f.Force, "-f")
	case strings.HasSuffix(f.Type, "fat"):
		add(f.FAT != 0, "-F", strconv.Itoa(f.FAT))
	}
	return run(ctx, e, command.Spec{Args: append(args, device)})
}

// Tuning holds settings of a block device.
type Tuning struct {
	ReadAhead           function.Opt[int]  `arg:"read-ahead,keyword" doc:"In sectors."`
	FilesystemReadAhead function.Opt[int]  `arg:"filesystem-read-ahead,keyword"`
	ReadOnly            function.Opt[bool] `arg:"read-only,keyword"`
	ReadWrite           function.Opt[bool] `arg:"read-write,keyword"`
}

// Setting is one wanted setting.
type Setting struct {
	Name   string // as in Tuning
	Getter string // as in the result of Dump
	Wanted string
	flags  []string
}

// Settings returns the settings that were given.
func (t Tuning) Settings() (all []Setting) {
	if n := strconv.Itoa(t.ReadAhead.Value); t.ReadAhead.Set {
		all = append(all, Setting{"read-ahead", "getra", n, []string{"--setra", n}})
	}
	if n := strconv.Itoa(t.FilesystemReadAhead.Value); t.FilesystemReadAhead.Set {
		all = append(all, Setting{"filesystem-read-ahead", "getfra", n, []string{"--setfra", n}})
	}
	access := func(name string, readOnly bool) Setting {
		if readOnly {
			return Setting{name, "getro", "1", []string{"--setro"}}
		}
		return Setting{name, "getro", "0", []string{"--setrw"}}
	}
	if t.ReadOnly.Set {
		all = append(all, access("read-only", t.ReadOnly.Value))
	}
	if t.ReadWrite.Set {
		all = append(all, access("read-write", !t.ReadWrite.Value))
	}
	return all
}

// Apply sets the settings, and returns them as the device then has them.
func (t Tuning) Apply(ctx context.Context, e *env.Env, device string) (*value.Dict, error) {
	args, getters := []string{"blockdev"}, []string{}
	for _, s := range t.Settings() {
		args, getters = append(args, s.flags...), append(getters, s.Getter)
	}
	if len(getters) == 0 || strings.HasPrefix(device, "-") {
		return nil, function.Invalid(
			"give a device, and one of read-ahead, filesystem-read-ahead, read-only and read-write")
	}
	if err := run(ctx, e, command.Spec{Args: append(args, device)}); err != nil {
		return nil, err
	}
	return Dump(ctx, e, device, getters)
}

// Dump returns what blockdev says about a device: the named figures, such as getra, or all.
func Dump(ctx context.Context, e *env.Env, device string, getters []string) (*value.Dict, error) {
	known := strings.Fields(
		"getro getsz getss getpbsz getiomin getioopt getalignoff getmaxsect getsize getsize64 getra getfra")
	if len(getters) == 0 {
		getters = known
	}
	args := []string{"blockdev"}
	for _, getter := range getters {
		if !slices.Contains(known, getter) || strings.HasPrefix(device, "-") {
			return nil, function.Invalid("give a device, and figures out of %s", strings.Join(known, ", "))
		}
		args = append(args, "--"+getter)
	}
	text, err := e.Output(ctx, append(args, device)...)
	figures := value.NewDict()
	for i, figure := range strings.Fields(text) {
		if i < len(getters) {
			figures.Set(getters[i], figure)
		}
	}
	return figures, err
}

type deviceArgs struct {
	Device string `arg:"device,required"`
}

func diskFunctions() []*env.Func {
	tool := func(args ...string) func(context.Context, *env.Env, deviceArgs) (bool, error) {
		return func(ctx context.Context, e *env.Env, a deviceArgs) (bool, error) {
			return true, run(ctx, e, command.Spec{Args: slices.Concat(args, []string{"--", a.Device})})
		}
	}
	return []*env.Func{
		function.Define("disk.wipe", "Erase the signatures of file systems from a device.", tool("wipefs", "-a")),
		function.Define("disk.resize2fs", "Grow an ext file system to the size of its device.", tool("resize2fs")),
		function.Define("disk.blkid", "Return the tags of block devices.",
			func(ctx context.Context, e *env.Env, a struct {
				Device string `arg:"device"`
				Token  string `arg:"token" doc:"Such as TYPE=ext4."`
			}) (*value.Dict, error) {
				return Identify(ctx, e, a.Device, a.Token)
			}),
		function.Define("disk.fstype", "Return the type of the file system on a device.",
			func(ctx context.Context, e *env.Env, a deviceArgs) (string, error) { return TypeOn(ctx, e, a.Device) }),
		function.Define("disk.format", "Make a file system.", func(ctx context.Context, e *env.Env, a struct {
			deviceArgs
			Format
		}) (bool, error) {
			return true, a.Make(ctx, e, a.Device)
		}),
		function.Define("disk.tune", "Change the settings of a block device.",
			func(ctx context.Context, e *env.Env, a struct {
				deviceArgs
				Tuning
			}) (*value.Dict, error) {
				return a.Apply(ctx, e, a.Device)
			}),
		function.Define("disk.dump", "Return the sizes and settings of a block device.",
			func(ctx context.Context, e *env.Env, a struct {
				deviceArgs
				Getters []string `arg:"args"`
			}) (*value.Dict, error) {
				return Dump(ctx, e, a.Device, a.Getters)
			}),
	}
}

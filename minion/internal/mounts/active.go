// Package mounts reads and changes the host's mounts, swap areas, fstab and block
// devices. It reads the kernel's tables itself, and changes them through util-linux.
// It also declares the mount and disk execution functions that do so.
package mounts

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/natron-salt/natron/internal/sys/lazyregexp"
	"github.com/natron-salt/natron/minion/internal/command"
	"github.com/natron-salt/natron/minion/internal/env"
	"github.com/natron-salt/natron/minion/internal/fsedit"
)

// Active is one mounted file system.
type Active struct {
	ID, ParentID string
	Number       string // major:minor
	Root         string // the folder of the file system that is mounted
	Path         string
	Type, Device string
	Options      []string // of this mount
	SuperOptions []string // of the file system
}

// The kernel's tables and fstab write white space in octal. Salt also takes "\ " for a space.
var (
	unescape = strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`, `\ `, " ").Replace
	escape   = strings.NewReplacer(" ", `\040`, "\t", `\011`, "\n", `\012`).Replace
)

// List returns the mounts in the kernel's order.
func List() ([]Active, error) {
	text, err := os.ReadFile("/proc/self/mountinfo")
	var all []Active
	for line := range strings.Lines(string(text)) {
		before, after, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " - ")
		mount, system := strings.Split(before, " "), strings.Split(after, " ")
		if len(mount) >= 6 && len(system) >= 3 {
			all = append(all, Active{
				mount[0], mount[1], mount[2], unescape(mount[3]), unescape(mount[4]), system[0], unescape(system[1]),
				strings.Split(mount[5], ","), strings.Split(unescape(system[2]), ","),
			})
		}
	}
	return all, err
}

// RealPath resolves the links in a path, if it exists.
func RealPath(path string) string {
	if real, err := filepath.EvalSymlinks(path); err == nil {
		return real
	}
	return filepath.Clean(path)
}

// At returns the topmost mount on a path, or nil.
func At(path string) (*Active, error) {
	all, err := List()
	path = RealPath(path)
	for _, active := range slices.Backward(all) {
		if active.Path == path {
			return &active, nil
		}
	}
	return nil, err
}

// Holding returns the mount that a path lies in.
func Holding(path string) (*Active, error) {
	for path = RealPath(path); ; path = filepath.Dir(path) {
		if active, err := At(path); active != nil || err != nil {
			return active, err
		} else if path == filepath.Dir(path) {
			return nil, errors.New("the kernel lists no mount for /")
		}
	}
}

// AllOptions returns the options of the mount and of its file system.
func (a *Active) AllOptions() []string { return slices.Concat(a.Options, a.SuperOptions) }

var (
	deviceTag = lazyregexp.New(`(?i)^(UUID|LABEL|PARTUUID|PARTLABEL)="?(.*?)"?$`)
	fuseType  = lazyregexp.New(`^\w+#`)
)

// IsFrom reports whether the mount has a device as fstab names it: a path, a tag such as UUID=, or a
// remote share. It fails if that device is a local one and is missing, so that nothing is unmounted in vain.
func (a *Active) IsFrom(ctx context.Context, e *env.Env, device string, bind bool) (bool, error) {
	device = unescape(device)
	if tag := deviceTag().FindStringSubmatch(device); tag != nil {
		if a.isDevice(filepath.Join("/dev/disk/by-"+strings.ToLower(tag[1]), tag[2])) {
			return true, nil
		}
		// udev may be absent, and a btrfs has several devices with one UUID.
		found, err := Identify(ctx, e, "", strings.ToUpper(tag[1])+"="+tag[2])
		if err == nil && found.Len() == 0 {
			err = fmt.Errorf("Unable to find device with %s %s.", strings.ToLower(tag[1]), tag[2])
		}
		return slices.ContainsFunc(found.Keys(), func(path any) bool { return a.isDevice(path.(string)) }), err
	}
	if strings.TrimRight(fuseType().ReplaceAllString(device, ""), "/") == strings.TrimRight(a.Device, "/") && !bind {
		return true, nil
	} else if !strings.HasPrefix(device, "/") || strings.HasPrefix(device, "//") {
		return false, nil
	}
	source, err := os.Stat(device)
	if err != nil {
		return false, fmt.Errorf("%s is mounted, and stays so, since its new device cannot be used: %w", a.Path, err)
	}
	if bind {
		target, err := os.Stat(a.Path)
		return err == nil && os.SameFile(source, target), nil
	}
	image, _ := os.ReadFile("/sys/class/block/" + filepath.Base(a.Device) + "/loop/backing_file")
	return a.isDevice(device) || strings.TrimSpace(string(image)) == RealPath(device), nil
}

// isDevice compares numbers too, since the kernel may know a device as /dev/root or /dev/mapper/NAME.
func (a *Active) isDevice(path string) bool {
	var info unix.Stat_t
	if unix.Stat(path, &info) != nil {
		return false
	}
	number := fmt.Sprintf("%d:%d", unix.Major(uint64(info.Rdev)), unix.Minor(uint64(info.Rdev))) //nolint:unconvert // 32 bits on MIPS
	return RealPath(path) == RealPath(a.Device) || info.Mode&unix.S_IFMT == unix.S_IFBLK && number == a.Number
}

// Request is a file system to mount.
type Request struct {
	Path    string   `arg:"name,required" doc:"The mount point."`
	Device  string   `arg:"device" doc:"If it is left out, fstab says what to mount."`
	Mkmnt   bool     `arg:"mkmnt" doc:"Make the mount point."`
	Type    string   `arg:"fstype"`
	Options []string `arg:"opts,comma" default:"defaults"`
	User    string   `arg:"user" doc:"Who runs mount."`
}

// run runs a program of util-linux. Its error is what the program said, as in Salt.
func run(ctx context.Context, e *env.Env, spec command.Spec) error {
	result, err := e.Run(ctx, spec)
	if err == nil && result.Retcode != 0 {
		return errors.New(cmp.Or(result.Stderr, result.Err(spec.Args[0]).Error()))
	}
	return err
}

// MakeMountPoint makes the folder to mount on.
func (r Request) MakeMountPoint() error {
	perms := fsedit.Perms{}
	if r.User != "" {
		perms.User = fsedit.Named(r.User)
	}
	return fsedit.MakeFolder(r.Path, perms)
}

// Mount mounts the file system.
func (r Request) Mount(ctx context.Context, e *env.Env) error {
	if r.Mkmnt && !fsedit.Exists(r.Path) {
		if err := r.MakeMountPoint(); err != nil {
			return err
		}
	}
	spec := command.Spec{Args: []string{"mount", "--target", r.Path}, User: r.User}
	if r.Device != "" {
		var options []string
		for _, option := range r.Options {
			// mount.cifs also takes its password from the environment, which other users cannot read.
			key, secret, _ := strings.Cut(option, "=")
			if (r.Type == "cifs" || r.Type == "smb3") && (key == "password" || key == "pass") {
				spec.Env = []string{"PASSWD=" + secret}
			} else {
				options = append(options, unescape(option))
			}
		}
		spec.Args = append(spec.Args, "--source", unescape(r.Device),
			"-o", cmp.Or(strings.Join(options, ","), "defaults"))
		if r.Type != "" {
			spec.Args = append(spec.Args, "-t", r.Type)
		}
	}
	return run(ctx, e, spec)
}

// Remount gives a mount new options, or mounts it if it is not mounted.
func (r Request) Remount(ctx context.Context, e *env.Env) error {
	active, err := At(r.Path)
	if err != nil {
		return err
	} else if active != nil {
		r.Options = append(slices.Clone(r.Options), "remount")
	}
	return r.Mount(ctx, e)
}

// Unmount unmounts a path. A lazy unmount detaches it although it is in use.
func Unmount(ctx context.Context, e *env.Env, path, user string, lazy bool) error {
	args := []string{"umount"}
	if lazy {
		args = append(args, "-l")
	}
	return run(ctx, e, command.Spec{Args: append(args, "--", path), User: user})
}

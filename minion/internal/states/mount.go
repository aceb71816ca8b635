package states

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/state"
	"github.com/natron-salt/natron/minion/internal/fsedit"
	"github.com/natron-salt/natron/minion/internal/mounts"
	"github.com/natron-salt/natron/minion/internal/textedit"
)

func mountStates() []*Func {
	return []*Func{
		function.Define("mount.mounted", "Keep a file system mounted, and in fstab.", mountMounted),
		function.Define("mount.unmounted", "Keep a path unmounted.", mountUnmounted),
		function.Define("mount.swap", "Keep a swap area active, and in fstab.", mountSwap),
		function.Define("mount.fstab_present", "Keep an entry in fstab.", fstabPresent),
		function.Define("mount.fstab_absent", "Keep an entry out of fstab.", fstabAbsent),
		function.Define("mount.mod_watch", "Remount the file system.", mountWatch),
	}
}

type mountedArgs struct {
	named
	Device  string   `arg:"device,required" doc:"A path, UUID=, LABEL=, or a remote share."`
	Type    string   `arg:"fstype,required"`
	Mkmnt   bool     `arg:"mkmnt" doc:"Make the mount point."`
	Options []string `arg:"opts,comma" default:"defaults"`
	Dump    int      `arg:"dump" default:"0"`
	Pass    int      `arg:"pass_num" default:"0"`
	mounts.Config
	Persist bool   `arg:"persist" default:"true" doc:"Keep it in fstab."`
	Mount   bool   `arg:"mount" default:"true" doc:"False sees only to fstab."`
	User    string `arg:"user" doc:"Who runs mount."`
	mounts.Placement
	DeviceRegex []string `arg:"device_name_regex" doc:"Patterns of other devices that may stay mounted there."`
	mounts.Hints
	CopyActive bool `arg:"bind_mount_copy_active_opts" default:"true" doc:"Accept a line of fstab to which Salt has added the options of a bind mount's source."`
}

func (a mountedArgs) request() mounts.Request {
	options := strings.Split(strings.Join(a.Options, ","), ",") // an item of a list may hold several
	return mounts.Request{Path: a.Name, Device: a.Device, Mkmnt: a.Mkmnt, Type: a.Type, Options: options, User: a.User}
}

func (a mountedArgs) isBind() bool {
	return slices.ContainsFunc(a.request().Options, func(option string) bool {
		return option == "bind" || option == "rbind"
	})
}

func mountMounted(ctx context.Context, e *Env, a mountedArgs) (state.Result, error) {
	for argument, given := range map[string]string{"name": a.Name, "device": a.Device, "fstype": a.Type} {
		if given == "" {
			return state.Fail("Must provide %s to mount.mounted", argument), nil
		}
	}
	a.Name = filepath.Clean(a.Name)
	active, err := mounts.At(a.Name)
	var result state.Result
	switch {
	case err != nil:
	case active != nil && a.Mount:
		result, err = a.correct(ctx, e, active)
	case active != nil:
		result = state.OK("")
	case a.Mount:
		result, err = a.mount(ctx, e)
	default:
		result, err = a.prepare(e)
	}
	if err != nil {
		return state.Fail("%v", err).WithChanges(result.Changes), nil
	} else if !a.Persist || result.Status == state.Failed || result.Status == state.Pending && a.Mount {
		return result, nil
	}
	return a.persist(e, result), nil
}

// mount mounts a file system where nothing is mounted.
func (a mountedArgs) mount(ctx context.Context, e *Env) (state.Result, error) {
	switch exists := fsedit.Exists(a.Name); {
	case e.Test && exists:
		return state.Would("%s would be mounted", a.Name), nil
	case e.Test && a.Mkmnt:
		return state.Would("%s would be created and mounted", a.Name), nil
	case e.Test:
		return state.Would("%s does not exist and would not be created", a.Name), nil
	case !exists && !a.Mkmnt:
		return state.Fail("Mount directory is not present"), nil
	}
	if err := a.request().Mount(ctx, e.Env); err != nil {
		return state.Result{}, err
	}
	return state.OK("Target was successfully mounted").With("mount", true), a.remember(e)
}

// remember fails if nothing is mounted, as happens under nofail when the device is missing.
func (a mountedArgs) remember(e *Env) error {
	active, err := mounts.At(a.Name)
	if err != nil {
		return err
	} else if active == nil {
		return fmt.Errorf("mount succeeded, but nothing is mounted on %s; check that %s exists", a.Name, a.Device)
	}
	return mounts.Remember(e.Env, a.request(), active)
}

// prepare sees to the mount point of a file system that is not to be mounted.
func (a mountedArgs) prepare(e *Env) (state.Result, error) {
	switch {
	case fsedit.Exists(a.Name):
		return state.OK("%s %s", a.Name, either(e.Test, "would not be mounted", "not mounted")), nil
	case e.Test && a.Mkmnt:
		return state.Would("%s would be created, but not mounted", a.Name), nil
	case e.Test:
		return state.Would("%s does not exist and would neither be created nor mounted", a.Name), nil
	case a.Mkmnt:
		return state.OK("%s was created, not mounted", a.Name), a.request().MakeMountPoint()
	}
	return state.OK("%s not present and not mounted", a.Name), nil
}

// correct sees to the device and the options of what is mounted.
func (a mountedArgs) correct(ctx context.Context, e *Env, active *mounts.Active) (state.Result, error) {
	result := state.OK("Target was already mounted")
	rightDevice, err := active.IsFrom(ctx, e.Env, a.Device, a.isBind())
	for _, pattern := range a.DeviceRegex {
		if allowed, patternErr := textedit.Search(`\A(?:`+pattern+")", 0, active.Device); patternErr != nil {
			return state.Result{}, patternErr
		} else if allowed && !rightDevice {
			rightDevice, err = true, nil
			result.Comment = "An umount will not be forced because device matched device_name_regex: " + active.Device
		}
	}
	if err != nil {
		return state.Result{}, err
	} else if !rightDevice {
		return a.replace(ctx, e, active)
	}
	changed := strings.Join(a.Changed(e.Env, a.request(), active), ",")
	switch {
	case changed == "" && e.Test:
		return result, nil
	case changed == "":
		return result, mounts.Remember(e.Env, a.request(), active)
	case e.Test:
		return state.Would("Remount would be forced because options (%s) changed", changed), nil
	}
	how, err := a.renew(ctx, e)
	if how != "" {
		result = result.With("umount", fmt.Sprintf("Forced %s options (%s) changed", how, changed))
	}
	if err != nil {
		return result, err
	}
	return result, a.remember(e)
}

// renew gives a mount its options, and says what it did. Network and FUSE file systems cannot be remounted.
func (a mountedArgs) renew(ctx context.Context, e *Env) (how string, err error) {
	if !slices.Contains([]string{"nfs", "cvfs"}, a.Type) && !strings.HasPrefix(a.Type, "fuse") {
		if err := a.request().Remount(ctx, e.Env); err != nil {
			return "", err
		}
		return "remount because", nil
	}
	how = "unmount and mount because"
	if mounts.Unmount(ctx, e.Env, a.Name, a.User, false) != nil {
		how = "a lazy unmount and mount because the previous unmount failed and because the"
		if err := mounts.Unmount(ctx, e.Env, a.Name, a.User, true); err != nil {
			return "", fmt.Errorf("Unable to unmount %s: %w", a.Name, err)
		}
	}
	return how, a.request().Mount(ctx, e.Env)
}

// replace mounts the declared device in place of another.
func (a mountedArgs) replace(ctx context.Context, e *Env, active *mounts.Active) (state.Result, error) {
	if e.Test {
		return state.Would("An umount would have been forced because devices do not match.  Watched: %s", a.Device), nil
	}
	if err := mounts.Unmount(ctx, e.Env, a.Name, a.User, false); err != nil {
		return state.Fail("Unable to unmount: %v", err), nil
	}
	result, err := a.mount(ctx, e)
	return result.With("umount",
		fmt.Sprintf("Forced unmount because devices don't match. Wanted: %s, current: %s", a.Device, active.Device)), err
}

// persist sees to the line in fstab, and adds that to the result so far.
func (a mountedArgs) persist(e *Env, result state.Result) state.Result {
	entry := mounts.NewEntry(a.request(), a.Dump, a.Pass)
	asSaltWrites := entry
	if a.isBind() && a.CopyActive {
		if source, err := mounts.Holding(a.Device); err == nil {
			asSaltWrites.Options = slices.Concat(entry.Options, source.AllOptions())
		}
	}
	outcome, err := a.Fstab.Set(entry, a.Placement, e.Test, asSaltWrites)
	if !e.Test || err != nil {
		return withFstabOutcome(result, outcome, err, ". Entry already exists in the fstab.")
	}
	const needsLine = "needs to be written to the fstab in order to be made persistent."
	switch {
	case outcome == mounts.New:
		result.Comment += ". " + a.Name + either(a.Mount, " is mounted, but ", " ") + needsLine
	case outcome == mounts.Change && a.Mount:
		result.Comment += ". " + a.Name + " is mounted, but its fstab entry must be updated."
	case outcome == mounts.Change:
		result.Comment += ". The " + a.Name + " fstab entry must be updated."
	default:
		return result
	}
	result.Status = state.Pending
	return result
}

func withFstabOutcome(result state.Result, outcome mounts.Outcome, err error, ifPresent string) state.Result {
	switch {
	case err != nil:
		result.Status = state.Failed
		result.Comment += ". " + err.Error()
	case outcome == mounts.New:
		result = result.With("persist", "new")
		result.Comment += ". Added new entry to the fstab."
	case outcome == mounts.Change:
		result = result.With("persist", "update")
		result.Comment += ". Updated the entry in the fstab."
	default:
		result.Comment += ifPresent
	}
	return result
}

func mountWatch(ctx context.Context, e *Env, a struct {
	named
	Device  string   `arg:"device"`
	Type    string   `arg:"fstype"`
	Options []string `arg:"opts,comma" default:"defaults"`
	User    string   `arg:"user"`
	Sfun    string   `arg:"sfun"`
}) (state.Result, error) {
	if a.Sfun != "mounted" {
		return state.OK("Watch not supported in %s at this time", a.Sfun), nil
	} else if e.Test {
		return state.Would("%s would be remounted", a.Name), nil
	}
	request := mounts.Request{Path: a.Name, Device: a.Device, Type: a.Type, Options: a.Options, User: a.User}
	if err := request.Remount(ctx, e.Env); err != nil {
		return state.Fail("%s failed to remount: %v", a.Name, err), nil
	}
	return state.OK("%s remounted", a.Name), nil
}

func mountUnmounted(ctx context.Context, e *Env, a struct {
	named
	Device string `arg:"device" doc:"Leave any other device mounted, and in fstab."`
	mounts.Config
	Persist bool   `arg:"persist" doc:"Also remove it from fstab."`
	User    string `arg:"user"`
}) (state.Result, error) {
	result := state.OK("Target was already unmounted")
	active, err := mounts.At(a.Name)
	mounted := active != nil
	if mounted && a.Device != "" {
		if mounted, _ = active.IsFrom(ctx, e.Env, a.Device, false); !mounted {
			mounted, _ = active.IsFrom(ctx, e.Env, a.Device, true)
		}
	}
	if mounted && e.Test {
		return state.Would("Mount point %s is mounted but should not be", a.Name), nil
	} else if mounted {
		result = state.OK("Target was successfully unmounted").With("umount", true)
		err = mounts.Unmount(ctx, e.Env, a.Name, a.User, false)
	}
	if err != nil {
		return state.Result{}, err
	} else if !a.Persist {
		return result, nil
	}
	listed, _ := a.Fstab.Remove(a.Name, "", true) // an error comes again below
	switch removed, err := a.Fstab.Remove(a.Name, a.Device, e.Test); {
	case err != nil:
		return state.Fail("%s. Failed to persist purge: %v", result.Comment, err).WithChanges(result.Changes), nil
	case !listed:
		result.Comment += ". fstab entry not found"
	case !removed:
		result.Comment += ". fstab entry for device " + a.Device + " not found"
	case e.Test:
		result = state.Would("Mount point %s is unmounted but needs to be purged from %s to be made persistent", a.Name,
			a.Fstab)
	default:
		result = result.With("persist", "purged")
		result.Comment += ". Removed target from fstab"
	}
	return result, nil
}

package states

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/state"
	"github.com/natron-salt/natron/minion/internal/mounts"
)

func mountSwap(ctx context.Context, e *Env, a struct {
	named
	Persist bool `arg:"persist" default:"true" doc:"Keep it in fstab."`
	mounts.Config
}) (state.Result, error) {
	result := state.OK("Swap %s already active", a.Name)
	figures, err := mounts.Swap(ctx, e.Env, a.Name)
	switch {
	case err != nil:
		return state.Result{}, err
	case figures == nil && e.Test:
		return state.Would("Swap %s is set to be activated", a.Name), nil
	case figures == nil:
		if figures, err = mounts.SwapOn(ctx, e.Env, a.Name, function.Opt[int]{}); figures == nil {
			return state.Fail("Swap %s failed to activate: %v", a.Name, err), nil
		}
		result = state.OK("Swap %s activated", a.Name).WithChanges(figures)
	}
	if !a.Persist {
		return result, nil
	}
	// A line that is there keeps its options, such as a priority, since this state cannot declare any.
	entry := mounts.NewEntry(mounts.Request{Path: "none", Device: a.Name, Type: "swap"}, 0, 0)
	outcome, err := a.Fstab.Set(entry, mounts.Placement{MatchOn: []string{"device", "fstype"}, NotChange: true}, e.Test)
	if e.Test && outcome == mounts.New {
		return state.Would("Swap %s is set to be added to the fstab and to be activated", a.Name), nil
	}
	return withFstabOutcome(result, outcome, err, ""), nil
}

type fstabArgs struct {
	named
	Path    string `arg:"fs_file,required" doc:"The mount point; name is the device."`
	MountBy string `arg:"mount_by" doc:"Write the device as its device, label, uuid, partlabel or partuuid."`
	mounts.Config
}

// device returns the device as fstab is to name it.
func (a fstabArgs) device(ctx context.Context, e *Env) (string, error) {
	tag, isPath := strings.ToUpper(a.MountBy), strings.HasPrefix(a.Name, "/")
	if tag == "" || tag == "DEVICE" && isPath || strings.HasPrefix(a.Name, tag+"=") {
		return a.Name, nil
	}
	found, err := mounts.Identify(ctx, e.Env, either(isPath, a.Name, ""), a.Name)
	if err != nil {
		return "", err
	} else if found.Len() == 1 && tag == "DEVICE" {
		return found.Keys()[0].(string), nil
	} else if found.Len() == 1 && found.Dict(found.Keys()[0]).Has(tag) {
		return tag + "=" + found.Dict(found.Keys()[0]).Text(tag), nil
	}
	return "", fmt.Errorf("Device %s cannot be converted to %s", a.Name, a.MountBy)
}

func fstabPresent(ctx context.Context, e *Env, a struct {
	fstabArgs
	Type    string   `arg:"fs_vfstype,required"`
	Options []string `arg:"fs_mntops,comma" default:"defaults"`
	Dump    int      `arg:"fs_freq" default:"0"`
	Pass    int      `arg:"fs_passno" default:"0"`
	Mount   bool     `arg:"mount" default:"true" doc:"Mount it when the entry is new."`
	AIX     any      `arg:"fs_mount" doc:"Accepted; it is for AIX."`
	mounts.Placement
}) (state.Result, error) {
	device, err := a.device(ctx, e)
	if err != nil {
		return state.Result{}, err
	}
	request := mounts.Request{Path: filepath.Clean(a.Path), Device: device, Type: a.Type, Options: a.Options}
	outcome, err := a.Fstab.Set(mounts.NewEntry(request, a.Dump, a.Pass), a.Placement, e.Test)
	say := func(what string) string { return fmt.Sprintf("%s entry %s in %s.", request.Path, what, a.Fstab) }
	mount := a.Mount && a.Type != "swap"
	switch {
	case err != nil:
		return state.Result{}, err
	case outcome == mounts.Present:
		return state.OK("%s", say(either(e.Test, "is already", "was already"))), nil
	case outcome == mounts.Change && e.Test:
		return state.Would("%s", say("will be updated")), nil
	case outcome == mounts.Change:
		return state.OK("%s", say("updated")).With("persist", "change"), nil
	case e.Test:
		return state.Would("%s%s", say("will be written"),
			either(mount, "\nWill mount "+a.Name+" on "+request.Path, "")), nil
	}
	result := state.OK("%s", say("added")).With("persist", "new")
	if !mount {
		return result, nil
	}
	active, err := mounts.At(request.Path)
	if err == nil && active == nil {
		err = request.Mount(ctx, e.Env)
	} else if err == nil {
		return result, nil
	}
	if err != nil {
		return state.Fail("%s\nError while mounting %v", result.Comment, strings.TrimPrefix(err.Error(), "mount:")).
			WithChanges(result.Changes), nil
	}
	result.Comment += "\nMounted " + a.Name + " on " + request.Path
	return result, nil
}

func fstabAbsent(ctx context.Context, e *Env, a fstabArgs) (state.Result, error) {
	path := filepath.Clean(a.Path)
	missing := state.OK("%s entry is already missing in %s.", path, a.Fstab)
	if listed, err := a.Fstab.Remove(path, "", true); !listed {
		return missing, err
	}
	device, err := a.device(ctx, e)
	if err != nil {
		return state.Result{}, err
	}
	if removed, err := a.Fstab.Remove(path, device, e.Test); !removed || err != nil {
		return missing, err
	} else if e.Test {
		return state.Would("%s entry will be removed from %s.", path, a.Fstab), nil
	}
	return state.OK("%s entry removed from %s.", path, a.Fstab).With("persist", "removed"), nil
}

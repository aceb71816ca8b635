// Package service starts, stops and enables services: through systemd where it
// is the init system, and through init scripts on a Debian host where it is
// not, such as a container. It also declares the service execution functions.
package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/env"
)

// Action is something done to a service, in systemctl's words.
type Action string

// The actions.
const (
	Start       Action = "start"
	Stop        Action = "stop"
	Restart     Action = "restart"
	Reload      Action = "reload"
	ForceReload Action = "force-reload"
	Enable      Action = "enable"
	Disable     Action = "disable"
	Mask        Action = "mask"
	Unmask      Action = "unmask"
)

// Options vary an action under systemd.
type Options struct {
	NoBlock       bool `arg:"no_block" doc:"Do not wait for systemd to finish."`
	Unmask        bool `arg:"unmask" doc:"Unmask the unit first."`
	UnmaskRuntime bool `arg:"unmask_runtime"`
	Runtime       bool // of a mask: until the next boot
}

// Manager is an init system. One serves a single state or call.
type Manager interface {
	// Offline reports whether services cannot be started here, as in an image that is being built.
	Offline() bool
	List(ctx context.Context, which Listing) ([]string, error)
	Available(ctx context.Context, name string) (bool, error)
	// Running tells by the process pattern sig where the init system has no better way.
	Running(ctx context.Context, name, sig string) (bool, error)
	Enabled(ctx context.Context, name string) (bool, error)
	Masked(ctx context.Context, name string, runtime bool) (bool, error)
	Do(ctx context.Context, action Action, name string, opts Options) error
}

// For returns the host's init system.
func For(e *env.Env) (Manager, error) {
	switch {
	case Booted(e):
		return &systemd{Env: e}, nil
	case e.Grains().Text("os_family") == "Debian":
		return sysv{e}, nil
	case e.Runner.Which("systemctl") != "":
		return &systemd{Env: e, offline: true}, nil
	}
	return nil, errors.New("Natron manages services through systemd or Debian's init scripts, and this host has neither")
}

// Booted reports whether systemd is the running init system.
func Booted(e *env.Env) bool { return e.Grains().Text("init") == "systemd" }

// Scoped moves a command out of the minion's own unit, so that it survives a restart of the minion that it causes.
func Scoped(ctx context.Context, e *env.Env, args ...string) []string {
	if _, err := os.Stat("/run/systemd/system"); err != nil || os.Geteuid() != 0 || e.Runner.Which("systemd-run") == "" {
		return args
	}
	if wanted, _ := e.Call(ctx, "config.get", []any{"systemd.scope", true}, nil); wanted != nil && !value.Truth(wanted) {
		return args
	}
	return append([]string{"systemd-run", "--scope", "--quiet"}, args...)
}

func succeeds(ctx context.Context, e *env.Env, args ...string) (bool, error) {
	result, err := e.Exec(ctx, args...)
	return err == nil && result.Retcode == 0, err
}

// run fails with the program's own words, which become the state's comment.
func run(ctx context.Context, e *env.Env, args ...string) error {
	result, err := e.Exec(ctx, args...)
	if err == nil && result.Retcode != 0 {
		err = errors.New(cmp.Or(result.Stderr, result.Stdout, fmt.Sprintf("%s failed with status %d", strings.Join(args, " "), result.Retcode)))
	}
	return err
}

type systemd struct {
	*env.Env
	offline bool
	// seenActive is the unit that Available has just found active, which spares Running a process.
	seenActive string
}

func unit(name string) string {
	if slices.Contains(strings.Fields(".service .socket .device .mount .automount .swap .target .path .timer .slice .scope"), filepath.Ext(name)) {
		return name
	}
	return name + ".service"
}

func (s *systemd) Offline() bool { return s.offline }

// Available also has systemd read a unit file that a state has just written or changed.
func (s *systemd) Available(ctx context.Context, name string) (bool, error) {
	if s.offline {
		all, err := s.List(ctx, All)
		template, _, isInstance := strings.Cut(strings.TrimSuffix(name, ".service"), "@")
		return slices.Contains(all, template) || isInstance && slices.Contains(all, template+"@"), err
	}
	for reloaded := false; ; reloaded = true {
		text, err := s.Output(ctx, "systemctl", "show", "--property=LoadState,NeedDaemonReload,ActiveState", "--", unit(name))
		s.seenActive = ""
		if slices.Contains(strings.Fields(text), "ActiveState=active") {
			s.seenActive = unit(name)
		}
		found := !strings.Contains(text, "LoadState=not-found")
		_, missing := os.Lstat(filepath.Join("/etc/systemd/system", unit(name)))
		if stale := strings.Contains(text, "NeedDaemonReload=yes") || !found && missing == nil; err != nil || reloaded || !stale {
			return found && err == nil, err
		}
		if err := run(ctx, s.Env, "systemctl", "daemon-reload"); err != nil {
			return false, err
		}
	}
}

func (s *systemd) Running(ctx context.Context, name, _ string) (bool, error) {
	if s.offline {
		return false, nil
	}
	if s.seenActive == unit(name) {
		s.seenActive = ""
		return true, nil
	}
	return succeeds(ctx, s.Env, "systemctl", "is-active", "--", unit(name))
}

func (s *systemd) Enabled(ctx context.Context, name string) (bool, error) {
	result, err := s.Exec(ctx, "systemctl", "is-enabled", "--", unit(name))
	if err == nil && result.Stdout == "alias" && !s.offline {
		id, err := s.Output(ctx, "systemctl", "show", "--property=Id", "--", unit(name))
		if err != nil {
			return false, err
		}
		return succeeds(ctx, s.Env, "systemctl", "is-enabled", "--", strings.TrimPrefix(id, "Id="))
	}
	return err == nil && result.Retcode == 0, err
}

func (s *systemd) Masked(_ context.Context, name string, runtime bool) (bool, error) {
	root := "/etc"
	if runtime {
		root = "/run"
	}
	target, _ := os.Readlink(filepath.Join(root, "systemd/system", unit(name)))
	return target == "/dev/null", nil
}

func (s *systemd) Do(ctx context.Context, action Action, name string, opts Options) error {
	_, err := s.Available(ctx, name)
	s.seenActive = ""
	if err == nil && opts.Unmask {
		err = s.Do(ctx, Unmask, name, Options{})
	}
	if err == nil && opts.UnmaskRuntime {
		err = s.Do(ctx, Unmask, name, Options{Runtime: true})
	}
	if err != nil {
		return err
	}
	args := []string{"systemctl"}
	if opts.NoBlock {
		args = append(args, "--no-block")
	}
	if opts.Runtime {
		args = append(args, "--runtime")
	}
	return run(ctx, s.Env, Scoped(ctx, s.Env, append(args, string(action), "--", unit(name))...)...)
}

type sysv struct{ *env.Env }

var errNoMask = errors.New("Service masking not available on this minion")

// Offline holds, as in Salt, where systemd is installed but not running.
func (s sysv) Offline() bool { return s.Runner.Which("systemctl") != "" }

// Scripted reports whether m runs init scripts, which work even offline.
func Scripted(m Manager) bool {
	_, ok := m.(sysv)
	return ok
}

func (s sysv) Available(ctx context.Context, name string) (bool, error) {
	all, err := s.List(ctx, All)
	return slices.Contains(all, name), err
}

func (s sysv) Running(ctx context.Context, name, sig string) (bool, error) {
	if sig != "" {
		return succeeds(ctx, s.Env, "pgrep", "-f", "--", sig)
	}
	return succeeds(ctx, s.Env, "service", name, "status")
}

func (sysv) Enabled(_ context.Context, name string) (bool, error) {
	return startsIn("[S2-5]", name), nil
}

func startsIn(runlevels, script string) bool {
	links, _ := filepath.Glob("/etc/rc" + runlevels + ".d/S[0-9][0-9]*") // only a malformed pattern fails
	return slices.ContainsFunc(links, func(link string) bool { return filepath.Base(link)[3:] == script })
}

func (sysv) Masked(context.Context, string, bool) (bool, error) { return false, errNoMask }

func (s sysv) Do(ctx context.Context, action Action, name string, _ Options) error {
	if ok, _ := s.Available(ctx, name); !ok {
		return fmt.Errorf("The named service %s is not available", name)
	}
	switch action {
	case Mask, Unmask:
		return errNoMask
	case Enable:
		return cmp.Or(run(ctx, s.Env, "update-rc.d", name, "defaults"), run(ctx, s.Env, "update-rc.d", name, "enable"))
	case Disable:
		return run(ctx, s.Env, "update-rc.d", name, "disable")
	}
	return run(ctx, s.Env, "service", name, string(action))
}

package sysconf

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/minion/internal/env"
)

// Alternative is what the host knows of one generic name.
type Alternative struct {
	Auto       bool
	Current    string
	Priorities map[string]int // by path
}

// Alternatives runs update-alternatives, which on the RedHat family is alternatives.
func Alternatives(ctx context.Context, e *env.Env, args ...string) (string, error) {
	return e.Output(ctx, append([]string{cmp.Or(e.Runner.Which("update-alternatives"), "alternatives")}, args...)...)
}

// AlternativeNamed returns an empty Alternative for an unknown name.
func AlternativeNamed(ctx context.Context, e *env.Env, name string) Alternative {
	text, _ := Alternatives(ctx, e, "--display", name)
	first, _, _ := strings.Cut(text, "\n")
	a := Alternative{Auto: strings.HasSuffix(first, "auto mode") || strings.HasSuffix(first, "is auto."), Priorities: map[string]int{}}
	a.Current, _ = os.Readlink(filepath.Join("/etc/alternatives", name))
	for line := range strings.Lines(text) {
		if path, rest, ok := strings.Cut(line, " - "); ok && strings.HasPrefix(path, "/") {
			a.Priorities[path], _ = strconv.Atoi(strings.TrimSpace(rest[strings.LastIndexByte(rest, ' ')+1:]))
		}
	}
	return a
}

// Has reports whether a path is registered.
func (a Alternative) Has(path string) bool {
	_, ok := a.Priorities[path]
	return ok
}

// Choice is a generic name and one of its paths.
type Choice struct {
	Name string `arg:"name,required"`
	Path string `arg:"path,required"`
}

// Registration offers a path under a generic name.
type Registration struct {
	Name     string `arg:"name,required"`
	Link     string `arg:"link,required" doc:"The link that users run, such as /usr/bin/editor."`
	Path     string `arg:"path,required"`
	Priority int    `arg:"priority,required"`
}

// Install registers the path.
func (r Registration) Install(ctx context.Context, e *env.Env) (string, error) {
	return Alternatives(ctx, e, "--install", r.Link, r.Name, r.Path, strconv.Itoa(r.Priority))
}

func alternativesFunctions() []*env.Func {
	byName := func(flag string) func(context.Context, *env.Env, nameArgs) (string, error) {
		return func(ctx context.Context, e *env.Env, a nameArgs) (string, error) {
			return Alternatives(ctx, e, flag, a.Name)
		}
	}
	byPath := func(flag string) func(context.Context, *env.Env, Choice) (string, error) {
		return func(ctx context.Context, e *env.Env, a Choice) (string, error) {
			return Alternatives(ctx, e, flag, a.Name, a.Path)
		}
	}
	return []*env.Func{
		function.Define("alternatives.display", "Return what is registered under a name.", byName("--display")),
		function.Define("alternatives.auto", "Let the highest priority decide.", byName("--auto")),
		function.Define("alternatives.set", "Choose a path.", byPath("--set")),
		function.Define("alternatives.remove", "Unregister a path.", byPath("--remove")),
		function.Define("alternatives.install", "Register a path.", func(ctx context.Context, e *env.Env, r Registration) (string, error) { return r.Install(ctx, e) }),
		function.Define("alternatives.show_current", "Return the chosen path, or False.", func(ctx context.Context, e *env.Env, a nameArgs) (any, error) {
			if current := AlternativeNamed(ctx, e, a.Name).Current; current != "" {
				return current, nil
			}
			return false, nil
		}),
		function.Define("alternatives.check_exists", "Tell whether a path is registered.", func(ctx context.Context, e *env.Env, a Choice) (bool, error) {
			return AlternativeNamed(ctx, e, a.Name).Has(a.Path), nil
		}),
		function.Define("alternatives.check_installed", "Tell whether a path is the chosen one.", func(ctx context.Context, e *env.Env, a Choice) (bool, error) {
			return AlternativeNamed(ctx, e, a.Name).Current == a.Path, nil
		}),
	}
}

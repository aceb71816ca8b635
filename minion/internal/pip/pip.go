// Package pip installs Python packages with the host's pip or a virtual
// environment's, and declares the pip execution functions. Index addresses may
// hold passwords, so they reach pip through its environment.
package pip

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/fnmatch"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/account"
	"github.com/natron-salt/natron/minion/internal/command"
	"github.com/natron-salt/natron/minion/internal/env"
)

// Place says which pip to run, and how.
type Place struct {
	BinEnv  string `arg:"bin_env,keyword,alias=pip_bin" doc:"A virtual environment, or the path of a pip or a python; pip3 by default."`
	User    string `arg:"user,keyword"`
	Cwd     string `arg:"cwd,keyword"`
	EnvVars any    `arg:"env_vars,keyword"`
}

// Options vary an installation.
type Options struct {
	Requirements    []string `arg:"requirements,keyword,comma" doc:"Requirements files, which may be salt:// URLs."`
	Editable        []string `arg:"editable,keyword,comma"`
	Upgrade         bool     `arg:"upgrade,keyword"`
	ForceReinstall  bool     `arg:"force_reinstall,keyword"`
	IgnoreInstalled bool     `arg:"ignore_installed,keyword"`
	NoDeps          bool     `arg:"no_deps,keyword"`
	NoIndex         bool     `arg:"no_index,keyword"`
	NoCacheDir      bool     `arg:"no_cache_dir,keyword"`
	PreReleases     bool     `arg:"pre_releases,keyword"`
	IndexURL        string   `arg:"index_url,keyword"`
	ExtraIndexURL   []string `arg:"extra_index_url,keyword"`
	FindLinks       []string `arg:"find_links,keyword,comma"`
	TrustedHost     []string `arg:"trusted_host,keyword"`
	NoBinary        []string `arg:"no_binary,keyword"`
	Proxy           string   `arg:"proxy,keyword"`
	Timeout         string   `arg:"timeout,keyword"`
	Cert            string   `arg:"cert,keyword"`
	CacheDir        string   `arg:"cache_dir,keyword"`
	ExistsAction    string   `arg:"exists_action,keyword"`
	ExtraArgs       []any    `arg:"extra_args,keyword" doc:"Further flags: texts, or flag: value."`
	Saltenv         string   `arg:"saltenv,keyword"`
}

// Lacks are the arguments of an installation that Salt implements and Natron does not.
func Lacks() []string {
	return strings.Fields("target download source build install_options global_options log mirrors no_install no_download")
}

func (p Place) run(ctx context.Context, e *env.Env, variables []string, args ...string) (command.Result, error) {
	program := cmp.Or(p.BinEnv, e.Runner.Which("pip3"), e.Runner.Which("pip"))
	if info, err := os.Stat(program); err == nil && info.IsDir() {
		program = filepath.Join(program, "bin", "python")
	}
	if program == "" || e.Runner.Which(program) == "" {
		return command.Result{}, errors.New("Could not find a pip binary" + strings.TrimSuffix(" in "+p.BinEnv, " in "))
	}
	line := []string{program}
	if strings.HasPrefix(filepath.Base(program), "python") {
		line = append(line, "-m", "pip")
	}
	for name, v := range env.Flatten(p.EnvVars).All() {
		variables = append(variables, value.Str(name)+"="+value.Str(v))
	}
	return e.Run(ctx, command.Spec{Args: append(line, args...), User: p.User, Dir: p.Cwd, KeepLocale: true,
		Env: append(variables, "PIP_DISABLE_PIP_VERSION_CHECK=1", "PIP_NO_INPUT=1")})
}

// Package is an installed package.
type Package struct{ Name, Version string }

// Key returns a name in the form in which pip compares names.
func Key(name string) string {
	return strings.NewReplacer("_", "-", ".", "-").Replace(strings.ToLower(name))
}

// List returns the installed packages by Key.
func (p Place) List(ctx context.Context, e *env.Env) (map[string]Package, error) {
	result, err := p.run(ctx, e, nil, "list", "--format=json")
	var all []Package
	if err = cmp.Or(err, result.Err("pip"), json.Unmarshal([]byte(result.Stdout), &all)); err != nil {
		return nil, err
	}
	byKey := map[string]Package{}
	for _, each := range all {
		byKey[Key(each.Name)] = each
	}
	return byKey, nil
}

// Requirement is a package name, and the conditions on its version.
type Requirement struct{ Name, Conditions string }

// ParseRequirement returns an empty name for a URL or path that names no package.
func ParseRequirement(text string) Requirement {
	if _, egg, ok := strings.Cut(text, "#egg="); ok {
		text, _, _ = strings.Cut(egg, "&")
	}
	end := strings.IndexFunc(text+" ", func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("-_.", r)
	})
	name, rest := text[:end], strings.TrimSpace(text[end:])
	if _, after, ok := strings.Cut(rest, "]"); ok && strings.HasPrefix(rest, "[") {
		rest = strings.TrimSpace(after)
	}
	rest, _, _ = strings.Cut(rest, ";")
	if strings.HasPrefix(rest, "@") {
		rest = ""
	} else if rest != "" && !strings.ContainsAny(rest[:1], "<>=!~") || strings.HasSuffix(name, ".whl") {
		return Requirement{}
	}
	return Requirement{name, strings.ReplaceAll(rest, " ", "")}
}

// release returns the numbers of a version, without final zeros, and whether it has nothing else.
func release(version string) (numbers []int, plain bool) {
	for part := range strings.SplitSeq(version, ".") {
		n, err := strconv.Atoi(part)
		if err != nil {
			return nil, false
		}
		numbers = append(numbers, n)
	}
	for len(numbers) > 0 && numbers[len(numbers)-1] == 0 {
		numbers = numbers[:len(numbers)-1]
	}
	return numbers, true
}

// MetBy reports whether a version is sure to meet the conditions. Where only
// pip can tell, as with pre-releases, the answer is no, and pip is then asked.
func (r Requirement) MetBy(version string) bool {
	for condition := range strings.FieldsFuncSeq(r.Conditions, func(c rune) bool { return c == ',' }) {
		wanted := strings.TrimLeft(condition, "<>=!~")
		operator := strings.TrimSuffix(condition, wanted)
		a, plainA := release(version)
		b, plainB := release(wanted)
		order, family := slices.Compare(a, b), wanted[:strings.LastIndexByte(wanted, '.')+1]
		met := map[string]bool{"==": order == 0, "!=": order != 0, "<": order < 0, "<=": order <= 0, ">": order > 0, ">=": order >= 0,
			"~=": order >= 0 && strings.HasPrefix(version+".", family)}[operator]
		if (!met || !plainA || !plainB) && (!strings.HasPrefix(operator, "==") || !fnmatch.Match(wanted, version)) {
			return false
		}
	}
	return true
}

// Install runs pip install.
func (p Place) Install(ctx context.Context, e *env.Env, packages []string, o Options) (command.Result, error) {
	args := []string{"install"}
	for flag, on := range map[string]bool{"--upgrade": o.Upgrade, "--force-reinstall": o.ForceReinstall, "--ignore-installed": o.IgnoreInstalled,
		"--no-deps": o.NoDeps, "--no-index": o.NoIndex, "--no-cache-dir": o.NoCacheDir, "--pre": o.PreReleases} {
		if on {
			args = append(args, flag)
		}
	}
	var variables []string
	for name, text := range map[string]string{"INDEX_URL": o.IndexURL, "EXTRA_INDEX_URL": strings.Join(o.ExtraIndexURL, " "), "FIND_LINKS": strings.Join(o.FindLinks, " "),
		"TRUSTED_HOST": strings.Join(o.TrustedHost, " "), "NO_BINARY": strings.Join(o.NoBinary, ","), "PROXY": o.Proxy, "TIMEOUT": o.Timeout, "CERT": o.Cert,
		"CACHE_DIR": o.CacheDir, "EXISTS_ACTION": o.ExistsAction} {
		if text != "" {
			variables = append(variables, "PIP_"+name+"="+text)
		}
	}
	for _, location := range o.Requirements {
		path, remove, err := p.requirements(ctx, e, location, o.Saltenv)
		if err != nil {
			return command.Result{}, fmt.Errorf("pip requirements file '%s' not found: %w", location, err)
		}
		defer remove()
		args = append(args, "--requirement", path)
	}
	for _, source := range o.Editable {
		args = append(args, "--editable", source)
	}
	for _, extra := range o.ExtraArgs {
		flags, ok := extra.(*value.Dict)
		if !ok {
			args = append(args, value.Str(extra))
		}
		for flag, v := range flags.All() {
			args = append(args, value.Str(flag), value.Str(v))
		}
	}
	return p.run(ctx, e, variables, slices.Concat(args, []string{"--"}, packages)...)
}

// requirements returns a path that the user may read, which one in the minion's cache is not.
func (p Place) requirements(ctx context.Context, e *env.Env, location, saltenv string) (path string, remove func(), err error) {
	if !strings.HasPrefix(location, "salt://") {
		return location, func() {}, nil
	}
	text, _, err := e.Files.Text(ctx, location, e.SaltenvOr(saltenv))
	if err != nil {
		return "", nil, err
	}
	file, err := os.CreateTemp("", "requirements-*.txt")
	if err != nil {
		return "", nil, err
	}
	remove = func() { os.Remove(file.Name()) }
	_, err = file.WriteString(text)
	if owner, ok := account.UserNamed(p.User); ok {
		err = cmp.Or(err, file.Chown(owner.UID, -1))
	}
	if err = cmp.Or(err, file.Close()); err != nil {
		remove()
	}
	return file.Name(), remove, err
}

// Uninstall runs pip uninstall.
func (p Place) Uninstall(ctx context.Context, e *env.Env, packages []string) (command.Result, error) {
	return p.run(ctx, e, nil, append([]string{"uninstall", "-y", "--"}, packages...)...)
}

// Functions returns the pip execution functions.
func Functions() []*env.Func {
	type packageArgs struct {
		Packages []string `arg:"pkgs" doc:"A requirement, or a list of them."`
		Place
	}
	report := func(ctx context.Context, r command.Result, err error) (*value.Dict, error) {
		function.SetRetcode(ctx, r.Retcode)
		return value.NewDict("pid", r.PID, "retcode", r.Retcode, "stdout", r.Stdout, "stderr", r.Stderr), err
	}
	return []*env.Func{
		function.Define("pip.install", "Install Python packages.", func(ctx context.Context, e *env.Env, a struct {
			packageArgs
			Options
		}) (*value.Dict, error) {
			result, err := a.Install(ctx, e, a.Packages, a.Options)
			return report(ctx, result, err)
		}).Lacks(Lacks()...),
		function.Define("pip.uninstall", "Remove Python packages.", func(ctx context.Context, e *env.Env, a packageArgs) (*value.Dict, error) {
			result, err := a.Uninstall(ctx, e, a.Packages)
			return report(ctx, result, err)
		}),
		function.Define("pip.list", "Return the installed Python packages and their versions.", func(ctx context.Context, e *env.Env, a struct {
			Prefix string `arg:"prefix"`
			Place
		}) (map[string]string, error) {
			all, err := a.List(ctx, e)
			versions := map[string]string{}
			for key, each := range all {
				if strings.HasPrefix(key, Key(a.Prefix)) {
					versions[each.Name] = each.Version
				}
			}
			return versions, err
		}),
		function.Define("pip.version", "Return pip's own version.", func(ctx context.Context, e *env.Env, p Place) (string, error) {
			all, err := p.List(ctx, e)
			return all["pip"].Version, err
		}),
	}
}

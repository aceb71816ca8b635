package runners

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"

	"github.com/natron-salt/natron/internal/busapi/jobclient"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/pyhost"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/pyjson"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/subprocess"
)

// findExecutable returns the file in runner_dirs that has a module's name, less any extension, or "".
// As in Salt, the last folder that has one wins. The name is only compared, and is never part of a path.
func findExecutable(dirs []string, module string) (found string) {
	for _, dir := range dirs {
		entries, _ := os.ReadDir(dir) // Salt passes over a missing folder too
		for _, entry := range entries {
			name := entry.Name()
			if stem := strings.TrimSuffix(name, filepath.Ext(name)); stem != module || strings.HasSuffix(name, "~") {
				continue
			}
			path := filepath.Join(dir, name)
			info, err := os.Stat(path)
			if err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0 && runsByItself(path) {
				found = path
			}
		}
	}
	return found
}

// runnerDirs returns the folder of the synced runners, and then those of runner_dirs, which beat it.
func runnerDirs(cfg *config.Master) []string {
	return append([]string{filepath.Join(cfg.ExtensionModules, "runners")}, cfg.RunnerDirs...)
}

// Executables returns the modules of runners that programs serve.
func Executables(cfg *config.Master) (modules []string) {
	for name := range withExecutables(nil, runnerDirs(cfg)) {
		modules = append(modules, strings.TrimSuffix(name, ".*"))
	}
	return modules
}

// withExecutables returns help with an entry for each program in runner_dirs.
func withExecutables(help map[string]string, dirs []string) map[string]string {
	help = maps.Collect(maps.All(help))
	for _, dir := range dirs {
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			module := strings.TrimSuffix(entry.Name(), filepath.Ext(entry.Name()))
			if path := findExecutable(dirs, module); path != "" {
				help[module+".*"] = "\n    Served by the program " + path + ".\n"
			}
		}
	}
	return help
}

// runsByItself tells a program from a module of Salt's that happens to be executable.
func runsByItself(path string) bool {
	if filepath.Ext(path) == ".py" {
		return !pyhost.IsModule(path)
	}
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	start := make([]byte, 2)
	_, _ = file.Read(start) // a shorter file is no program
	return string(start) == "#!" || string(start) == "\x7fE"
}

// runExecutable speaks the protocol of the minion's extensions: one JSON request in, one JSON reply out.
func (s *Service) runExecutable(
	ctx context.Context, path string, call subject.RunnerCall, args function.Args,
) (function.Result, error) {
	_, fun, _ := strings.Cut(call.Function, ".")
	keywords := args.Keywords.Clone()
	keywords.Delete("__nesting") // what a pillar template adds, for the built-in runners
	request, _ := wire.AppendJSON(nil,
		wire.Marshal(value.NewDict("action", "call", "function", fun, "args", value.NewList(args.Positional...),
			"kwargs", keywords, "id", s.env.Config.ID, "jid", call.JID,
			"user", cmp.Or(call.Caller.User, call.Caller.Minion, "root"))))
	output, err := subprocess.Run(ctx, subprocess.Spec{
		Args: []string{path}, Dir: "/", Stdin: string(request) + "\n", Timeout: jobclient.RunnerLimit,
		Env: []string{"SALT_CONFIG_DIR=" + s.env.Config.Dir, "NATRON_CAUSE=" + call.Caller.Cause},
	})
	if err != nil {
		return function.Result{}, err
	}
	answer, err := pyjson.Loads(output)
	reply, _ := answer.(*value.Dict)
	switch {
	case err == nil && reply.Get("error") != nil:
		return function.Result{}, errors.New(value.Str(reply.Get("error")))
	case err != nil || !reply.Has("return"):
		const rule = `%s must write one JSON object with "return" or "error" to standard output, ` +
			"and anything else to standard error"
		return function.Result{}, errors.Join(fmt.Errorf(rule, path), err)
	}
	retcode, _ := reply.Get("retcode").(int)
	return function.Result{Value: reply.Get("return"), Retcode: retcode, Outputter: reply.Text("outputter")}, nil
}

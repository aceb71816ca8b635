package masterd

import (
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/masterd/internal/access"
	"github.com/natron-salt/natron/masterd/internal/runners"
	"github.com/natron-salt/natron/masterd/internal/wheel"
)

// RunnerEnv is what a runner works with.
type RunnerEnv = runners.Env

// StreamingRunner is the runner that prints as it goes, and so runs in the command itself.
const StreamingRunner = runners.Streaming

// Runners returns the runners that masterd serves.
func Runners() *function.Table[*RunnerEnv] { return runners.Table() }

// WheelFunctions returns the wheel functions.
func WheelFunctions() *function.Table[KeyClient] { return wheel.Table() }

// IsExecutableRunner reports whether a folder of runner_dirs holds a program for a module.
func IsExecutableRunner(dirs []string, module string) bool { return runners.IsExecutable(dirs, module) }

// AccessWarnings returns what the access lists say that probably was not meant.
func AccessWarnings(cfg *config.Master) ([]string, error) {
	policy, err := access.NewPolicy(cfg)
	if err != nil {
		return nil, err
	}
	return policy.Warnings(), nil
}

// LocalGroups returns the function that picks those of a user's groups which publisher_acl names.
// It is nil if that names no group.
func LocalGroups(cfg *config.Master) (func(all []string) []string, error) {
	policy, err := access.NewPolicy(cfg)
	if err != nil || !policy.HasLocalGroups() {
		return nil, err
	}
	return func(all []string) []string { return policy.Named(subject.LoginLocal, all) }, nil
}

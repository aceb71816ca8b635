package masterd

import (
	"context"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/lang/fileserver"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/pyhost"
	"github.com/natron-salt/natron/masterd/internal/access"
	"github.com/natron-salt/natron/masterd/internal/logins"
	"github.com/natron-salt/natron/masterd/internal/runners"
	"github.com/natron-salt/natron/masterd/internal/wheel"
)

// RunnerEnv is what a runner works with.
type RunnerEnv = runners.Env

// StreamingRunner is the runner that prints as it goes, and so runs in the command itself.
const StreamingRunner = runners.Streaming

// Runners returns the runners that masterd serves.
func Runners() *function.Table[*RunnerEnv] { return runners.Table() }

// LoginRunners returns the auth.* runners, for their names and help.
func LoginRunners() *function.Table[subject.Caller] { return (*logins.Service)(nil).Runners() }

// IsSDBRunner reports whether a runner is one of sdb.*, which CallSDBRunner runs with no master.
func IsSDBRunner(name string) bool { return runners.IsSDB(name) }

// CallSDBRunner runs such a runner in this process.
func CallSDBRunner(ctx context.Context, cfg *config.Master, name string, args function.Args) subject.RunnerResult {
	return runners.CallSDB(ctx, cfg, name, args)
}

// WheelFunctions returns the wheel functions.
func WheelFunctions() *function.Table[KeyClient] { return wheel.Table() }

// ExecutableRunners returns the modules of runners that programs serve.
func ExecutableRunners(cfg *config.Master) []string { return runners.Executables(cfg) }

// SyncExtensions does what saltutil.sync_all does on one master, and returns the changed extensions by kind.
func SyncExtensions(cfg *config.Master, files *fileserver.Server, saltenvs []string, withPython bool) (map[string][]string, error) {
	return runners.Sync(cfg, files, subject.ExtensionSync{Kinds: runners.ExtensionKinds, Saltenvs: saltenvs}, withPython)
}

// MasterGrant is a pattern by which an access list grants runners or wheel functions.
type MasterGrant = access.MasterGrant

// MasterGrants returns all of those.
func MasterGrants(cfg *config.Master) ([]MasterGrant, error) {
	policy, err := access.NewPolicy(cfg)
	if err != nil {
		return nil, err
	}
	return policy.MasterGrants(), nil
}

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

// CallQuietly runs a runner or a wheel function for a template, and leaves no job behind.
func CallQuietly(ctx context.Context, conn *rpc.Conn, name string, wheel bool, args function.Args) (function.Result, error) {
	return runners.CallQuietly(ctx, conn, subject.RunnerCall{Function: name, Wheel: wheel}, args)
}

// OfferEstate lets the plug-ins of a command read the minions' data from a running master, and call its runners.
func OfferEstate(python *pyhost.Host, cfg *config.Master, conn *rpc.Conn, otherRunners map[string]string) {
	runners.OfferEstate(&runners.Env{Config: cfg, Conn: conn, Python: python, Served: otherRunners})
}

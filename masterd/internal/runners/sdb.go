package runners

import (
	"context"
	"slices"

	"github.com/natron-salt/natron/internal/busapi/jobclient"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/pyhost"
	"github.com/natron-salt/natron/internal/lang/sdb"
	"github.com/natron-salt/natron/internal/protocol/wire"
)

// IsSDB reports whether a runner needs only Config. salt-run calls those itself, so that the env driver reads the
// user's environment, as under Salt.
func IsSDB(name string) bool {
	return slices.ContainsFunc(sdbRunners(), func(r runner) bool { return r.Name == name })
}

func sdbRunners() []runner {
	return []runner{
		function.Define("sdb.get", "Return the value behind an sdb:// address, or None.", sdbGet),
		function.Define("sdb.set", "Store a value under an address. The env driver keeps nothing.", sdbSet),
		function.Define("sdb.delete", "Delete the value under an address. Neither env nor yaml can.", sdbDelete),
		function.Define("sdb.get_or_set_hash", "As sdb.get, but with a random value if there is none.", sdbHash),
	}
}

type sdbArgs struct {
	URI any `arg:"uri,required" doc:"sdb://PROFILE/KEY."`
}

// resolver also keeps the runner's result out of the store. Under Salt a variable that a runner sets ends with that
// runner's process. Here it would stay in the master, and reach every program that it starts.
func (e *Env) resolver() sdb.Resolver {
	e.secret = true
	return sdb.Resolver{Opts: e.Config.Opts, KeepEnvironment: true, Python: e.Python}
}

func sdbGet(ctx context.Context, e *Env, a sdbArgs) (any, error) {
	found, err := e.resolver().Get(ctx, a.URI, false)
	if sdb.IsAddress(found) && found == a.URI {
		e.note("%s names no profile or no key, so it is returned as it is", a.URI)
	}
	return found, err
}

func sdbSet(ctx context.Context, e *Env, a struct {
	sdbArgs
	Value any `arg:"value,required" doc:"The value."`
},
) (any, error) {
	return e.resolver().Set(ctx, a.URI, a.Value)
}

func sdbDelete(ctx context.Context, e *Env, a sdbArgs) (any, error) {
	return e.resolver().Delete(ctx, a.URI)
}

func sdbHash(ctx context.Context, e *Env, a struct {
	sdbArgs
	Length int    `arg:"length" default:"8" doc:"Characters of a new value."`
	Chars  string `arg:"chars" default:"abcdefghijklmnopqrstuvwxyz0123456789!@#$%^&*(-_=+)" doc:"What it is made of."`
},
) (any, error) {
	return e.resolver().GetOrSetHash(ctx, a.URI, a.Length, a.Chars)
}

// CallSDB runs one of those runners in this process.
func CallSDB(ctx context.Context, cfg *config.Master, name string, args function.Args) subject.RunnerResult {
	var notes []string
	python := pyhost.New(cfg.Opts, nil)
	defer python.Close()
	result, err := function.NewTable(sdbRunners()).Call(ctx, &Env{Config: cfg, Python: python, notes: &notes}, name, args)
	if err != nil {
		return jobclient.RunnerFailure(err)
	}
	return subject.RunnerResult{Value: wire.Marshal(result.Value), Notes: notes}
}

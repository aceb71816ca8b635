package env

import (
	"cmp"
	"context"

	"github.com/natron-salt/natron/internal/lang/pillar"
	"github.com/natron-salt/natron/internal/lang/render"
	"github.com/natron-salt/natron/internal/lang/target"
	"github.com/natron-salt/natron/internal/python/value"
)

// Scope returns a renderer over the job's options, grains, pillar, files and
// functions. It serves one goroutine, and is worth keeping for a whole run.
func (e *Env) Scope() *render.Scope {
	return &render.Scope{
		Opts: e.Opts, Grains: e.Grains(), Pillar: e.Pillar(), Owned: true, Functions: e, HostFiles: e.Host == nil, Log: e.Log,
		Files: func(ctx context.Context, saltenv, name string) (string, string, error) {
			return e.Files.Text(ctx, "salt://|"+name, saltenv)
		},
	}
}

// PillarRequest says which pillar to compile.
type PillarRequest struct {
	Saltenv    string
	Pillarenv  string      // the pillarenv option if empty
	Override   *value.Dict // merged over the result
	Ext        *value.Dict // an ext_pillar on demand
	CleanCache bool
}

// CompilePillar returns a fresh pillar from the master or from pillar_roots.
// The caller owns it. Faults in pillar files are in its _errors.
func (e *Env) CompilePillar(ctx context.Context, r PillarRequest) (*value.Dict, error) {
	if r.Pillarenv == "" && e.Config.PillarenvFromSaltenv {
		r.Pillarenv = cmp.Or(r.Saltenv, e.Config.Saltenv)
	}
	r.Pillarenv = cmp.Or(r.Pillarenv, e.Config.Pillarenv)
	if e.Host != nil {
		return e.Host.Pillar(ctx, r.of(e.Opts.Text("id"), e.Grains()))
	}
	if e.Config.LocalFiles() {
		return e.localPillar(ctx, r)
	}
	if e.Master == nil {
		return nil, ErrNoMaster
	}
	extra := value.NewDict()
	for _, option := range e.Config.PassToExtPillars {
		if v, ok := value.Traverse(e.Config.Opts, option, ""); ok {
			value.MergeInto(extra, Nest(option, ":", value.Copy(v)), value.Recurse, false)
		}
	}
	load := value.NewDict("grains", e.Grains(), "saltenv", OrNone(r.Saltenv), "pillarenv", OrNone(r.Pillarenv),
		"pillar_override", r.Override.Clone(), "extra_minion_data", extra, "ver", "2")
	if r.Ext.Len() > 0 {
		load.Set("ext", r.Ext)
	}
	if r.CleanCache {
		load.Set("clean_cache", true)
	}
	return e.Master.Pillar(ctx, load)
}

func (e *Env) localPillar(ctx context.Context, r PillarRequest) (*value.Dict, error) {
	compiler, err := pillar.New(pillar.Options{Opts: e.Config.Opts, Masterless: true, Log: e.Log, Python: e.Python, Functions: func(job *pillar.Job) render.Functions {
		during := e.WithGrains(job.Grains).WithPillar(job.Pillar)
		during.Opts = job.Opts
		return during
	}})
	if err != nil {
		return nil, err
	}
	return compiler.Requested(ctx, r.of(e.Config.ID, e.Grains()))
}

func (r PillarRequest) of(id string, grains *value.Dict) pillar.Request {
	return pillar.Request{ID: id, Grains: grains, Saltenv: r.Saltenv, Pillarenv: r.Pillarenv, Override: r.Override, Ext: r.Ext}
}

// Target returns the minion as targets judge it.
func (e *Env) Target() target.Minion {
	return target.Minion{ID: e.Opts.Text("id"), Grains: e.Grains, Pillar: e.Pillar}
}

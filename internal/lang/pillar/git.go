package pillar

import (
	"context"
	"errors"
	"slices"

	"github.com/natron-salt/natron/internal/lang/fileserver"
	"github.com/natron-salt/natron/internal/lang/fileserver/gitfs"
	"github.com/natron-salt/natron/internal/python/value"
)

// gitSource compiles each remote as a pillar tree with a top file of its own.
type gitSource struct{ remotes *gitfs.Pillar }

func newGit(config any, opts Options) (Source, error) {
	remotes, err := gitfs.NewPillar(config, gitfs.Options{Opts: opts.Opts, Log: opts.Log})
	return gitSource{remotes}, err
}

// GitRemotes returns the remotes of every git entry in ext_pillar. Unless a
// daemon runs them, each compilation fetches them.
func (c *Compiler) GitRemotes() gitfs.Remotes {
	var remotes gitfs.Remotes
	for _, s := range c.sources {
		if git, ok := s.source.(gitSource); ok && s.broken == nil {
			remotes = append(remotes, git.remotes.Remotes...)
		}
	}
	return remotes
}

// Trees returns the files that pillar is rendered from: pillar_roots, and what
// the git remotes give to a minion with no pillarenv. The error names the remotes that give nothing.
func (c *Compiler) Trees() (trees []fileserver.Backend, err error) {
	trees = []fileserver.Backend{c.roots}
	for _, s := range c.sources {
		if git, ok := s.source.(gitSource); ok && s.broken == nil {
			found, fault := git.remotes.Trees("", "")
			for _, tree := range found {
				trees = append(trees, oneEnv{tree.Files, tree.Env})
			}
			err = errors.Join(err, fault)
		}
	}
	return trees, err
}

type oneEnv struct {
	fileserver.Backend
	env string
}

func (o oneEnv) Envs() ([]string, error) { return []string{o.env}, nil }

func (s gitSource) Pillar(ctx context.Context, job *Job) (*value.Dict, error) {
	trees, err := s.remotes.Trees(job.Saltenv, job.Pillarenv)
	if err != nil {
		return nil, err
	}
	pillar := &value.Dict{}
	for i, own := range trees {
		if own.Mounted {
			continue
		}
		roots := []fileserver.Backend{own.Files}
		for _, other := range slices.Concat(trees[:i], trees[i+1:]) {
			if other.Env == own.Env && job.Opts.Get("git_pillar_includes") != false {
				roots = append(roots, other.Files)
			}
		}
		// As in Salt, its templates and top file see nothing of the pillar so far.
		inner := job.compiler.newJob(Request{ID: job.ID, Grains: job.Grains, Saltenv: own.Env, Pillarenv: job.Pillarenv, Failed: job.Failed})
		t := inner.newTree(fileserver.New(roots...), []string{own.Env})
		inner.Pillar.Update(t.render(ctx, t.top(ctx), &value.Dict{}))
		job.Merge(pillar, inner.Pillar)
		job.errors = append(job.errors, inner.errors...)
	}
	return pillar, nil
}

package pillar

import (
	"context"
	"slices"

	"github.com/natron-salt/natron/internal/fileserver"
	"github.com/natron-salt/natron/internal/fileserver/gitfs"
	"github.com/natron-salt/natron/internal/value"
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
		inner := job.compiler.newJob(Request{ID: job.ID, Grains: job.Grains, Saltenv: own.Env, Pillarenv: job.Pillarenv})
		t := inner.newTree(fileserver.New(roots...), []string{own.Env})
		inner.Pillar.Update(t.render(ctx, t.top(ctx), &value.Dict{}))
		job.Merge(pillar, inner.Pillar)
		job.errors = append(job.errors, inner.errors...)
	}
	return pillar, nil
}

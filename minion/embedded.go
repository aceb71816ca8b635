package minion

import (
	"context"
	"fmt"
	"strings"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/lang/fileserver"
	"github.com/natron-salt/natron/internal/lang/pyhost"
	"github.com/natron-salt/natron/internal/lang/render"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/env"
	"github.com/natron-salt/natron/minion/internal/files"
)

// Embedded runs execution functions inside another daemon, as a master does
// for pillar templates, reactors and orchestration. It is safe for concurrent use.
type Embedded struct {
	minion *env.Minion
	// variants are what With has returned.
	variants []*Embedded
}

// Embed returns the execution functions for a host whose salt:// is served by
// server, and which may keep files in cachedir. python may be nil.
func Embed(server *fileserver.Server, cachedir string, python *pyhost.Host, log hclog.Logger) (*Embedded, error) {
	cfg, err := config.LoadMinion(config.Source{Overrides: value.NewDict("id", "master", "file_client", "local", "cachedir", cachedir)})
	if err != nil {
		return nil, fmt.Errorf("embedded execution functions: %w", err)
	}
	m := env.NewMinion(cfg, log, functions())
	m.Source = files.NewLocal(server, cfg.HashType)
	m.Python = python
	return &Embedded{minion: m}, nil
}

// For returns the salt[...] of one rendering. The functions work on the given
// dicts themselves, and take the minion's id and the saltenv from opts.
func (h *Embedded) For(opts, grains, pillar *value.Dict) render.Functions {
	e := h.minion.NewEnv(env.Job{}).WithGrains(grains).WithPillar(pillar)
	e.Opts, e.Saltenv = opts, opts.Text("saltenv")
	return e
}

// PythonAnswers returns what lets a plug-in with no job of its own reach these functions and the served files.
func (h *Embedded) PythonAnswers(opts *value.Dict, grains func() *value.Dict) pyhost.Answers {
	answers := pyhost.Answers{}
	for question := range h.For(opts, nil, nil).(*env.Env).PythonAnswers() {
		answers[question] = func(ctx context.Context, args pyhost.Values) (any, error) {
			e := h.For(opts, nil, nil).(*env.Env)
			if strings.HasSuffix(question, ".call") {
				e = e.WithGrains(grains())
			}
			return e.PythonAnswers()[question](ctx, args)
		}
	}
	return answers
}

// UseExtensionsIn sets the folder of synced extensions. Call it before the first For.
func (h *Embedded) UseExtensionsIn(dir string) { h.minion.Config.ExtensionModules = dir }

// ReloadExtensions makes the next call look at that folder again.
func (h *Embedded) ReloadExtensions() {
	h.minion.ReloadExtensions()
	for _, variant := range h.variants {
		variant.ReloadExtensions()
	}
}

// Attach gives saltutil.runner, saltutil.wheel and pillar.items their master. Call it before the first For.
func (h *Embedded) Attach(host env.Host) { h.minion.Host = host }

// Grains detects the grains of this host, with the id, the grains option and the grains file of a master's opts.
func (h *Embedded) Grains(opts *value.Dict) *value.Dict {
	cfg := *h.minion.Config
	cfg.ID, cfg.Dir, cfg.Grains = opts.Text("id"), opts.Text("config_dir"), opts.Dict("grains")
	m := env.NewMinion(&cfg, h.minion.Log, functions())
	m.Python = h.minion.Python
	return m.SharedGrains()
}

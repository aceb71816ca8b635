package daemon

import (
	"context"

	"github.com/natron-salt/natron/internal/fileserver"
	"github.com/natron-salt/natron/internal/pillar"
	"github.com/natron-salt/natron/internal/render"
	"github.com/natron-salt/natron/internal/value"
	"github.com/natron-salt/natron/masterd/files"
	pillard "github.com/natron-salt/natron/masterd/pillar"
	"github.com/natron-salt/natron/minion"
)

// language is what reads and renders Salt's trees on a master.
type language struct {
	files     *fileserver.Server
	pillar    *pillar.Compiler
	functions func(pillar *value.Dict) render.Functions
}

func (m *master) newLanguage() (lang language, err error) {
	cfg := m.cfg
	if lang.files, err = m.newFileserver(); err != nil {
		return lang, err
	}
	host, err := minion.Embed(lang.files, cfg.Cachedir, m.log.Named("functions"))
	if err != nil {
		return lang, err
	}
	lang.functions = func(data *value.Dict) render.Functions {
		return host.For(cfg.Opts.Copy(), value.NewDict("id", cfg.ID), data.Clone())
	}
	lang.pillar, err = pillar.New(pillar.Options{
		Opts: cfg.Opts, Log: m.log.Named("pillar"),
		Functions: func(job *pillar.Job) render.Functions { return host.For(job.Opts, job.Grains, job.Pillar) },
	})
	return lang, err
}

func (m *master) newFileserver() (*fileserver.Server, error) {
	cfg := m.cfg
	var backends []fileserver.Backend
	for _, name := range cfg.FileserverBackend {
		if name != "roots" {
			return nil, cfg.Errorf("fileserver_backend", "names %s, which Natron does not have, so minions would miss its files: remove it, or stay on salt-master", name)
		}
		envs, err := fileserver.ParseRoots(cfg.FileRoots.Dict())
		if err != nil {
			return nil, cfg.Errorf("file_roots", "cannot be read: %v", err)
		}
		roots, err := fileserver.NewRoots(fileserver.RootsOptions{
			Envs: envs, IgnoreGlob: cfg.FileIgnoreGlob, IgnoreRegex: cfg.FileIgnoreRegex,
			ConfineSymlinks: !cfg.FileserverFollowSymlinks, IgnoreSymlinks: cfg.FileserverIgnoreSymlinks,
		})
		if err != nil {
			return nil, cfg.Errorf("file_ignore_regex", "cannot be read: %v", err)
		}
		backends = append(backends, roots)
	}
	return fileserver.New(backends...), nil
}

// languageSteps adds the services that serve files and pillar.
func (m *master) languageSteps(_ context.Context, lang language) []step {
	cfg, node := m.cfg, m.node
	return []step{
		service("files", func(c conn, log logger) (*files.Service, error) { return files.New(cfg, lang.files, c, log) }),
		service("pillar", func(c conn, log logger) (*pillard.Service, error) { return pillard.New(cfg, lang.pillar, node, c, log) }),
	}
}

package daemon

import (
	"context"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/lang/fileserver"
	"github.com/natron-salt/natron/internal/lang/fileserver/gitfs"
	"github.com/natron-salt/natron/internal/lang/fileserver/pyfs"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/pillar"
	"github.com/natron-salt/natron/internal/lang/pillar/mongo"
	"github.com/natron-salt/natron/internal/lang/pyhost"
	"github.com/natron-salt/natron/internal/lang/render"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/masterd"
	"github.com/natron-salt/natron/minion"
)

// language is what reads and renders Salt's trees on a master.
type language struct {
	files     *fileserver.Server
	pillar    *pillar.Compiler
	python    *pyhost.Host
	functions func(pillar *value.Dict) render.Functions
	// embedded holds the execution functions, and grains returns a copy of those of the master's own host.
	embedded *minion.Embedded
	grains   func() *value.Dict
}

func (l language) trees() masterd.Trees { return masterd.Trees{Files: l.files, Pillar: l.pillar} }

func (m *master) newLanguage() (lang language, err error) {
	cfg := m.cfg
	lang.python = m.newPython()
	if lang.files, err = m.newFileserver(lang.python); err != nil {
		return lang, err
	}
	embedded, err := minion.Embed(lang.files, cfg.Cachedir, lang.python, m.log.Named("functions"))
	if err != nil {
		return lang, err
	}
	embedded.UseExtensionsIn(cfg.ExtensionModules)
	grains := sync.OnceValue(func() *value.Dict { return embedded.Grains(cfg.Opts) })
	lang.embedded = embedded
	lang.grains = func() *value.Dict { return grains().Copy() }
	lang.functions = func(data *value.Dict) render.Functions {
		return embedded.For(cfg.Opts.Copy(), grains().Copy(), data.Clone())
	}
	lang.pillar, err = pillar.New(pillar.Options{
		Python: lang.python,
		Opts:   cfg.Opts, Log: m.log.Named("pillar"), Sources: map[string]pillar.SourceFactory{"mongo": mongo.New},
		Functions: func(job *pillar.Job) render.Functions { return embedded.For(job.Opts, job.Grains, job.Pillar) },
	})
	if err != nil {
		return lang, err
	}
	conn, err := m.services.Connect("templates")
	if err != nil {
		return lang, err
	}
	m.services.OnClose(func() { _ = lang.pillar.Close() })
	embedded.Attach(templateHost{conn, lang.pillar})
	lang.python.Answers = embedded.PythonAnswers(cfg.Opts, lang.grains)
	lang.python.OwnView = func() pyhost.View { return pyhost.View{Grains: grains()} }
	return lang, nil
}

// templateHost is the master as the functions in its templates see it.
type templateHost struct {
	conn     *rpc.Conn
	compiler *pillar.Compiler
}

func (h templateHost) Pillar(ctx context.Context, request pillar.Request) (*value.Dict, error) {
	return h.compiler.Requested(ctx, request)
}

func (h templateHost) Run(ctx context.Context, name string, wheel bool, args function.Args) (function.Result, error) {
	return masterd.CallQuietly(ctx, h.conn, name, wheel, args)
}

// backends returns what may stand in fileserver_backend. Each is given the roots for their rules on what to hide.
func (m *master) backends() map[string]func(*fileserver.Roots) (fileserver.Backend, error) {
	git := func(roots *fileserver.Roots) (fileserver.Backend, error) {
		return gitfs.New(gitfs.Options{Opts: m.cfg.Opts, Hides: roots.Hides, Log: m.log.Named("gitfs")})
	}
	return map[string]func(*fileserver.Roots) (fileserver.Backend, error){
		"roots": func(roots *fileserver.Roots) (fileserver.Backend, error) { return roots, nil },
		"gitfs": git, "git": git,
		"upstream": m.upstreamBackend,
		"minionfs": m.minionBackend, "minion": m.minionBackend,
	}
}

func (m *master) minionBackend(roots *fileserver.Roots) (fileserver.Backend, error) {
	cfg := m.cfg
	if !cfg.FileRecv {
		m.log.Warn("as in Salt, minionfs serves nothing while file_recv is off")
	}
	return &fileserver.MinionFS{
		Dir: filepath.Join(cfg.Cachedir, "minions"), Env: cfg.MinionfsEnv, Hides: roots.Hides,
		Mountpoint: strings.Trim(strings.TrimPrefix(cfg.MinionfsMountpoint, "salt://"), "/"),
		Exposes: func(id string) bool {
			return cfg.FileRecv && fileserver.Admits(id, cfg.MinionfsWhitelist, cfg.MinionfsBlacklist)
		},
	}, nil
}

func (m *master) newFileserver(python *pyhost.Host) (*fileserver.Server, error) {
	cfg := m.cfg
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
	var backends []fileserver.Backend
	known := m.backends()
	for _, name := range cfg.FileserverBackend {
		if known[name] == nil || python.OwnFile(pyhost.Fileserver, name) != "" && python.Available() {
			if _, err := python.Interpreter(); err != nil {
				return nil, cfg.Errorf("fileserver_backend",
					"names %s, which Natron does not have, so minions would miss its files (there are %s), and %v",
					name, strings.Join(slices.Sorted(maps.Keys(known)), ", "), err)
			}
			backends = append(backends, pyfs.New(name, python, cfg.Cachedir))
			continue
		}
		backend, err := known[name](roots)
		if err != nil {
			return nil, cfg.Errorf("fileserver_backend", "names %s, which cannot be set up: %v", name, err)
		}
		backends = append(backends, backend)
	}
	return fileserver.New(backends...), nil
}

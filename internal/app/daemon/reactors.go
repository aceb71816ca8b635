package daemon

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/service"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/lang/fileserver"
	"github.com/natron-salt/natron/internal/lang/pillar"
	"github.com/natron-salt/natron/internal/lang/pyhost"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/masterd"
	"github.com/natron-salt/natron/minion"
	"github.com/natron-salt/natron/reactors"
	"github.com/natron-salt/natron/syndic"
)

// RunReactors runs the rules, sinks and engines of cfg for all masters, until ctx ends.
func RunReactors(ctx context.Context, cfg *config.Master, log hclog.Logger, ready func()) error {
	if err := os.MkdirAll(cfg.Cachedir, 0o700); err != nil {
		return fmt.Errorf("cannot use cachedir: %w", err)
	}
	build := func(ctx context.Context, services *service.Group, conn *rpc.Conn, name string) error {
		// Two processes may share the folder: a file there is named by its hash, and appears whole.
		cache := filepath.Join(cfg.Cachedir, "natron-reactors")
		backend, err := syndic.NewPartFileBackend(filepath.Join(cache, "files"), conn, log.Named("files"))
		if err != nil {
			return err
		}
		files := fileserver.New(backend)
		python := pyhost.New(cfg.Opts.Clone(), log.Named("python"))
		services.OnClose(python.Close)
		embedded, err := minion.Embed(files, cache, python, log.Named("functions"))
		if err != nil {
			return err
		}
		embedded.UseExtensionsIn(cfg.ExtensionModules)
		grains := sync.OnceValue(func() *value.Dict { return embedded.Grains(cfg.Opts) })
		ownGrains := func() *value.Dict { return grains().Copy() }
		python.Answers = embedded.PythonAnswers(cfg.Opts, ownGrains)
		python.OwnView = func() pyhost.View { return pyhost.View{Grains: grains()} }
		masterd.OfferEstate(python, cfg, conn, reactors.RunnerHelp())
		return reactors.StartSeparate(ctx, services, reactors.Options{
			Config: cfg, Files: files, Python: python, Grains: ownGrains, Process: name,
			Executor: func(host reactors.Host) reactors.Executor {
				return embedded.With(withoutPillar{host}, host.Functions())
			},
		})
	}
	part := separatePart{
		kind: subject.Reactors, cfg: cfg, log: log, metricsAddress: cfg.ReactorsMetricsListen, build: build,
	}
	return part.run(ctx, ready)
}

// withoutPillar is a host that has neither the pillar tree nor its keys.
type withoutPillar struct{ reactors.Host }

func (withoutPillar) Pillar(context.Context, pillar.Request) (*value.Dict, error) {
	return nil, errors.New("a process of reactors compiles no pillar: ask a master with the runner pillar.show_pillar")
}

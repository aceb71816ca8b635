// Package pillar answers a minion's requests for its pillar and master_tops. It compiles for the
// proved id and no other, whatever the grains claim, and tells the inventory what
// it learnt. Requests run side by side, so a slow pillar holds up only its own minion.
package pillar

import (
	"context"
	"errors"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/busapi/cluster"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/lang/fileserver"
	"github.com/natron-salt/natron/internal/lang/mastertops"
	compiler "github.com/natron-salt/natron/internal/lang/pillar"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/loglimit"
)

// Deps is what the package uses of its master's store and cluster.
type Deps struct {
	Events *cluster.Events
	Budget *cluster.Budget
}

// Service is the pillar service.
type Service struct {
	cfg *config.Master
	Deps
	conn     *rpc.Conn
	compiler *compiler.Compiler
	tops     mastertops.Tops
	log      hclog.Logger
	warnings loglimit.Log
}

// New subscribes.
func New(cfg *config.Master, c *compiler.Compiler, deps Deps, conn *rpc.Conn, log hclog.Logger) (*Service, error) {
	classifier, err := mastertops.New(cfg.MasterTops, c.Python)
	if err != nil {
		return nil, cfg.Errorf("master_tops", "cannot be served, so minions would miss the states it gives them: %v",
			err)
	}
	s := &Service{cfg: cfg, Deps: deps, conn: conn, compiler: c, tops: classifier, log: log}
	roots := fileserver.New(c.Roots())
	digest := func(ctx context.Context, _ rpc.None) (map[string]string, error) { return roots.Digests(ctx) }
	return s, errors.Join(s.serveSSH(conn), subject.PillarDigest.Serve(conn, 2, digest),
		subject.ServeCommands(conn, 256, map[subject.Command]subject.CommandHandler{
			subject.CmdPillar:     s.pillar,
			subject.CmdMasterTops: s.masterTops,
		}))
}

// Run fetches the remotes of the git ext_pillar at their intervals, until ctx ends.
func (s *Service) Run(ctx context.Context) error {
	s.compiler.GitRemotes().Run(ctx, nil)
	return nil
}

// ClassifierFailed is the SLS name that a minion is given when its classifier fails. No file has it, so
// the highstate stops and shows it. An error in its place would be read by Salt's minions as no states.
const ClassifierFailed = "master_tops failed; see the master's log"

func (s *Service) masterTops(ctx context.Context, id subject.MinionID, load wire.Fields) (any, error) {
	states, err := s.tops.For(ctx, id, dict(load, "opts"))
	if err != nil {
		s.log.Error("master_tops failed", "minion", id, "error", err)
		return value.NewDict("base", value.NewList(ClassifierFailed)), nil
	}
	return states, nil
}

func dict(load wire.Fields, key string) *value.Dict {
	d, _ := load.Get(key).Value().(*value.Dict)
	return d
}

func env(load wire.Fields, key string) string {
	if raw := load.Get(key); !raw.IsNil() {
		return value.Str(raw.Value())
	}
	return ""
}

func (s *Service) pillar(ctx context.Context, id subject.MinionID, load wire.Fields) (any, error) {
	request := compiler.Request{
		ID: id, Grains: dict(load, "grains"), Saltenv: env(load, "saltenv"), Pillarenv: env(load, "pillarenv"),
		Override: dict(load, "pillar_override"), Ext: dict(load, "ext"),
		ExtraMinionData: dict(load, "extra_minion_data"),
		CleanCache:      load.Get("clean_cache").Truth(),
	}
	if request.Grains == nil {
		return value.NewDict("_errors", value.NewList("The request for this pillar holds no grains.")), nil
	}
	request.Grains.Set("id", id)
	learnt := subject.MinionData{Minion: id, Grains: wire.Marshal(request.Grains)}
	pillar := wire.Marshal(s.compiler.Compile(ctx, request))
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	// Targets are judged by the minion's usual pillar, not by one made for a single run.
	if request.Override.Len() == 0 && request.Ext.Len() == 0 {
		learnt.Pillar = pillar
	}
	if !s.cfg.MinionDataCache {
		return pillar, nil
	}
	if _, err := subject.Learn.Call(ctx, s.conn, learnt); err != nil {
		s.warnings.Warn(s.log, "learn", "cannot store a minion's grains and pillar", "minion", id, "error", err)
	}
	if s.cfg.MinionDataCacheEvents && s.Budget.Afford(id, len(id)) {
		s.Events.Note(subject.NewEvent("minion/refresh/"+id, value.NewDict("Minion data cache refresh", id)))
	}
	return pillar, nil
}

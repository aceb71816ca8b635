// Package doctor tells whether Natron can take the place of a salt-master, and which minions could become native ones.
//
// It puts a real master together on copies in a temporary folder, so what it calls a refusal is the master's own.
// It writes nowhere else, though the estate's own programs and Python plug-ins may. A report holds names and places, and no value of a pillar.
package doctor

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/app/daemon"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/lang/fileserver/gitfs"
	"github.com/natron-salt/natron/internal/protocol/saltcache"
)

// Options say what to examine, and how.
type Options struct {
	// Dir is the master's configuration folder.
	Dir string
	// RunCommands lets pillar templates call functions that may change something.
	RunCommands bool
	// Details gives errors in full, although they may quote a secret.
	Details bool
	// BecomeUser, if it is set, makes the process the master's user and hands that user a folder.
	BecomeUser func(user, dir string) error
	// Progress, if it is set, is called after each minion, from one goroutine at a time.
	Progress func(done, total int)
}

// exam is one examination.
type exam struct {
	Options
	findings
	stage stage
	draft *config.Draft
	// cfg has the real paths, and lacks the options that were refused.
	cfg     *config.Master
	master  *daemon.Rehearsal
	refused map[string]bool // the options that were, in whole or in part
	// runnerPrograms are the modules of runners that executables serve.
	runnerPrograms []string
	inUse          pythonUse
	// local is the configuration of this host's minion, or nil.
	local *localMinion
	// switched says that Natron has already taken Salt's place. live is a connection to it, if it runs.
	switched bool
	live     *rpc.Conn
}

// Examine fails only if it has no temporary folder, or if ctx ends. Any other fault is a finding.
func Examine(ctx context.Context, o Options) (*Report, error) {
	dir, err := os.MkdirTemp("", "natron-doctor-")
	if err != nil {
		return nil, fmt.Errorf("cannot make a temporary folder: %w; set TMPDIR to one that can be written", err)
	}
	defer os.RemoveAll(dir)
	ctx, cancel := context.WithCancel(ctx)
	var background sync.WaitGroup
	defer background.Wait()
	defer cancel()

	e := &exam{Options: o, stage: stage{dir}, draft: config.ReadDraft(config.RoleMaster, o.Dir)}
	e.refused = map[string]bool{}
	e.readLocalMinion()
	if e.settle(ctx); e.master == nil {
		return e.report(nil), ctx.Err()
	}
	defer e.master.Close()
	e.detectSwitch()
	if e.live != nil {
		defer e.live.Close()
	}
	e.mirrorGPG()
	e.fetchGit(ctx, &background)
	e.syncExecutables()
	e.checkSettings()
	ids := e.acceptedIDs()
	e.checkOpenFiles(len(ids))
	e.checkPlugins()
	e.checkPythonWithoutHost()
	e.listSyndics(ids)
	e.scanMaster(ctx)
	runners := &runners{exam: e, ctx: ctx, ids: ids}
	defer runners.close()
	e.seeEstate(runners)
	checks := hostChecks{e.openCache(ctx), e.newPillarCheck(runners), e.newNativeCheck(runners)}
	minions := e.checkMinions(ctx, ids, checks)
	hosts := e.checkRosters(ctx, checks, ids)
	e.reportPython(minions)
	report := e.report(minions)
	report.SSHHosts, report.Switched = hosts, e.switched
	return report, ctx.Err()
}

// fetchGit waits for the first fetch of every remote. The timers stay, since without them each pillar would fetch.
func (e *exam) fetchGit(ctx context.Context, background *sync.WaitGroup) {
	remotes := append(gitfs.RemotesOf(e.master.Files), e.master.Pillar.GitRemotes()...)
	var seen sync.Map
	first := make(chan gitfs.Outcome, len(remotes))
	background.Go(func() {
		remotes.Run(ctx, func(o gitfs.Outcome) {
			if _, again := seen.LoadOrStore(o.Remote, true); !again {
				first <- o
			}
		})
	})
	for range remotes {
		select {
		case <-ctx.Done():
		case o := <-first:
			if o.Err != nil {
				e.add(Finding{Level: Blocker, Area: areaGit, Where: o.Remote.ID, Problem: o.Err.Error(),
					Remedy: "Natron serves no tree or pillar that lacks a remote's files. Make `git ls-remote` work for the " +
						"master's user, host key included. If the remote is gone for good, take it out of the configuration"})
			}
		}
	}
}

// hostChecks are shared by all minions and SSH hosts.
type hostChecks struct {
	cache   *saltcache.Cache
	pillars *pillarCheck
	natives *nativeCheck
}

func (e *exam) checkMinions(ctx context.Context, ids []string, checks hostChecks) []Minion {
	minions := make([]Minion, len(ids))
	var next atomic.Int64
	var progress sync.Mutex
	var workers sync.WaitGroup
	done := 0
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			for i := int(next.Add(1)) - 1; i < len(ids) && ctx.Err() == nil; i = int(next.Add(1)) - 1 {
				minions[i] = e.checkMinion(ctx, ids[i], checks)
				progress.Lock()
				if done++; e.Progress != nil {
					e.Progress(done, len(ids))
				}
				progress.Unlock()
			}
		})
	}
	workers.Wait()
	if len(ids) > 0 && e.cfg.MinionDataCache && !slices.ContainsFunc(minions, func(m Minion) bool { return m.Pillar != NoData }) {
		e.add(Finding{Level: Unchecked, Area: areaCache, Where: e.cfg.Cachedir, Problem: "Salt's cache holds the grains of no minion, so no pillar was checked", Remedy: refresh})
	}
	return minions
}

func (e *exam) checkMinion(ctx context.Context, id string, checks hostChecks) Minion {
	if e.switched {
		return e.checkSwitchedMinion(ctx, id, checks)
	}
	m := Minion{ID: id, Pillar: NoData, Native: NativeUnknown}
	data, faults := checks.cache.Read(id, saltcache.Since{})
	for _, fault := range faults {
		e.add(Finding{Level: Warning, Area: areaCache, Problem: fault.Error(), Remedy: refresh}, id)
	}
	if data.Grains.Data == nil {
		e.add(Finding{Level: Warning, Area: areaKeys, Problem: "the key is accepted, but Salt's cache holds no grains for it, so its pillar was not checked",
			Remedy: "if the host is gone, delete the key with `salt-key -d`; if not, " + refresh}, id)
		return m
	}
	e.checkVersion(id, data.Grains.Data)
	pillar := checks.pillars.check(ctx, &m, data)
	for _, settings := range e.minionSettings(id, pillar) {
		e.checkFailover(settings, id)
	}
	checks.natives.check(ctx, &m, data.Grains.Data, pillar)
	return m
}

const refresh = "run `salt MINION saltutil.refresh_pillar`, and then this check again"

// quiet takes the rehearsal's log, whose causes may quote secrets. Whatever fails is reported from its error.
var quiet = hclog.NewNullLogger()

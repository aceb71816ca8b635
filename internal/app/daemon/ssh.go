package daemon

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/bridge"
	"github.com/natron-salt/natron/bus"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/lang/fileserver"
	"github.com/natron-salt/natron/internal/lang/fileserver/gitfs"
	"github.com/natron-salt/natron/internal/lang/fileserver/pyfs"
	"github.com/natron-salt/natron/internal/lang/pyhost"
	"github.com/natron-salt/natron/internal/lang/render"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/masterd"
	"github.com/natron-salt/natron/reactors"
)

// rosterRenderer asks for the execution functions only if the roster is a template.
func rosterRenderer(
	cfg *config.Master, log hclog.Logger, get func() (language, error),
) func(ctx context.Context, path, text string) (any, error) {
	return func(ctx context.Context, path, text string) (any, error) {
		scope := &render.Scope{Opts: cfg.Opts, Log: log}
		if strings.Contains(text, "{{") || strings.Contains(text, "{%") {
			lang, err := get()
			if err != nil {
				return nil, err
			}
			scope.Grains = lang.grains()
			scope.Functions = lang.functions(value.NewDict())
			scope.Files = render.FilesOf(lang.files)
		}
		return scope.Render(ctx, render.Source{Text: text, Path: path})
	}
}

// SSH is what the salt-ssh command works with.
type SSH struct {
	Runner *bridge.SSHRunner
	Roster bridge.Roster
	Close  func()
}

// ConnectSSH connects to the master. If none is running, files and pillar are
// served on a private bus in memory, which starts when a host first asks for them.
func ConnectSSH(ctx context.Context, cfg *config.Master, caller subject.Caller, log hclog.Logger) *SSH {
	running, err := rpc.Dial(cfg.SockDir)
	if err != nil && !errors.Is(err, rpc.ErrNoMaster) {
		log.Warn("this job is not recorded on the master: " + err.Error())
	}
	var m *master           // nil until the private bus has started
	var starting sync.Mutex // keeps Close from running beside a start
	var private *rpc.Conn
	start := sync.OnceValues(func() (lang language, err error) {
		starting.Lock()
		defer starting.Unlock()
		m, err = openMaster(ctx, cfg, bus.Options{Name: nodeName(cfg), Log: log}, log)
		if err == nil {
			lang, private, err = m.treesAlone()
		}
		if err != nil {
			err = fmt.Errorf("cannot serve files and pillar: %w", err)
		}
		return lang, err
	})
	fetch := sync.OnceValues(func() (*rpc.Conn, error) {
		lang, err := start()
		if err == nil { // each remote logs its own failure, and serves what it had
			gitfs.RemotesOf(lang.files).Fetch(ctx)
			lang.pillar.GitRemotes().Fetch(ctx)
		}
		return private, err
	})
	python := pyhost.New(cfg.Opts, log.Named("python"))
	python.Answers = pyhost.Answers{}
	pyfs.Offer(python.Answers, func() (*fileserver.Server, error) {
		lang, err := start()
		return lang.files, err
	})
	if running != nil {
		masterd.OfferEstate(python, cfg, running, reactors.RunnerHelp())
	}
	s := &SSH{
		Runner: bridge.NewSSHRunner(cfg, running, log),
		Roster: bridge.Roster{Config: cfg, Conn: running, Render: rosterRenderer(cfg, log, start), Python: python},
	}
	var enrolling sync.Mutex
	s.Runner.Private = fetch
	s.Runner.Enrol = func(ctx context.Context, id subject.MinionID, pem string) error {
		enrolling.Lock()
		defer enrolling.Unlock()
		return enrol(ctx, cfg, log, caller, id, pem)
	}
	s.Close = func() {
		python.Close()
		starting.Lock()
		defer starting.Unlock()
		if m != nil {
			m.close()
		}
		if running != nil {
			running.Close()
		}
	}
	return s
}

func (m *master) treesAlone() (language, *rpc.Conn, error) {
	lang, err := m.newLanguage()
	if err == nil {
		err = masterd.StartTrees(m.services, m.bus.Handles, m.cfg, lang.trees())
	}
	if err != nil {
		return lang, nil, err
	}
	conn, err := m.services.Connect("ssh")
	return lang, conn, err
}

// enrol accepts a key, but never in place of another that an operator has decided on.
func enrol(
	ctx context.Context, cfg *config.Master, log hclog.Logger, caller subject.Caller, id subject.MinionID, pem string,
) error {
	c, closeAll, err := ConnectKeys(ctx, cfg, log, func() error { return nil })
	if err != nil {
		return err
	}
	defer closeAll()
	known, err := subject.ListKeys.Call(ctx, c, subject.KeyQuery{
		PEM: true, Globs: []string{strings.NewReplacer("[", "[[]", "*", "[*]", "?", "[?]").Replace(id)},
	})
	if err != nil {
		return err
	}
	accepted, isAccepted := known[subject.FolderAccepted][id]
	if _, rejected := known[subject.FolderRejected][id]; rejected ||
		isAccepted && wire.CleanPEM(accepted) != wire.CleanPEM(pem) {
		return fmt.Errorf("the master has accepted another key for %s, or rejected one: "+
			"remove it with `salt-key -d %[1]s`, and run this again", id)
	} else if isAccepted {
		return nil
	}
	change := subject.KeyChange{Action: subject.EnterKey, Keys: subject.KeyList{}}
	change.Keys.Add(subject.FolderAccepted, id, pem)
	changed, err := masterd.KeyClient{Config: cfg, Conn: c, Caller: caller}.Change(ctx, change)
	if err == nil && len(changed) == 0 {
		err = fmt.Errorf("the master did not accept the key of %s: see its log", id)
	}
	return err
}

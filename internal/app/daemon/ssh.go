package daemon

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/bridge/ssh"
	"github.com/natron-salt/natron/internal/bridge/ssh/roster"
	"github.com/natron-salt/natron/internal/bus"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/lang/fileserver/gitfs"
	"github.com/natron-salt/natron/internal/lang/pillar"
	"github.com/natron-salt/natron/internal/lang/render"
	"github.com/natron-salt/natron/internal/masterd/files"
	pillard "github.com/natron-salt/natron/internal/masterd/pillar"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
)

// serveSSH adds what salt-ssh, the API and orchestration need of a master for SSH hosts.
func (m *master) serveSSH(lang language, c conn, log logger) error {
	hosts := roster.Roster{Config: m.cfg, Conn: c, Render: m.rosterRenderer(func() (language, error) { return lang, nil })}
	return errors.Join(ssh.Serve(hosts, m.node, log), serveSSHPillar(lang, c))
}

func serveSSHPillar(lang language, c conn) error {
	return bus.SSHPillar.Serve(c, 256, func(ctx context.Context, asked bus.MinionRequest) (wire.Raw, error) {
		dict := func(key string) *value.Dict {
			d, _ := asked.Load.Get(key).Value().(*value.Dict)
			return d
		}
		request := pillar.Request{
			ID: asked.Minion, Grains: dict("grains").Clone(), Saltenv: asked.Load.Text("saltenv"), Pillarenv: asked.Load.Text("pillarenv"),
			Override: dict("pillar_override"), Ext: dict("ext"), ExtraMinionData: dict("extra_minion_data"), CleanCache: asked.Load.Get("clean_cache").Truth(),
		}
		request.Grains.Set("id", asked.Minion)
		return wire.Marshal(lang.pillar.Compile(ctx, request)), ctx.Err()
	})
}

// rosterRenderer asks for the execution functions only if the roster is a template.
func (m *master) rosterRenderer(get func() (language, error)) func(ctx context.Context, path, text string) (any, error) {
	return func(ctx context.Context, path, text string) (any, error) {
		scope := &render.Scope{Opts: m.cfg.Opts, Log: m.log}
		if strings.Contains(text, "{{") || strings.Contains(text, "{%") {
			lang, err := get()
			if err != nil {
				return nil, err
			}
			scope.Grains, scope.Functions, scope.Files = lang.grains(), lang.functions(value.NewDict()), render.FilesOf(lang.files)
		}
		return scope.Render(ctx, render.Source{Text: text, Path: path})
	}
}

// SSH is what the salt-ssh command works with.
type SSH struct {
	Runner *ssh.Runner
	Roster roster.Roster
	Close  func()
}

// ConnectSSH connects to the master. If none is running, files and pillar are
// served on a private bus in memory, which starts when a host first asks for them.
func ConnectSSH(ctx context.Context, cfg *config.Master, log hclog.Logger) *SSH {
	running, err := bus.Dial(cfg.SockDir)
	if err != nil && !errors.Is(err, bus.ErrNoMaster) {
		log.Warn("the master will not hear of this job: " + err.Error())
	}
	m := &master{cfg: cfg, log: log}
	var starting sync.Mutex // keeps Close from running beside a start
	var private conn
	start := sync.OnceValues(func() (lang language, err error) {
		starting.Lock()
		defer starting.Unlock()
		if lang, private, err = m.treesAlone(ctx); err != nil {
			err = fmt.Errorf("cannot serve files and pillar: %w", err)
		}
		return lang, err
	})
	fetch := sync.OnceValues(func() (conn, error) {
		lang, err := start()
		if err == nil { // each remote logs its own failure, and serves what it had
			gitfs.RemotesOf(lang.files).Fetch(ctx)
			lang.pillar.GitRemotes().Fetch(ctx)
		}
		return private, err
	})
	s := &SSH{Runner: ssh.NewRunner(cfg, running, log), Roster: roster.Roster{Config: cfg, Conn: running, Render: m.rosterRenderer(start)}}
	var enrolling sync.Mutex
	s.Runner.Private = fetch
	s.Runner.Enrol = func(ctx context.Context, id bus.MinionID, pem string) error {
		enrolling.Lock()
		defer enrolling.Unlock()
		return enrol(ctx, cfg, log, id, pem)
	}
	s.Close = func() {
		starting.Lock()
		defer starting.Unlock()
		if m.close(); running != nil {
			running.Close()
		}
	}
	return s
}

func (m *master) treesAlone(ctx context.Context) (lang language, c conn, err error) {
	if m.node, err = bus.Open(ctx, bus.Options{Name: nodeName(m.cfg), Log: m.log}); err != nil {
		return lang, nil, err
	}
	m.closers = append(m.closers, m.node.Close)
	if lang, err = m.newLanguage(); err != nil {
		return lang, nil, err
	}
	if c, err = m.node.Connect("ssh"); err != nil {
		return lang, nil, err
	}
	m.closers = append(m.closers, c.Close)
	_, filesErr := files.New(m.cfg, lang.files, m.node, c, m.log)
	_, topsErr := pillard.New(m.cfg, lang.pillar, m.node, c, m.log)
	return lang, c, errors.Join(filesErr, topsErr, serveSSHPillar(lang, c))
}

// enrol accepts a key, but never in place of another that an operator has decided on.
func enrol(ctx context.Context, cfg *config.Master, log hclog.Logger, id bus.MinionID, pem string) error {
	c, closeAll, err := ConnectKeys(ctx, cfg, log, func() error { return nil })
	if err != nil {
		return err
	}
	defer closeAll()
	known, err := bus.ListKeys.Call(ctx, c, bus.KeyQuery{PEM: true, Globs: []string{strings.NewReplacer("[", "[[]", "*", "[*]", "?", "[?]").Replace(id)}})
	if err != nil {
		return err
	}
	accepted, isAccepted := known[bus.FolderAccepted][id]
	if _, rejected := known[bus.FolderRejected][id]; rejected || isAccepted && wire.CleanPEM(accepted) != wire.CleanPEM(pem) {
		return fmt.Errorf("the master has accepted another key for %s, or rejected one: remove it with `salt-key -d %[1]s`, and run this again", id)
	} else if isAccepted {
		return nil
	}
	change := bus.KeyChange{Action: bus.EnterKey, Keys: bus.KeyList{}}
	change.Keys.Add(bus.FolderAccepted, id, pem)
	changed, err := bus.ChangeKeys.Call(ctx, c, change)
	if err == nil && len(changed) == 0 {
		err = fmt.Errorf("the master did not accept the key of %s: see its log", id)
	}
	return err
}

package sshrun

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/yaml"
	"github.com/natron-salt/natron/internal/protocol/sshrpc"
	"github.com/natron-salt/natron/internal/protocol/wire"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/atomicfile"
	"github.com/natron-salt/natron/minion/internal/env"
)

const unitName = "natron-minion.service"

// KillMode spares the services that states have started.
const unitText = `[Unit]
Description=Natron minion
After=network-online.target
Wants=network-online.target

[Service]
Type=notify
ExecStart=%s
Restart=on-failure
KillMode=process

[Install]
WantedBy=multi-user.target
`

type bootstrapArgs struct {
	Masters []string    `arg:"master,comma" doc:"The masters' addresses."`
	Config  *value.Dict `arg:"config" doc:"Further options of the minion."`
	Service bool        `arg:"service" default:"true" doc:"Install and start a systemd service."`
	Root    string      `arg:"root" default:"/" doc:"Folder to install below."`
}

func bootstrapFunc(binary string, master sshrpc.Master) *env.Func {
	return function.Define(sshrpc.Bootstrap, "Install the native minion, with its key accepted and the master's key pinned.",
		func(ctx context.Context, e *env.Env, a bootstrapArgs) (*value.Dict, error) {
			if len(a.Masters) == 0 && master.Address != "" {
				a.Masters = []string{master.Address}
			}
			if err := a.check(ctx, e); err != nil {
				return nil, err
			}
			return (&installation{bootstrapArgs: a, e: e, master: master}).run(ctx, binary)
		})
}

// check finds what is in the way before anything has changed.
func (a bootstrapArgs) check(ctx context.Context, e *env.Env) error {
	switch {
	case len(a.Masters) == 0:
		return errors.New("behind a jump host the master's address cannot be guessed: give it as master=ADDRESS")
	case !filepath.IsAbs(a.Root) || strings.ContainsAny(a.Root, " \t\n\"'\\%$"):
		return errors.New("root must be an absolute path without spaces, quotes, % or $")
	case a.Root == "/" && os.Geteuid() != 0:
		return errors.New("it needs root: log in as root, or add --sudo")
	case !a.Service:
		return nil
	}
	if _, err := e.Output(ctx, "systemctl", "show", "--property=Version"); err != nil {
		return fmt.Errorf("systemd is not running (%w): install with service=False, and have this host's init run natron-minion", err)
	}
	if active, err := e.Exec(ctx, "systemctl", "is-active", "salt-minion.service"); err == nil && strings.TrimSpace(active.Stdout) == "active" {
		return errors.New("salt-minion is running here, and each job would run twice: stop and disable it first")
	}
	return nil
}

type installation struct {
	bootstrapArgs
	e       *env.Env
	master  sshrpc.Master
	changed []string
}

// put writes a file, unless it is right already.
func (i *installation) put(path, text string, mode os.FileMode) error {
	if old, err := os.ReadFile(path); err == nil && string(old) == text {
		return nil
	}
	i.changed = append(i.changed, path)
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return atomicfile.Write(path, []byte(text), mode)
}

func (i *installation) run(ctx context.Context, binary string) (*value.Dict, error) {
	dir, program := filepath.Join(i.Root, config.DefaultDir), filepath.Join(i.Root, "usr/local/bin/natron-minion")
	options := value.NewDict("id", i.e.Config.ID, "master", value.StringList(i.Masters), "master_port", i.master.Port)
	if i.Root != "/" {
		options.Set("root_dir", i.Root)
	}
	options.Update(i.Config)
	cfg, err := config.LoadMinion(config.Source{Dir: dir, Overrides: options.Copy()})
	if err != nil {
		return nil, err
	} else if cfg.ID != i.e.Config.ID {
		return nil, fmt.Errorf("the minion would take the id %s, not the roster's %s: remove id and append_domain from its options", cfg.ID, i.e.Config.ID)
	}
	if err := i.enrol(ctx, cfg); err != nil {
		return nil, err
	}
	text, err := yaml.Dump(options, yaml.DumpOptions{NoAnchors: true})
	if err != nil {
		return nil, err
	}
	self, err := os.ReadFile(binary)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(i.put(program, string(self), 0o755), i.put(filepath.Join(dir, "minion.d/natron.conf"), text, 0o600)); err != nil {
		return nil, err
	}
	if written, err := config.LoadMinion(config.Source{Dir: dir}); err != nil {
		return nil, err
	} else if written.ID != cfg.ID || !slices.Equal(written.Masters, cfg.Masters) {
		return nil, fmt.Errorf("other files in %s override the id or the master of minion.d/natron.conf: remove those options, and run this again", dir)
	}
	command, service := program+" -c "+dir, "not installed"
	if i.Service {
		if err := i.start(ctx, command); err != nil {
			return nil, err
		}
		service = "running"
	}
	return value.NewDict("id", cfg.ID, "master", value.StringList(i.Masters), "key", "accepted", "service", service,
		"command", command, "changed", value.StringList(i.changed)), nil
}

// enrol keeps the host's key if it has one. The private half never leaves the host.
func (i *installation) enrol(ctx context.Context, cfg *config.Minion) error {
	pin := filepath.Join(cfg.PKIDir, "minion_master.pub")
	if old, err := os.ReadFile(pin); err == nil && wire.CleanPEM(string(old)) != wire.CleanPEM(i.master.Key) {
		return fmt.Errorf("this host trusts another master's key: remove %s to move it here", pin)
	}
	if err := cmp.Or(os.MkdirAll(filepath.Dir(cfg.PKIDir), 0o755), os.MkdirAll(cfg.PKIDir, 0o700)); err != nil {
		return err
	}
	base := filepath.Join(cfg.PKIDir, "minion")
	key, err := wire.ReadPrivateKey(base+".pem", "")
	if errors.Is(err, os.ErrNotExist) {
		if key, err = wire.GenerateKey(cfg.Keysize); err == nil {
			i.changed = append(i.changed, base+".pem")
			err = key.Write(base, "")
		}
	}
	if err != nil {
		return err
	}
	if _, err := i.e.Request(ctx, sshrpc.CmdEnrol, value.NewDict("pub", key.Public.PEM)); err != nil {
		return err
	}
	return i.put(pin, i.master.Key, 0o644)
}

func (i *installation) start(ctx context.Context, command string) error {
	unit := filepath.Join(i.Root, "etc/systemd/system", unitName)
	if err := i.put(unit, fmt.Sprintf(unitText, command), 0o644); err != nil {
		return err
	}
	if i.Root == "/" { // elsewhere systemd has to be told the path
		unit = unitName
	}
	verb := "start"
	if len(i.changed) > 0 {
		verb = "restart"
	}
	for _, args := range [][]string{{"daemon-reload"}, {"enable", unit}, {verb, unitName}} {
		if _, err := i.e.Output(ctx, append([]string{"systemctl"}, args...)...); err != nil {
			return fmt.Errorf("the minion is installed but not running: %w", err)
		}
	}
	return nil
}

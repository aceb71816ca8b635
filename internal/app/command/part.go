package command

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/internal/app/daemon"
	"github.com/natron-salt/natron/internal/busapi/subject"
	"github.com/natron-salt/natron/internal/cli"
	"github.com/natron-salt/natron/internal/config"
)

func runBridge(ctx context.Context, args []string, stdio cli.Stdio) int {
	const description = "Hold minions' connections for the masters, in a process of its own."
	return partServer(subject.Bridge, description, daemon.RunBridge).run(ctx, args, stdio)
}

func runReactors(ctx context.Context, args []string, stdio cli.Stdio) int {
	const description = "Run the reactor's rules, the sinks and the engines in a process of their own."
	return partServer(subject.Reactors, description, daemon.RunReactors).run(ctx, args, stdio)
}

// partServer returns a daemon that has a log of its own, and no pid file unless it is given one.
func partServer(
	part subject.Part, description string, serve func(context.Context, *config.Master, hclog.Logger, func()) error,
) server {
	own := func(c *cli.Command, cfg *config.Master) *config.Common {
		own := cfg.Common
		own.Role = config.Role(part)
		if !c.Flags.Changed("pid-file") {
			own.Pidfile = ""
		}
		if !c.Flags.Changed("log-file") && filepath.Base(own.LogFile) == "master" {
			own.LogFile = filepath.Join(filepath.Dir(own.LogFile), string(part))
		}
		return &own
	}
	return server{"natron " + string(part), description, config.LoadMasterDaemon, own, serve}
}

func runPart(ctx context.Context, args []string, stdio cli.Stdio) int {
	s := newSession("natron part", credentialUsage,
		"Manage the credentials with which bridges and reactors on other hosts reach the masters.", stdio)
	part := s.Flags.String("for", "", "with add: the `part` that is to use it, bridge or reactors")
	return s.manageCredentials(ctx, args, "part", func() (subject.Reader, error) {
		if !slices.Contains(subject.AllParts, subject.Part(*part)) {
			return subject.Reader{}, errors.New("add needs --for bridge or --for reactors")
		}
		return subject.Reader{Part: subject.Part(*part)}, nil
	})
}

// partAdvice says what to do with a part's new key.
func partAdvice(part subject.Part, address, keyPath string) string {
	return fmt.Sprintf("copy both files to /etc/salt/creds on the host of `natron %s`. In /etc/salt/master there, set "+
		"bus: {peers: ['%s'], credentials: /etc/salt/creds/%s}. "+
		"The key can run anything on every minion: guard it as you do the master", part, address, filepath.Base(keyPath))
}

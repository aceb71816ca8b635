package bridge

import (
	"slices"

	"github.com/hashicorp/go-hclog"

	"github.com/natron-salt/natron/bridge/internal/ssh"
	"github.com/natron-salt/natron/bridge/internal/ssh/login"
	"github.com/natron-salt/natron/bridge/internal/ssh/roster"
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/config"
)

type (
	// SSHRunner runs jobs on SSH hosts.
	SSHRunner = ssh.Runner
	// Roster lists SSH hosts, and SSHHost is one of them.
	Roster  = roster.Roster
	SSHHost = roster.Host
)

// NewSSHRunner returns the runner of the salt-ssh command. master is nil if none is running.
func NewSSHRunner(cfg *config.Master, master *rpc.Conn, log hclog.Logger) *SSHRunner {
	return ssh.NewRunner(cfg, master, log)
}

// IsSSHExitStatus reports whether a host's retcode is one that Salt lets through as the status of salt-ssh, whatever
// gave it.
func IsSSHExitStatus(retcode int) bool {
	return slices.Contains([]int{
		0, ssh.RetcodeNoBinary, ssh.RetcodeUpload, ssh.RetcodeChecksum, 13, 14, 70, ssh.RetcodeNoFolder,
	}, retcode)
}

// ExpandHome expands a leading ~/, as SSH does.
func ExpandHome(path string) string { return login.Home(path) }

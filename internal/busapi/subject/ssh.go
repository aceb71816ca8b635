package subject

import (
	"github.com/natron-salt/natron/internal/busapi/rpc"
	"github.com/natron-salt/natron/internal/protocol/wire"
)

// The subjects of the SSH bridge.
var (
	// RunSSH runs a job on the hosts of the master's roster, and answers when all have returned.
	RunSSH = rpc.NewEndpoint[SSHRequest, SSHResults]("ssh.run")
	// OpenSSHJob checks access and stores a job for the hosts in Minions, whose returns then come as CmdReturn.
	OpenSSHJob = rpc.NewEndpoint[Job, JID]("ssh.open")
	// SSHPillar is CmdPillar, but leaves alone what the master holds of a minion with the same id.
	SSHPillar = rpc.NewEndpoint[MinionRequest, wire.Raw]("ssh.pillar")
)

// RawShell is the function under which a raw command is stored and granted. The name is Salt's.
const RawShell = "ssh._raw"

// SSHField is true in the stored return of an SSH host.
const SSHField = "ssh"

// SSHRequest asks for a job on SSH hosts.
type SSHRequest struct {
	Caller   Caller
	Target   Target
	Function string
	Args     wire.Raw // a list, as in a job
	// Roster replaces the roster option, and RosterFile names a file in a folder of the rosters option.
	Roster, RosterFile string
}

// SSHResults answers an SSHRequest. JID is empty if nothing matched.
type SSHResults struct {
	JID     JID
	Returns []SSHReturn
}

// SSHReturn is what became of a job on one host.
type SSHReturn struct {
	Host      MinionID
	Value     wire.Raw
	Retcode   int
	Outputter string
}

// Load returns the fields that every minion's return has.
func (r SSHReturn) Load(jid JID) (load wire.Fields) {
	load.Set("jid", jid)
	load.Set("id", r.Host)
	load.Set("return", r.Value)
	load.Set("retcode", r.Retcode)
	load.Set("success", r.Retcode == 0)
	if r.Outputter != "" {
		load.Set("out", r.Outputter)
	}
	return load
}

package config

import (
	"time"

	"github.com/natron-salt/natron/internal/python/value"
)

// MasterSSH holds the options of salt-ssh.
type MasterSSH struct {
	Roster            string      `opt:"roster" default:"flat" doc:"Where salt-ssh finds hosts: flat, sshconfig, ansible, cache or a module in Python, or several with commas."`
	RosterFile        string      `opt:"roster_file" doc:"The file of the flat and ansible rosters; roster in the configuration folder if unset."`
	Rosters           []string    `opt:"rosters" default:"[]" doc:"Folders of the roster files that an API client may name."`
	RosterDefaults    *value.Dict `opt:"roster_defaults" default:"{}" doc:"Fields for every host of a roster."`
	RosterOrder       *value.Dict `opt:"roster_order" default:"{host: [ipv6-private, ipv6-global, ipv4-private, ipv4-public]}" doc:"Where the cache roster takes each field from."`
	SSHListNodegroups *value.Dict `opt:"ssh_list_nodegroups" default:"{}" doc:"Lists of roster ids, for salt-ssh -N."`

	SSHUser           string        `opt:"ssh_user" default:"root" doc:"User to log in as."`
	SSHPort           int           `opt:"ssh_port" default:"22" doc:"Port of sshd."`
	SSHPasswd         string        `opt:"ssh_passwd" doc:"Password for the login, and for sudo."`
	SSHPriv           string        `opt:"ssh_priv" doc:"Private key, made if it is missing; ssh/salt-ssh.rsa in pki_dir if unset. agent-forwarding uses the agent and the user's own keys."`
	SSHPrivPasswd     string        `opt:"ssh_priv_passwd" doc:"Passphrase of that key."`
	SSHUseHomeKey     bool          `opt:"ssh_use_home_key" doc:"Use ~/.ssh/id_rsa if ssh_priv is unset and that file exists."`
	SSHIdentitiesOnly bool          `opt:"ssh_identities_only" doc:"Offer no key of the agent but the configured ones."`
	SSHTimeout        time.Duration `opt:"ssh_timeout" default:"60" doc:"With timeout added, the seconds to wait for a login."`
	SSHSudo           bool          `opt:"ssh_sudo" doc:"Run functions through sudo."`
	SSHSudoUser       string        `opt:"ssh_sudo_user" doc:"User that sudo becomes; root if unset."`
	SSHMaxProcs       int           `opt:"ssh_max_procs" default:"25" doc:"Hosts that one job works on at once."`
	SSHOptions        []string      `opt:"ssh_options" default:"[]" doc:"OpenSSH options, as Name=value."`
	SSHConfigFile     string        `opt:"ssh_config_file" default:"~/.ssh/config" doc:"The user's OpenSSH configuration, also for the sshconfig roster."`
	KnownHostsFile    string        `opt:"known_hosts_file" doc:"File of host keys, in place of ~/.ssh/known_hosts."`
	IgnoreHostKeys    bool          `opt:"ignore_host_keys" doc:"Accept and record the key of a host that is not known yet."`
	NoHostKeys        bool          `opt:"no_host_keys" doc:"Check and record no host key."`

	SSHKeepalive         bool          `opt:"ssh_keepalive" default:"true" doc:"Give up on a host that stops answering."`
	SSHKeepaliveInterval time.Duration `opt:"ssh_keepalive_interval" default:"60" doc:"Seconds between probes."`
	SSHKeepaliveCountMax int           `opt:"ssh_keepalive_count_max" default:"3" doc:"Probes that may go unanswered."`

	SSHMinionOpts *value.Dict `opt:"ssh_minion_opts" default:"{}" doc:"Options of the minion on every SSH host."`
	SSHGrains     *value.Dict `opt:"ssh_grains" default:"{}" doc:"Grains of every SSH host."`
	SSHWipe       bool        `opt:"ssh_wipe" doc:"Remove the uploaded minion and its cache after each job."`
	RandThinDir   bool        `opt:"rand_thin_dir" doc:"Work in a new folder, and remove it after the job."`
	SSHBinaryDirs []string    `opt:"ssh_binary_dirs" default:"[]" doc:"Further folders of files such as natron-minion-linux-arm64, to push to hosts."`
	SSHLogFile    string      `opt:"ssh_log_file,path" default:"/var/log/salt/ssh" doc:"Log file of salt-ssh."`
}

package command

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// sshOptionFlags override the master's options. One with a duration for its value takes a time, and one with any
// other value is a switch.
var sshOptionFlags = []struct {
	flag, short, option string
	value               any
	usage               string
}{
	{"roster", "", "roster", nil, "`kind` of roster: flat, sshconfig, ansible or cache"},
	{"roster-file", "", "roster_file", nil, "the roster `file`, which may be a program that prints one"},
	{"max-procs", "", "ssh_max_procs", nil, "work on `N` hosts at once"},
	{"user", "", "ssh_user", nil, "`user` to log in as"},
	{"passwd", "", "ssh_passwd", nil, "`password`; it shows in the process list, unlike --askpass"},
	{"priv", "", "ssh_priv", nil, "private key `file`"},
	{"priv-passwd", "", "ssh_priv_passwd", nil, "its `passphrase`"},
	{"identities-only", "", "ssh_identities_only", true, "offer no other key of the agent"},
	{"sudo", "", "ssh_sudo", true, "run the function through sudo"},
	{"ignore-host-keys", "i", "ignore_host_keys", true, "accept and record the keys of new hosts"},
	{"no-host-keys", "", "no_host_keys", true, "check and record no host key"},
	{"wipe", "w", "ssh_wipe", true, "remove the minion and its cache from the host afterwards"},
	{"rand-thin-dir", "W", "rand_thin_dir", true, "work in a new folder, and remove it afterwards"},
	{"regen-thin", "t", "ssh_wipe", true, "the same as --wipe"},
	{"disable-keepalive", "", "ssh_keepalive", false, "wait for ever on a host that stops answering"},
	{"keepalive-interval", "", "ssh_keepalive_interval", time.Duration(0), "`time` between probes"},
	{"keepalive-count-max", "", "ssh_keepalive_count_max", nil, "`N` probes may go unanswered"},
}

// Salt's flags for its Python archive have nothing to do, and the others are refused. A final = marks one with a value.
var (
	idleSSHFlags    = strings.Fields("refresh-cache extra-filerefs= min-extra-modules= thin-extra-modules= thin-exclude-saltexts relenv python2-bin= python3-bin=")
	refusedSSHFlags = strings.Fields("pre-flight remote-port-forwards= update-roster scan-ports= scan-timeout= jid=")
)

func (x *sshRun) addFlags() {
	f := x.Flags
	f.BoolVarP(&x.raw, "raw", "r", false, "run a shell command instead of a function, and upload nothing")
	f.BoolVarP(&x.static, "static", "s", false, "print all returns at the end, as one document")
	f.BoolVarP(&x.progress, "progress", "p", false, "count the returns on standard error")
	f.BoolVarP(&x.verbose, "verbose", "v", false, "also print the job's id")
	f.BoolVarP(&x.listHosts, "hosts", "H", false, "list the roster's hosts, and run nothing")
	f.BoolVar(&x.askPassword, "askpass", false, "ask for the password")
	f.BoolVar(&x.deployKey, "key-deploy", false, "add the key to authorized_keys on each host")
	f.StringArrayVar(&x.sshOptions, "ssh-option", nil, "an OpenSSH option, as `Name=value`; may be repeated")
	for _, t := range targetFlags {
		f.BoolP(t.long, t.short, false, t.usage)
	}
	for _, o := range sshOptionFlags {
		switch o.value.(type) {
		case nil:
			x.OptionFlag(o.flag, o.short, o.option, o.usage)
		case time.Duration:
			x.OptionDuration(o.flag, o.short, o.option, o.usage)
		default:
			x.OptionSwitch(o.flag, o.short, o.option, o.value, o.usage)
		}
	}
	for _, flag := range slices.Concat(idleSSHFlags, refusedSSHFlags) {
		name, hasValue := strings.CutSuffix(flag, "=")
		if hasValue {
			f.String(name, "", "")
		} else {
			f.Bool(name, false, "")
		}
		f.Lookup(name).Hidden = true
	}
	f.String("delimiter", ":", "`text` between the keys of a grain or pillar target, with the cache roster")
	x.Alias("raw", "raw-shell")
	x.Alias("regen-thin", "thin")
	x.AddOutputFlags()
	x.AddLogFlags()
}

func (x *sshRun) refuseFlags() error {
	for _, flag := range refusedSSHFlags {
		if name := strings.TrimSuffix(flag, "="); x.Flags.Changed(name) && x.Flags.Lookup(name).Value.String() != "false" {
			return fmt.Errorf("--%s is not supported: leave it out, or use Salt's salt-ssh", name)
		}
	}
	return nil
}

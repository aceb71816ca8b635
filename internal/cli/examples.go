package cli

import "strings"

// Examples returns command lines that show the command's usual uses, one on each line.
func (c *Command) Examples() string { return strings.Join(examples[c.Name], "\n") }

// examples go into each command's help, its man page and the reference.
var examples = map[string][]string{
	"salt-master": {
		"salt-master -l info",
		"salt-master -c /srv/test/etc -d",
	},
	"salt-minion":     {"salt-minion -l info"},
	"salt-syndic":     {"salt-syndic -l info"},
	"natron bridge":   {"natron bridge -l info"},
	"natron reactors": {"natron reactors -l info"},
	"salt": {
		"salt '*' test.ping",
		"salt -G os:Debian state.apply nginx test=True",
		"salt -b 1,10% --max-failures 3 'web*' state.apply",
	},
	"salt-key": {
		"salt-key -L",
		"salt-key -f web1",
		"salt-key -a web1",
	},
	"salt-api": {"salt-api -l info"},
	"natron tokens": {
		"natron tokens",
		"natron tokens --revoke-user deploy",
	},
	"salt-run": {
		"salt-run manage.status",
		"salt-run state.orchestrate orch.deploy",
		"salt-run -d jobs",
	},
	"natron events": {
		"natron events 'salt/job/*/done'",
		"natron events --since 2h --sender 'web*' --json",
	},
	"natron reader": {
		"natron reader add dashboard --dir creds",
		"natron reader remove dashboard",
	},
	"natron part": {
		"natron part add edge1 --for bridge --dir creds",
		"natron part list",
	},
	"natron site": {
		"natron site list",
		"natron site accept ams",
	},
	"salt-cp": {
		"salt-cp 'web*' motd /etc/motd",
		"salt-cp -C web1 release.tgz /srv/",
	},
	"salt-call": {
		"salt-call state.apply test=True",
		"salt-call --local grains.item os",
	},
	"salt-ssh": {
		"salt-ssh '*' test.ping",
		"salt-ssh -r web1 uptime",
	},
	"natron doctor": {
		"natron doctor",
		"natron doctor --all --out json",
	},
	"natron why": {"natron why web1"},
	"natron status": {
		"natron status",
		"natron status --out json",
	},
	"natron backup": {"natron backup /var/backups/natron.tgz"},
	"natron restore": {
		"natron restore --check /var/backups/natron.tgz",
		"natron restore /var/backups/natron.tgz",
	},
	"natron restore-keys": {
		"natron restore-keys --list",
		"natron restore-keys",
	},
	"natron rotate-key": {
		"natron rotate-key",
		"natron rotate-key --retire",
	},
	"natron links": {
		"natron links add",
		"natron links remove",
	},
	"natron completion": {"natron completion bash"},
	"natron demo":       {"natron demo"},
	"natron report": {
		"natron report fleet --state failed,drift",
		"natron report failures 'web*'",
		"natron report changes --since 7d --by state",
		"natron report audit --user ann --since 30d",
	},
}

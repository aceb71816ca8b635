// Package states holds the state functions, a file or a few for each of Salt's
// modules. Each module has one function that declares its share of the table.
//
// A state function takes a struct of tagged arguments and returns a state.Result.
// It first looks, and returns state.OK if nothing is to be done. Under e.Test it
// then returns state.Would. Only after that does it change the host. An error
// fails the state, with its text as the comment.
//
// Arguments that the struct does not name are dropped with a warning, as Salt's
// **kwargs drops them; where Salt refuses them, the function is listed in
// strict. One that Salt implements and we do not is declared with Lacks. A module
// reacts to watch and listen by declaring mod_watch, which gets the state's
// arguments and "sfun". What states learn once per run goes in state.PerRun.
package states

import (
	"cmp"
	"slices"
	"strings"
	"sync"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/lang/state"
	"github.com/natron-salt/natron/minion/internal/env"
)

// Env is what a state function receives: the job's environment, and the state that it serves.
type Env struct {
	*env.Env
	Step *state.Step
	// Test asks for a dry run.
	Test bool
	// Saltenv is the environment that salt:// means.
	Saltenv string
}

// Func is one state function.
type Func = function.Func[*Env]

// Table returns every built-in state function. A new module adds its line here.
var Table = sync.OnceValue(func() *function.Table[*Env] {
	return function.NewTable(
		aclStates(),
		apacheStates(),
		archiveStates(),
		blockdevStates(),
		cmdStates(),
		cronStates(),
		environStates(),
		eventStates(),
		fileStates(),
		gitStates(),
		grainsStates(),
		hostStates(),
		httpStates(),
		iniStates(),
		iptablesStates(),
		kmodStates(),
		localeStates(),
		loopStates(),
		moduleStates(),
		mountStates(),
		mysqlStates(),
		pipStates(),
		pkgStates(),
		postgresStates(),
		scheduleStates(),
		serviceStates(),
		sshStates(),
		sysconfStates(),
		testStates(),
		userStates(),
		x509States(),
	)
})

// strict names the functions that refuse an unknown argument in Salt, since they take no **kwargs.
const strict = `
	acl.absent acl.list_absent acl.list_present acl.present alias.absent alias.present alternatives.auto
	alternatives.install alternatives.remove alternatives.set apache.configfile apache_conf.disabled
	apache_conf.enabled apache_module.disabled apache_module.enabled apache_site.disabled apache_site.enabled
	cron.env_absent cron.env_present cron.present environ.setenv file.append file.blockreplace file.cached
	file.comment file.decode file.keyvalue file.line file.not_cached file.prepend file.pruned file.replace file.touch
	file.uncomment git.cloned git.config_set git.config_unset git.detached git.latest git.present group.absent
	group.present host.absent host.only host.present iptables.chain_absent iptables.chain_present kmod.absent
	kmod.present locale.present locale.system loop.until loop.until_no_eval mount.fstab_absent mount.fstab_present
	mount.swap postgres_cluster.absent postgres_cluster.present postgres_database.absent postgres_database.present
	postgres_extension.absent postgres_extension.present postgres_group.absent postgres_group.present
	postgres_initdb.present postgres_language.absent postgres_language.present postgres_privileges.absent
	postgres_privileges.present postgres_schema.absent postgres_schema.present postgres_tablespace.absent
	postgres_tablespace.present postgres_user.absent postgres_user.present ssh_auth.absent ssh_known_hosts.absent
	ssh_known_hosts.present sysctl.present test.check_pillar test.configurable_test_state timezone.system user.absent
	user.present webutil.user_absent webutil.user_exists`

// Library serves the built-in state functions to an engine. job returns the environment for one state.
func Library(job func(*state.Step) *env.Env) *state.Library[*Env] {
	return &state.Library[*Env]{
		Table: Table(), Strict: strings.Fields(strict),
		Env: func(step *state.Step) *Env {
			return &Env{Env: job(step), Step: step, Test: step.Test, Saltenv: cmp.Or(step.Saltenv, "base")}
		},
	}
}

// named is the argument that every state has.
type named struct {
	Name string `arg:"name,required"`
}

func without(items, others []string) []string {
	return slices.DeleteFunc(slices.Clone(items), func(item string) bool { return slices.Contains(others, item) })
}

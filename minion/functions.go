package minion

import (
	"sync"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/minion/internal/acl"
	"github.com/natron-salt/natron/minion/internal/apache"
	"github.com/natron-salt/natron/minion/internal/apply"
	"github.com/natron-salt/natron/minion/internal/beacon"
	"github.com/natron-salt/natron/minion/internal/certs"
	"github.com/natron-salt/natron/minion/internal/crontab"
	"github.com/natron-salt/natron/minion/internal/env"
	"github.com/natron-salt/natron/minion/internal/iptables"
	"github.com/natron-salt/natron/minion/internal/modules"
	"github.com/natron-salt/natron/minion/internal/mounts"
	"github.com/natron-salt/natron/minion/internal/mysql"
	"github.com/natron-salt/natron/minion/internal/pip"
	"github.com/natron-salt/natron/minion/internal/pkgs"
	"github.com/natron-salt/natron/minion/internal/postgres"
	"github.com/natron-salt/natron/minion/internal/schedule"
	"github.com/natron-salt/natron/minion/internal/service"
	"github.com/natron-salt/natron/minion/internal/sysconf"
	"github.com/natron-salt/natron/minion/internal/users"
)

// functions returns every built-in execution function. A package that declares some adds its line here.
var functions = sync.OnceValue(func() *env.Table {
	return function.NewTable(
		modules.All(),
		acl.Functions(),
		apache.Functions(),
		apply.Descriptions(),
		apply.Functions(),
		beacon.Functions(),
		certs.Functions(),
		crontab.Functions(),
		iptables.Functions(),
		mounts.Functions(),
		mysql.Functions(),
		pip.Functions(),
		pkgs.Functions(),
		postgres.Functions(),
		schedule.Functions(),
		service.Functions(),
		sysconf.Functions(),
		users.Functions(),
	)
})

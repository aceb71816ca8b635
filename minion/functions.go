package minion

import (
	"sync"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/minion/internal/acl"
	"github.com/natron-salt/natron/minion/internal/apply"
	"github.com/natron-salt/natron/minion/internal/beacon"
	"github.com/natron-salt/natron/minion/internal/crontab"
	"github.com/natron-salt/natron/minion/internal/env"
	"github.com/natron-salt/natron/minion/internal/iptables"
	"github.com/natron-salt/natron/minion/internal/modules"
	"github.com/natron-salt/natron/minion/internal/mounts"
	"github.com/natron-salt/natron/minion/internal/pip"
	"github.com/natron-salt/natron/minion/internal/pkgs"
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
		apply.Descriptions(),
		apply.Functions(),
		beacon.Functions(),
		crontab.Functions(),
		iptables.Functions(),
		mounts.Functions(),
		pip.Functions(),
		pkgs.Functions(),
		schedule.Functions(),
		service.Functions(),
		sysconf.Functions(),
		users.Functions(),
	)
})

package minion

import (
	"sync"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/minion/apply"
	"github.com/natron-salt/natron/internal/minion/beacon"
	"github.com/natron-salt/natron/internal/minion/crontab"
	"github.com/natron-salt/natron/internal/minion/env"
	"github.com/natron-salt/natron/internal/minion/modules"
	"github.com/natron-salt/natron/internal/minion/pip"
	"github.com/natron-salt/natron/internal/minion/pkgs"
	"github.com/natron-salt/natron/internal/minion/schedule"
	"github.com/natron-salt/natron/internal/minion/service"
	"github.com/natron-salt/natron/internal/minion/sysconf"
	"github.com/natron-salt/natron/internal/minion/users"
)

// functions returns every built-in execution function. A package that declares some adds its line here.
var functions = sync.OnceValue(func() *env.Table {
	return function.NewTable(
		modules.All(),
		apply.Descriptions(),
		apply.Functions(),
		beacon.Functions(),
		crontab.Functions(),
		pip.Functions(),
		pkgs.Functions(),
		schedule.Functions(),
		service.Functions(),
		sysconf.Functions(),
		users.Functions(),
	)
})

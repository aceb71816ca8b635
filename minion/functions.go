package minion

import (
	"sync"

	"github.com/natron-salt/natron/internal/function"
	"github.com/natron-salt/natron/minion/internal/apply"
	"github.com/natron-salt/natron/minion/internal/env"
	"github.com/natron-salt/natron/minion/internal/modules"
)

// functions returns every built-in execution function. A package that declares some adds its line here.
var functions = sync.OnceValue(func() *env.Table {
	return function.NewTable(
		modules.All(),
		apply.Functions(),
	)
})

// Package modules holds the execution functions, a file for each of Salt's
// modules. Each file has one function that declares its share of the table.
package modules

import (
	"slices"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/env"
)

// Short names for what every declaration here repeats.
type (
	Env  = env.Env
	none = function.None
)

// All returns the functions of this package.
func All() []*env.Func {
	return slices.Concat(
		aliasesFunctions(),
		archiveFunctions(),
		cmdFunctions(),
		computeFunctions(),
		configFunctions(),
		cpFunctions(),
		environFunctions(),
		eventFunctions(),
		fileFunctions(),
		gitFunctions(),
		gpgFunctions(),
		grainsFunctions(),
		hashutilFunctions(),
		hostFunctions(),
		hostsFunctions(),
		httpFunctions(),
		lookupFunctions(),
		masterFunctions(),
		matchFunctions(),
		networkFunctions(),
		networkSocketFunctions(),
		networkToolFunctions(),
		statusFunctions(),
		mineFunctions(),
		saltutilFunctions(),
		pillarFunctions(),
		sdbFunctions(),
		randomFunctions(),
		slsutilFunctions(),
		sshFunctions(),
		sysFunctions(),
		testFunctions(),
		testLoaderFunctions(),
	)
}

func contains(items []any, v any) bool {
	return slices.ContainsFunc(items, func(item any) bool { return value.Equal(item, v) })
}

// lookup follows a path such as a:b, and returns fallback if it leads nowhere.
func lookup(data any, path, delimiter string, fallback any) any {
	if v, ok := value.Traverse(data, path, delimiter); ok {
		return v
	}
	return fallback
}

// Package sysconf reads and changes small settings of the host, a file for
// each: sysctl, the time zone, alternatives, debconf, locales and kernel modules.
// It also declares their execution functions.
package sysconf

import (
	"slices"

	"github.com/natron-salt/natron/minion/internal/env"
)

type nameArgs struct {
	Name string `arg:"name,required"`
}

// Functions returns the execution functions of each setting.
func Functions() []*env.Func {
	return slices.Concat(sysctlFunctions(), timezoneFunctions(), alternativesFunctions(), debconfFunctions(),
		localeFunctions(), kmodFunctions())
}

// Package sysconf reads and changes small settings of the host, a file for
// each: sysctl, the time zone, alternatives and debconf. It also declares their
// execution functions.
package sysconf

import (
	"slices"

	"github.com/natron-salt/natron/minion/internal/env"
)

type nameArgs struct {
	Name string `arg:"name,required"`
}

// Functions returns the sysctl, timezone, alternatives and debconf execution functions.
func Functions() []*env.Func {
	return slices.Concat(sysctlFunctions(), timezoneFunctions(), alternativesFunctions(), debconfFunctions())
}

package config

import (
	"context"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/lang/sdb"
	"github.com/natron-salt/natron/internal/python/value"
)

// locatingOptions lead a command to its daemon, so a command cannot do without their values.
var locatingOptions = []string{"root_dir", "cachedir", "sock_dir", "pki_dir"}

// resolveAddresses puts the value in place of each sdb:// address in the options that the files gave.
//
// A command often runs without the daemon's environment and files of secrets. It gets None for an address that it
// cannot resolve. For a daemon that is an error.
func (c *Common) resolveAddresses(given *value.Dict, isCommand bool) error {
	resolver := sdb.Resolver{Opts: given.Clone()}
	resolver.Opts.Set("config_dir", c.Dir) // gpg's keys are below it
	for key, v := range given.All() {
		option := value.Str(key)
		if strings.HasSuffix(c.origins[option].file, savedSchedule) {
			continue // the arguments of saved jobs mean what they meant before the restart
		}
		resolved, err := resolver.Resolve(context.Background(), v)
		if err != nil && (!isCommand || slices.Contains(locatingOptions, option)) {
			return c.Errorf(option, "holds an sdb:// address that cannot be resolved: %v", err)
		}
		given.Set(key, resolved)
		resolver.Opts.Set(key, resolved)
	}
	return nil
}

package config

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/lang/pyhost"
	"github.com/natron-salt/natron/internal/lang/sdb"
	"github.com/natron-salt/natron/internal/python/value"
)

// locatingOptions lead a command to its daemon, so a command cannot do without their values.
var locatingOptions = []string{"root_dir", "cachedir", "sock_dir", "pki_dir"}

func (c *Common) resolveAddresses(given *value.Dict, src Source) error {
	resolver := sdb.Resolver{Opts: given.Clone()}
	resolver.Opts.Update(value.NewDict("config_dir", c.Dir, "conf_file", c.File, "__role", string(c.Role)))
	var options []any
	for key := range given.All() {
		// The arguments of saved jobs mean what they meant before the restart.
		if !strings.HasSuffix(c.origins[value.Str(key)].file, savedSchedule) {
			options = append(options, key)
		}
	}
	// The built-in drivers come first, since one in Python may need their values, such as a token.
	for pass := 0; len(options) > 0; pass++ {
		var later []any
		for _, key := range options {
			isNeeded := !src.SkipForbidden || slices.Contains(locatingOptions, value.Str(key))
			resolved, err := resolver.Resolve(context.Background(), given.Get(key))
			if pass == 0 && errors.Is(err, pyhost.ErrNoPython) && (isNeeded || src.AskPython) {
				later = append(later, key)
				continue
			}
			if err != nil && isNeeded {
				return c.Errorf(value.Str(key), "holds an sdb:// address that cannot be resolved: %v", err)
			}
			given.Set(key, resolved)
			resolver.Opts.Set(key, resolved)
		}
		if options = later; later != nil {
			resolver.Python = pyhost.New(resolver.Opts.Clone(), nil)
			defer resolver.Python.Close()
		}
	}
	return nil
}

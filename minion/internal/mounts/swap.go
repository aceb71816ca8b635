package mounts

import (
	"context"
	"os"
	"strconv"
	"strings"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/minion/internal/command"
	"github.com/natron-salt/natron/minion/internal/env"
)

// swaps returns the figures of each active swap area, by its path.
func swaps() (*value.Dict, error) {
	text, err := os.ReadFile("/proc/swaps")
	all := value.NewDict()
	for line := range strings.Lines(string(text)) {
		if f := strings.Fields(line); len(f) == 5 && f[0] != "Filename" {
			all.Set(unescape(f[0]), value.NewDict("type", f[1], "size", f[2], "used", f[3], "priority", f[4]))
		}
	}
	return all, err
}

// Swap returns the figures of a swap area, or nil if it is not active. The name is a path or a tag such as UUID=.
func Swap(ctx context.Context, e *env.Env, name string) (*value.Dict, error) {
	if deviceTag().MatchString(name) {
		found, err := Identify(ctx, e, "", name)
		if found.Len() == 0 {
			return nil, err
		}
		name = found.Keys()[0].(string)
	}
	all, err := swaps()
	for path := range all.All() {
		if RealPath(path.(string)) == RealPath(name) {
			return all.Dict(path), nil
		}
	}
	return nil, err
}

// SwapOn activates a swap area, and returns its figures.
func SwapOn(ctx context.Context, e *env.Env, name string, priority function.Opt[int]) (*value.Dict, error) {
	args := []string{"swapon"}
	if priority.Set {
		args = append(args, "-p", strconv.Itoa(priority.Value))
	}
	if err := run(ctx, e, command.Spec{Args: append(args, "--", name)}); err != nil {
		return nil, err
	}
	return Swap(ctx, e, name)
}

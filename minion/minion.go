// Package minion is the native agent: a replacement for salt-minion and
// salt-call that speaks only Salt's protocol, and so serves a Natron master and
// a salt-master alike. This package is the front; the parts are below internal.
package minion

import (
	"context"

	"github.com/natron-salt/natron/internal/cli"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/minion/internal/agent"
	"github.com/natron-salt/natron/minion/internal/call"
	"github.com/natron-salt/natron/minion/internal/grains"
	"github.com/natron-salt/natron/minion/internal/sshrun"
)

// Call runs salt-call and returns its exit status.
func Call(ctx context.Context, args []string, stdio cli.Stdio) int {
	return call.Main(ctx, args, stdio, functions())
}

// Main runs salt-minion until ctx ends or a signal arrives, and returns its exit status.
func Main(ctx context.Context, args []string, stdio cli.Stdio) int {
	return agent.Main(ctx, args, stdio, functions())
}

// Visit runs one job for salt-ssh, over the standard streams, and returns its exit status.
func Visit(ctx context.Context, args []string, stdio cli.Stdio) int {
	return sshrun.Main(ctx, args, stdio, functions())
}

// SettleID gives cfg the id that a minion on this host would take, if its options name none.
func SettleID(ctx context.Context, cfg *config.Minion) error { return grains.SettleID(ctx, cfg, true) }

// FunctionNames lists the execution functions.
func FunctionNames() []string { return functions().Names() }

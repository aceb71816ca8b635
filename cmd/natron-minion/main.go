// Command natron-minion is the native agent alone, small enough to push over
// SSH. It is salt-call when linked under that name or given "call" first, and
// salt-minion otherwise.
package main

import (
	"context"
	"os"

	"github.com/natron-salt/natron/internal/cli"
	"github.com/natron-salt/natron/minion"
)

func main() {
	args := os.Args[1:]
	if len(args) > 0 && args[0] == "call" {
		args = args[1:]
	}
	os.Exit(minion.Call(context.Background(), args, cli.OSStdio()))
}

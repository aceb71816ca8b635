// Command natron-minion is the native agent alone, small enough to push over
// SSH. It is salt-call when linked under that name or given "call" first, and
// salt-minion otherwise.
package main

import (
	"context"
	"os"
	"path/filepath"

	"github.com/natron-salt/natron/internal/cli"
	"github.com/natron-salt/natron/internal/protocol/sshrpc"
	"github.com/natron-salt/natron/minion"
)

func main() {
	run, args := minion.Main, os.Args[1:]
	if filepath.Base(os.Args[0]) == "salt-call" {
		run = minion.Call
	} else if len(args) > 0 && args[0] == "call" {
		run, args = minion.Call, args[1:]
	} else if len(args) > 0 && args[0] == sshrpc.Word {
		run, args = minion.Visit, args[1:]
	}
	os.Exit(run(context.Background(), args, cli.OSStdio()))
}

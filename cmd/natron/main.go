// Command natron is the master, the minion and every command that goes with
// them. Under one of Salt's program names it acts as that program.
package main

import (
	"context"
	"os"

	"github.com/natron-salt/natron/internal/app/command"
	"github.com/natron-salt/natron/internal/cli"
)

func main() {
	os.Exit(command.Main(context.Background(), os.Args, cli.OSStdio()))
}

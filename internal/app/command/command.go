// Package command holds the command lines of the natron binary.
//
// Standard output is Salt's, since scripts parse it. Explanations, hints and
// progress go to standard error.
package command

import (
	"context"
	"fmt"
	"path/filepath"

	"github.com/natron-salt/natron/internal/app/daemon"
	"github.com/natron-salt/natron/internal/cli"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/protocol/sshrpc"
	"github.com/natron-salt/natron/internal/sys/version"
	"github.com/natron-salt/natron/minion"
)

type program struct {
	name, saltName, summary string
	run                     func(ctx context.Context, args []string, stdio cli.Stdio) int
}

func programs() []program {
	return []program{
		{"master", "salt-master", "run a master", runMaster},
		{"minion", "salt-minion", "run the native minion", minion.Main},
		{"syndic", "salt-syndic", "link this master's site to the level above", runSyndic},
		{"bridge", "", "serve minions in a process of its own", runBridge},
		{"reactors", "", "run the reactors in a process of their own", runReactors},
		{"exec", "salt", "run a function on minions", runExec},
		{"key", "salt-key", "list, accept and delete minions' keys", runKey},
		{"api", "salt-api", "serve the HTTP API", runAPI},
		{"tokens", "", "list and revoke the tokens of logins", runTokens},
		{"run", "salt-run", "run a function on the master", runRunner},
		{"events", "", "follow or replay the events", runEvents},
		{"reader", "", "let outside programs read events", runReader},
		{"part", "", "let bridges and reactors on other hosts reach the masters", runPart},
		{"site", "", "list, admit and remove the syndics of sites", runSite},
		{"cp", "salt-cp", "copy files to minions", runCopy},
		{"call", "salt-call", "run a function on this host", minion.Call},
		{"ssh", "salt-ssh", "run a function on hosts that have no minion", runSSH},
		{"doctor", "", "tell whether it is safe to switch from salt-master", runDoctor},
		{"why", "", "tell all that is known of one minion", runWhy},
		{"report", "", "show the fleet's state, failures, changes and who ran what", runReport},
		{"status", "", "show the masters and the minions they hold", runStatus},
		{"backup", "", "write the master's keys and store to one file", runBackup},
		{"restore", "", "put a backup in place, while the master is stopped", runRestore},
		{"restore-keys", "", "accept again the keys that vanished from pki_dir at once", runRestoreKeys},
		{"rotate-key", "", "change the master's key pair, with no step on any minion", runRotate},
		{"links", "", "take Salt's command and service names, or give them back", runLinks},
		{"completion", "", "print the completion script for bash or zsh", runCompletion},
		{"demo", "", "start a small estate in a temporary folder, and tour it", runDemo},
	}
}

// Main runs the program that args name, by the binary's own name or by the first argument.
func Main(ctx context.Context, args []string, stdio cli.Stdio) int {
	// salt-ssh pushes this binary where there is no natron-minion, and natron.bootstrap installs it under that name.
	if len(args) > 1 && args[1] == sshrpc.Word {
		return minion.Visit(ctx, args[2:], stdio)
	} else if filepath.Base(args[0]) == "natron-minion" && (len(args) < 2 || args[1] != "call") {
		return minion.Main(ctx, args[1:], stdio)
	}
	if len(args) > 1 && args[1] == completeWord {
		return complete(ctx, filepath.Base(args[0]), args[2:], stdio)
	} else if len(args) == 5 && args[1] == functionsWord {
		return fetchFunctions(ctx, args[2], args[3], args[4])
	}
	var names []string
	for _, p := range programs() {
		if filepath.Base(args[0]) == p.saltName {
			return p.run(ctx, args[1:], stdio)
		}
		names = append(names, p.name)
	}
	word := ""
	if len(args) > 1 {
		word = args[1]
	}
	for _, p := range programs() {
		if word == p.name {
			return p.run(ctx, args[2:], stdio)
		}
	}
	out, status := stdio.Err, cli.ExitUsage
	switch word {
	case "--version", "version":
		fmt.Fprintf(stdio.Out, "natron %s, following Salt %s\n", version.Natron, version.Salt)
		return cli.ExitOK
	case "-V", "--versions-report":
		cli.VersionsReport(stdio.Out)
		return cli.ExitOK
	case generateWord:
		if err := generate(ctx, args[len(args)-1]); err != nil {
			fmt.Fprintln(stdio.Err, "natron:", err)
			return cli.ExitFailure
		}
		return cli.ExitOK
	case "-h", "--help", "help":
		out, status = stdio.Out, cli.ExitOK
	case "":
	default:
		fmt.Fprintf(out, "natron: there is no command %q", word)
		if near := config.Nearest(word, names); near != "" {
			fmt.Fprintf(out, "; did you mean %s?", near)
		}
		fmt.Fprint(out, "\n\n")
	}
	fmt.Fprint(out, "Usage: natron <command> [options]\n\n")
	for _, p := range programs() {
		fmt.Fprintf(out, "  %-13s %-12s %s\n", p.name, p.saltName, p.summary)
	}
	fmt.Fprint(out, "\nA link to natron under a name of the second column acts as that program.\n`natron <command> --help` lists a command's options.\n")
	return status
}

func runMaster(ctx context.Context, args []string, stdio cli.Stdio) int {
	return server{
		"salt-master", "Run a Natron master on Salt's configuration, keys and state tree.", config.LoadMasterDaemon,
		func(_ *cli.Command, cfg *config.Master) *config.Common { return &cfg.Common }, daemon.RunMaster,
	}.run(ctx, args, stdio)
}

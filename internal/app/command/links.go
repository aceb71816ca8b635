package command

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/natron-salt/natron/internal/app/install"
	"github.com/natron-salt/natron/internal/cli"
)

// saltNames returns the programs that words name: by Salt's name, or as master, minion or all.
func saltNames(words []string) (named []program, _ error) {
	for _, word := range words {
		before := len(named)
		for _, p := range programs() {
			ofMinion := p.name == "minion" || p.name == "call"
			if p.saltName != "" && (word == p.saltName || word == "all" || word == "minion" && ofMinion || word == "master" && !ofMinion) {
				named = append(named, p)
			}
		}
		if len(named) == before {
			return nil, fmt.Errorf("'%s' is not a known name: give one of Salt's programs, or master, minion or all", word)
		}
	}
	return slices.DeleteFunc(programs(), func(p program) bool {
		return !slices.ContainsFunc(named, func(n program) bool { return n.name == p.name })
	}), nil
}

func (p program) isDaemon() bool { return slices.Contains(install.Daemons, p.name) }

func (p program) files(binary string) []install.File {
	if p.isDaemon() {
		return []install.File{install.Command(p.saltName, binary), install.Service(p.name, binary)}
	}
	return []install.File{
		install.Command(p.saltName, binary),
		install.Script("/usr/local/share/bash-completion/completions/"+p.saltName, bashCompletion(p.saltName)),
		install.Script("/usr/local/share/zsh/site-functions/_natron-"+p.saltName, zshCompletion(p.saltName)),
	}
}

func runLinks(ctx context.Context, args []string, stdio cli.Stdio) int {
	c := cli.New("natron links", "[options] [add | remove] [NAME ...]",
		"Put Natron in place under Salt's command and service names, or take it away again. With no argument, show which names it has.\n"+
			"NAME is one of Salt's programs, or a group: minion (salt-minion and salt-call), master (the others) or all.\n"+
			"Without one, add takes master, and remove takes all. No file of Salt's packages is touched, and no service is restarted.", stdio)
	root := c.Flags.String("root", "/", "work below this `folder`, as for an image")
	if status, done := c.Parse(args); done {
		return status
	}
	act, words := c.Flags.Arg(0), c.Flags.Args()[min(1, c.Flags.NArg()):]
	change, known := map[string]func(string, []install.File, func(string)) error{"": nil, "add": install.Add, "remove": install.Remove}[act]
	if !known {
		return c.UsageError("'%s' is neither add nor remove", act)
	}
	if len(words) == 0 && act == "add" {
		words = []string{"master"}
	} else if len(words) == 0 {
		words = []string{"all"}
	}
	named, err := saltNames(words)
	if err != nil {
		return c.UsageError("%v", err)
	}
	binary, err := os.Executable()
	if err != nil {
		return c.Fail(err)
	}
	if change == nil {
		return showLinks(c, *root, binary, named)
	}
	var files []install.File
	for _, p := range named {
		files = append(files, p.files(binary)...)
	}
	changed := false
	err = change(*root, files, func(line string) { changed = true; fmt.Fprintln(c.Out, line) })
	if errors.Is(err, fs.ErrPermission) {
		err = fmt.Errorf("%w; run this as root", err)
	}
	if changed && filepath.Clean(*root) == "/" {
		err = errors.Join(err, afterLinks(ctx, c, act == "add", named))
	}
	if err != nil {
		return c.Fail(err)
	}
	return cli.ExitOK
}

func showLinks(c *cli.Command, root, binary string, named []program) int {
	w := tabwriter.NewWriter(c.Out, 0, 0, 2, ' ', 0)
	for _, p := range named {
		files := p.files(binary)
		if !p.isDaemon() {
			files = files[:1]
		}
		for _, f := range files {
			state, err := f.State(root)
			if err != nil {
				return c.Fail(err)
			}
			fmt.Fprintf(w, "%s\t%s\n", f.Path, map[install.State]string{install.Absent: "-", install.Ours: "Natron", install.Foreign: "another's", install.Masked: "masked"}[state])
		}
	}
	if err := w.Flush(); err != nil {
		return c.Fail(err)
	}
	return cli.ExitOK
}

// afterLinks tells systemd, and says what is left for the operator to do.
func afterLinks(ctx context.Context, c *cli.Command, added bool, named []program) error {
	note := func(format string, args ...any) { fmt.Fprintf(c.Err, "natron: "+format+"\n", args...) }
	if found, _ := exec.LookPath(named[0].saltName); added && found != filepath.Join(install.BinDir, named[0].saltName) {
		note("%s is not first in this PATH, so the names are not Natron's here: put it there, also in sudo's secure_path", install.BinDir)
	}
	note("run `hash -r` in each open shell, so that it finds the new commands")
	if _, err := os.Stat("/run/systemd/system"); err != nil {
		return nil //nolint:nilerr // no systemd is running
	}
	systemctl := func(args ...string) ([]byte, error) {
		return exec.CommandContext(ctx, "systemctl", args...).CombinedOutput()
	}
	if out, err := systemctl("daemon-reload"); err != nil {
		return fmt.Errorf("systemctl daemon-reload failed (%w): %s", err, out)
	}
	var running []string
	for _, p := range slices.DeleteFunc(named, func(p program) bool { return !p.isDaemon() }) {
		if _, err := systemctl("is-active", "--quiet", p.saltName); err == nil {
			running = append(running, p.saltName)
		}
		if out, _ := systemctl("show", "--property=ExecStart", p.saltName); added && len(strings.Fields(string(out))) > 1 && !strings.Contains(string(out), "natron") {
			note("%s.service still starts another program: see `systemctl cat %[1]s` for a drop-in that sets ExecStart", p.saltName)
		}
	}
	if len(running) > 0 {
		note("running daemons are unchanged until you run `systemctl restart %s`", strings.Join(running, " "))
	}
	return nil
}

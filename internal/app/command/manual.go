package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/natron-salt/natron/internal/app/install"
	"github.com/natron-salt/natron/internal/cli"
	"github.com/natron-salt/natron/internal/sys/version"
)

// generateWord, as natron's first argument, writes what the packages and the manual take from the code, into a folder.
const generateWord = "__generate"

// describe returns a program's command line with all its flags, and runs nothing.
func (p program) describe(ctx context.Context) (c *cli.Command) {
	p.run(ctx, nil, cli.Stdio{Out: io.Discard, Err: io.Discard, Describe: func(described *cli.Command) { c = described }})
	return c
}

func generate(ctx context.Context, dir string) (err error) {
	files := map[string]string{
		"commands.md": commandsPage(ctx), "man/natron.1": overviewManPage(),
		"bash/natron": bashCompletion("natron"), "zsh/_natron": zshCompletion("natron"),
	}
	for _, p := range programs() {
		files["man/natron-"+p.name+".1"] = p.manPage(p.describe(ctx))
	}
	for _, daemon := range install.Daemons {
		files["systemd/natron-"+daemon+".service"] = install.Unit("natron", daemon, "/usr/bin/natron")
	}
	for name, text := range files {
		path := filepath.Join(dir, name)
		err = errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o644))
	}
	return err
}

// flagHelp is a flag as the manual shows it.
type flagHelp struct{ spelling, meaning string }

// sharedFlags are those of every command.
var sharedFlags = []string{"help", "version", "versions-report", "config-dir"}

func flagsOf(c *cli.Command, shared bool) (all []flagHelp) {
	c.Flags.VisitAll(func(f *pflag.Flag) {
		if f.Hidden || slices.Contains(sharedFlags, f.Name) != shared {
			return
		}
		placeholder, meaning := pflag.UnquoteUsage(f)
		spelling := strings.TrimSpace("--" + f.Name + " " + strings.ToUpper(placeholder))
		if f.Shorthand != "" {
			spelling = "-" + f.Shorthand + ", " + spelling
		}
		if f.Name == "config-dir" { // its default depends on the environment
			meaning += "; by default SALT_CONFIG_DIR, or else /etc/salt"
		} else if !slices.Contains([]string{"", "false", "0", "0s", "[]"}, f.DefValue) {
			meaning += " (default " + f.DefValue + ")"
		}
		all = append(all, flagHelp{spelling, meaning})
	})
	return all
}

func commandsPage(ctx context.Context) string {
	var page strings.Builder
	table := func(flags []flagHelp) {
		for i, f := range flags {
			if i == 0 {
				page.WriteString("\n| Flag | Meaning |\n|---|---|\n")
			}
			fmt.Fprintf(&page, "| `%s` | %s |\n", f.spelling, strings.NewReplacer("|", `\|`, "*", `\*`, "<", `\<`).Replace(f.meaning))
		}
	}
	page.WriteString("# Commands\n\nThis page is made from the code by `go test ./integration -run References -record`.\n\n" +
		"A `TIME` is a number of seconds, or has units, as in 250ms, 90s, 1h30m, 7d and 2w.\n" +
		"A long flag may be shortened while it stays unique. Every command takes these:\n")
	table(flagsOf(cli.New("natron", "", "", cli.Stdio{}), true))
	for _, p := range programs() {
		c := p.describe(ctx)
		fmt.Fprintf(&page, "\n## %s\n", strings.TrimSuffix("natron "+p.name+", "+p.saltName, ", "))
		fmt.Fprintf(&page, "\n```\n%s\n```\n", strings.TrimSpace(c.Name+" "+c.Usage))
		fmt.Fprintf(&page, "\n%s\n\n```sh\n%s\n```\n", c.Description, c.Examples())
		table(flagsOf(c, false))
	}
	return page.String()
}

// roff makes text stay text.
func roff(text string) string {
	return `\&` + strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, "`", `\(ga`, "\n", "\n\\&").Replace(text)
}

func manHead(name, summary string) string {
	return fmt.Sprintf(".TH %s 1 \"\" \"Natron %s\" \"Natron\"\n.SH NAME\n%s \\- %s\n", strings.ToUpper(name), version.Natron, name, roff(summary)[2:])
}

const manFoot = ".SH SEE ALSO\n.BR natron (1),\nand the manual in /usr/share/doc/natron.\n"

func (p program) manPage(c *cli.Command) string {
	var page strings.Builder
	page.WriteString(manHead("natron-"+p.name, p.summary) + ".SH SYNOPSIS\n")
	for _, name := range slices.Compact([]string{"natron " + p.name, cmp.Or(p.saltName, "natron "+p.name)}) {
		fmt.Fprintf(&page, ".B %s\n%s\n.br\n", roff(name), roff(c.Usage))
	}
	fmt.Fprintf(&page, ".SH DESCRIPTION\n%s\n.SH OPTIONS\n", roff(c.Description))
	for _, f := range slices.Concat(flagsOf(c, false), flagsOf(c, true)) {
		fmt.Fprintf(&page, ".TP\n.B %s\n%s\n", roff(f.spelling), roff(f.meaning))
	}
	fmt.Fprintf(&page, ".SH EXAMPLES\n.nf\n%s\n.fi\n", roff(c.Examples()))
	return page.String() + manFoot
}

func overviewManPage() string {
	var page strings.Builder
	page.WriteString(manHead("natron", "a control plane for Salt's minions") + ".SH SYNOPSIS\n.B natron\ncommand [options]\n.SH COMMANDS\n")
	for _, p := range programs() {
		fmt.Fprintf(&page, ".TP\n.BR natron\\-%s (1)\n%s\n", p.name, roff(strings.TrimSuffix(p.summary+", also as "+p.saltName, ", also as ")))
	}
	return page.String() + ".SH FILES\n/etc/salt/master, /etc/salt/minion, and the manual in /usr/share/doc/natron.\n"
}

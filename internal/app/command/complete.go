package command

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"github.com/spf13/pflag"

	"github.com/natron-salt/natron/internal/cli"
	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/masterd"
	"github.com/natron-salt/natron/minion"
	"github.com/natron-salt/natron/reactors"
)

// completeWord, as any program's first argument, prints what may stand for the last of the words behind it.
// So the shells' scripts know nothing themselves, and never go out of date.
const completeWord = "__complete"

func bashCompletion(name string) string {
	return `_natron() {
	local word
	COMPREPLY=()
	while IFS= read -r word; do
		printf -v word %q "$word"
		COMPREPLY+=("$word")
	done < <("$1" ` + completeWord + ` "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null)
}
complete -o default -F _natron ` + name + "\n"
}

func zshCompletion(name string) string {
	return "#compdef " + name + `
local -a found
found=(${(f)"$(${words[1]} ` + completeWord + ` "${(@Q)words[2,CURRENT]}" 2>/dev/null)"})
if (( $#found )); then compadd -a found; else _files; fi
`
}

func runCompletion(_ context.Context, args []string, stdio cli.Stdio) int {
	c := cli.New("natron completion", "bash | zsh", "Print the script with which a shell completes commands, flags, minion ids and functions.\n"+
		"The packages install it, and `natron links` does for Salt's names.", stdio)
	if status, done := c.Parse(args); done {
		return status
	}
	script := map[string]func(string) string{"bash": bashCompletion, "zsh": zshCompletion}[c.Flags.Arg(0)]
	if script == nil || c.Flags.NArg() > 1 {
		return c.UsageError("name one shell: bash or zsh")
	}
	fmt.Fprint(c.Out, script("natron"))
	return cli.ExitOK
}

// complete takes the name that the program was called by, and the words up to the cursor.
func complete(ctx context.Context, called string, words []string, stdio cli.Stdio) int {
	if len(words) == 0 {
		return cli.ExitUsage
	}
	typed, last := words[:len(words)-1], strings.ReplaceAll(strings.TrimLeft(words[len(words)-1], `'"`), `\`, "")
	var candidates []string
	for _, p := range programs() {
		switch byName := slices.ContainsFunc(programs(), func(p program) bool { return p.saltName == called }); {
		case byName && p.saltName == called:
			candidates = p.candidates(ctx, typed, last)
		case !byName && len(typed) > 0 && typed[0] == p.name:
			candidates = p.candidates(ctx, typed[1:], last)
		case !byName && len(typed) == 0:
			candidates = append(candidates, p.name)
		}
	}
	slices.Sort(candidates)
	for _, candidate := range slices.Compact(candidates) {
		// Strangers choose the ids of pending keys, and minions the names of their functions.
		if strings.HasPrefix(candidate, last) && !strings.ContainsFunc(candidate, unicode.IsControl) {
			fmt.Fprintln(stdio.Out, candidate)
		}
	}
	return cli.ExitOK
}

func (p program) candidates(ctx context.Context, typed []string, last string) (all []string) {
	c := p.describe(ctx)
	if strings.HasPrefix(last, "-") {
		c.Flags.VisitAll(func(f *pflag.Flag) {
			if !f.Hidden {
				all = append(all, "--"+f.Name)
			}
		})
		return all
	}
	// bash makes three words of --flag=value.
	typed = strings.Split(strings.ReplaceAll(strings.Join(append([]string{""}, typed...), "\x00"), "\x00=\x00", "\x00"), "\x00")[1:]
	const cursor = "\x00"
	if _, done := c.Parse(append(typed, cursor)); done {
		return nil
	}
	flag, args := "", c.Flags.Args()
	c.Flags.Visit(func(f *pflag.Flag) {
		if f.Value.String() == cursor {
			flag = f.Name
		}
	})
	known := sight{dir: c.ConfigDir}
	switch place := len(args) - 1; {
	case p.name == "key" && (flag == "accept" || flag == "reject"):
		return known.ids("minions_pre")
	case p.name == "key" && (flag == "delete" || flag == "print" || flag == "finger"):
		return known.ids("minions", "minions_pre", "minions_rejected", "minions_denied")
	case flag != "":
	case place == 0 && (p.name == "exec" || p.name == "cp" || p.name == "why"):
		return known.targets(c.Flags, last)
	case place == 1 && p.name == "exec":
		return known.functions(ctx, args[0])
	case place == 0 && p.name == "call", place == 1 && p.name == "ssh":
		return minion.FunctionNames()
	case place == 0 && p.name == "run":
		return slices.AppendSeq(masterd.Runners().Names(), maps.Keys(reactors.RunnerHelp()))
	case place == 0:
		return map[string][]string{"links": {"add", "remove"}, "report": reportNames(), "site": {"accept", "list", "remove"}, "reader": {"add", "list", "remove"}, "completion": {"bash", "zsh"}}[p.name]
	}
	return nil
}

// sight is what completion can learn of a master. Whatever fails gives no candidates: it must not write into a line that is being typed.
type sight struct{ dir string }

func (s sight) config() *config.Master {
	cfg, _ := config.LoadMaster(config.Source{Dir: s.dir, SkipForbidden: true})
	return cfg
}

func (s sight) ids(folders ...string) (ids []string) {
	cfg := s.config()
	if cfg == nil {
		return nil
	}
	for _, folder := range folders {
		entries, _ := os.ReadDir(filepath.Join(cfg.PKIDir, folder))
		for _, entry := range entries {
			ids = append(ids, entry.Name())
		}
	}
	return ids
}

func (s sight) targets(flags *pflag.FlagSet, last string) (all []string) {
	if cfg := s.config(); cfg != nil && flags.Changed("nodegroup") {
		for name := range cfg.Nodegroups.All() {
			all = append(all, value.Str(name))
		}
		return all
	}
	if slices.ContainsFunc(targetFlags, func(f targetFlag) bool { return f.kind != "list" && flags.Changed(f.long) }) {
		return nil
	}
	for _, id := range s.ids("minions") {
		all = append(all, last[:strings.LastIndex(last, ",")+1]+id)
	}
	return all
}

// Package iptables builds firewall rules out of Salt's arguments, and runs iptables or ip6tables
// with them. It also declares the iptables execution functions.
package iptables

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/natron-salt/natron/internal/lang/function"
	"github.com/natron-salt/natron/internal/python/pyre"
	"github.com/natron-salt/natron/internal/sys/lazyregexp"
	"github.com/natron-salt/natron/minion/internal/env"
	"github.com/natron-salt/natron/minion/internal/fsedit"
)

// Family is ipv4 or ipv6.
type Family string

// UnmarshalValue implements function.Unmarshaler.
func (f *Family) UnmarshalValue(v any) error {
	if v != "ipv4" && v != "ipv6" {
		return errors.New("must be ipv4 or ipv6")
	}
	*f = Family(v.(string))
	return nil
}

func (f Family) program() string {
	if f == "ipv6" {
		return "ip6tables"
	}
	return "iptables"
}

// Chain names one chain, or with an empty name all those of a table.
type Chain struct {
	Env         *env.Env
	Family      Family
	Table, Name string
}

// Command returns a command line as Salt prints it.
func (c Chain) Command(verb, position string, rule Rule) string {
	program := cmp.Or(c.Env.Runner.Which(c.Family.program()), c.Family.program())
	return fmt.Sprintf("%s --wait -t %s %s %s %s %s", program, c.Table, verb, c.Name, position, rule)
}

// failure is what iptables said when it failed.
type failure struct {
	status  int
	message string
}

func (f *failure) Error() string { return f.message }

// Do runs a command such as -A on the chain, and returns what it prints.
func (c Chain) Do(ctx context.Context, verb string, words ...string) (string, error) {
	if strings.HasPrefix(c.Name, "-") {
		return "", function.Invalid("'%s' is not the name of a chain", c.Name)
	}
	args := []string{c.Family.program(), "--wait", "-t", c.Table, verb}
	if c.Name != "" {
		args = append(args, c.Name)
	}
	result, err := c.Env.Exec(ctx, append(args, words...)...)
	if err == nil && result.Retcode != 0 {
		err = &failure{result.Retcode, cmp.Or(result.Stderr, result.Err(args[0]).Error())}
	}
	return result.Stdout, err
}

// missingThing matches what iptables says when a rule names a chain or a set that is not there.
var missingThing = lazyregexp.New(`does not exist|doesn't exist|Couldn't load target|No chain/target/match`)

// Has reports whether the chain holds a rule. A rule that iptables cannot read is an error.
func (c Chain) Has(ctx context.Context, rule Rule) (bool, error) {
	_, err := c.Do(ctx, "-C", rule.Words...)
	if f, failed := errors.AsType[*failure](err); failed && (f.status == 1 || missingThing().MatchString(f.message)) {
		return false, nil
	}
	return err == nil, err
}

// Listing is what a chain holds.
type Listing struct {
	Exists bool
	Policy string // "-" for a chain of the user's
	Rules  int
}

// List looks at the chain.
func (c Chain) List(ctx context.Context) (l Listing, _ error) {
	text, err := c.Do(ctx, "-S")
	if f, failed := errors.AsType[*failure](err); failed && f.status == 1 {
		return l, nil
	}
	l = Listing{Exists: err == nil, Policy: "-"}
	for line := range strings.Lines(text) {
		if words := strings.Fields(line); len(words) == 3 && words[0] == "-P" {
			l.Policy = words[2]
		} else if strings.HasPrefix(line, "-A ") {
			l.Rules++
		}
	}
	return l, err
}

// Insert puts a rule at a position, which counts from the end if it is negative.
func (c Chain) Insert(ctx context.Context, position int, rule Rule) error {
	if position < 0 {
		listing, err := c.List(ctx)
		if err != nil {
			return err
		}
		position = max(listing.Rules+position+1, 1)
	}
	_, err := c.Do(ctx, "-I", append([]string{strconv.Itoa(position)}, rule.Words...)...)
	return err
}

// SavedFile returns the file that the system loads its rules from.
func (f Family) SavedFile(e *env.Env) (string, error) {
	switch family := e.Grains().Text("os_family"); family {
	case "Debian":
		return "/etc/iptables/rules.v" + strings.TrimPrefix(string(f), "ipv"), nil
	case "RedHat":
		return "/etc/sysconfig/" + f.program(), nil
	case "Arch", "Void":
		return "/etc/iptables/" + f.program() + ".rules", nil
	case "Gentoo":
		return "/var/lib/" + f.program() + "/rules-save", nil
	case "Alpine":
		return "/etc/iptables/rules" + strings.Trim(string(f), "ipv4") + "-save", nil
	default:
		return "", fmt.Errorf("no file is known for the rules on os_family %s; give its path", family)
	}
}

// dump returns the rules as iptables-save prints them, without the lines that iptables.save_filters matches.
func (f Family) dump(ctx context.Context, e *env.Env) (string, error) {
	text, err := e.Output(ctx, f.program()+"-save")
	if err != nil {
		return "", err
	}
	option, err := e.Call(ctx, "config.option", []any{"iptables.save_filters"}, nil)
	var patterns []string
	if err = cmp.Or(err, function.Convert(option, &patterns)); err != nil {
		return "", fmt.Errorf("iptables.save_filters: %w", err)
	}
	lines := strings.Split(text, "\n")
	for _, pattern := range slices.DeleteFunc(patterns, func(pattern string) bool { return pattern == "" }) {
		filter, err := pyre.Compile(pattern, 0)
		if err != nil {
			return "", fmt.Errorf("iptables.save_filters: %w", err)
		}
		lines = slices.DeleteFunc(lines, func(line string) bool {
			match, _ := filter.Search(line)
			return match != nil
		})
	}
	return strings.Join(lines, "\n") + "\n", nil
}

// essence drops what differs between two dumps of the same rules: comments and counters.
func essence(dump string) (lines []string) {
	for line := range strings.Lines(dump) {
		if strings.HasPrefix(line, ":") {
			line, _, _ = strings.Cut(line, "[")
		}
		if line = strings.TrimSpace(line); line != "" && line[0] != '#' {
			lines = append(lines, line)
		}
	}
	return lines
}

// Save writes the rules to a file, by default the system's, unless it holds them already.
// It returns Salt's message, and whether the file was out of date.
func (f Family) Save(ctx context.Context, e *env.Env, path string, dry bool) (message string, stale bool, err error) {
	if path == "" {
		if path, err = f.SavedFile(e); err != nil {
			return "", false, err
		}
	}
	dump, err := f.dump(ctx, e)
	saved, readErr := fsedit.ReadOr(path, "none")
	if err = cmp.Or(err, readErr); err != nil {
		return "", false, err
	}
	stale = !slices.Equal(essence(dump), essence(saved))
	if stale && !dry {
		err = cmp.Or(os.MkdirAll(filepath.Dir(path), 0o755), fsedit.WriteText(path, dump, fsedit.Perms{}))
	}
	return fmt.Sprintf(`Wrote 1 lines to "%s"`, path), stale, err
}

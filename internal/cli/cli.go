// Package cli holds what every command shares: flags that parse as Python's
// optparse does, the log, the printer and the duties of a daemon. A command
// takes its arguments and streams, and returns a status; only main exits.
package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/hashicorp/go-hclog"
	"github.com/spf13/pflag"

	"github.com/natron-salt/natron/internal/config"
	"github.com/natron-salt/natron/internal/python/value"
	"github.com/natron-salt/natron/internal/sys/version"
)

// Exit statuses that Salt's commands share.
const (
	ExitOK      = 0
	ExitFailure = 1
	ExitUsage   = 64
)

// Stdio holds a command's streams.
type Stdio struct {
	In       io.Reader
	Out, Err io.Writer
	// Describe, if set, is handed the command in place of its being run, once it has all its flags.
	Describe func(*Command)
}

// OSStdio returns the streams of the process.
func OSStdio() Stdio { return Stdio{In: os.Stdin, Out: os.Stdout, Err: os.Stderr} }

// Command is one command line. Add flags to Flags, then call Parse.
type Command struct {
	Stdio
	Name, Usage, Description string
	Flags                    *pflag.FlagSet
	// ConfigDir is -c, or else SALT_CONFIG_DIR, or else /etc/salt.
	ConfigDir string
	// Reload, if set, is what a daemon does on SIGHUP.
	Reload func(hclog.Logger)

	aliases         map[string]string
	options         []optionFlag
	help, version   bool
	report          bool
	daemon          bool
	saltfile        string
	saltfileOptions *value.Dict
	output          outputFlags
	log             logs
}

// optionFlag is a flag that, when given, overrides a configuration option.
type optionFlag struct {
	flag, option string
	value        func() any
}

// New returns a command with -c, -h, --version and -V. The usage is what
// follows the name, such as "[options] <function> [arguments]".
func New(name, usage, description string, stdio Stdio) *Command {
	c := &Command{
		Stdio: stdio, Name: name, Flags: pflag.NewFlagSet(name, pflag.ContinueOnError),
		Usage: usage, Description: description, aliases: map[string]string{},
	}
	c.Flags.SetOutput(io.Discard)
	c.Flags.SortFlags = false
	c.Flags.BoolVarP(&c.help, "help", "h", false, "show this help and exit")
	c.Flags.BoolVar(&c.version, "version", false, "show the version and exit")
	c.Flags.BoolVarP(&c.report, "versions-report", "V", false, "show the version and the platform, and exit")
	c.Flags.StringVarP(&c.ConfigDir, "config-dir", "c", cmp.Or(os.Getenv("SALT_CONFIG_DIR"), config.DefaultDir), "`folder` of the configuration")
	if strings.HasPrefix(name, "salt") {
		c.Flags.StringVar(&c.saltfile, "saltfile", os.Getenv("SALT_SALTFILE"),
			"`file` of defaults for these flags; else ./Saltfile, else ~/.salt/Saltfile")
	}
	return c
}

// Alias gives a long flag further names.
func (c *Command) Alias(flag string, names ...string) {
	for _, name := range names {
		c.aliases[name] = flag
	}
}

// OptionFlag adds a flag whose text overrides a configuration option.
func (c *Command) OptionFlag(flag, shorthand, option, usage string) {
	text := c.Flags.StringP(flag, shorthand, "", usage)
	c.options = append(c.options, optionFlag{flag, option, func() any { return *text }})
}

// OptionSwitch adds a flag without a value, which sets a configuration option to v.
func (c *Command) OptionSwitch(flag, shorthand, option string, v any, usage string) {
	c.Flags.BoolP(flag, shorthand, false, usage)
	c.options = append(c.options, optionFlag{flag, option, func() any { return v }})
}

// Source returns where the configuration comes from, with the overrides that
// flags and the Saltfile gave. The caller may add more.
func (c *Command) Source() config.Source {
	overrides := c.saltfileOptions.Clone()
	for _, o := range c.options {
		if c.Flags.Changed(o.flag) {
			overrides.Set(o.option, o.value())
		}
	}
	return config.Source{Dir: c.ConfigDir, Overrides: overrides}
}

// Parse reads the arguments; what is left is in Flags.Args. If done is true
// the command must return status: it has shown its help, or a usage error.
func (c *Command) Parse(args []string) (status int, done bool) {
	if describe := c.Describe; describe != nil {
		c.Describe = nil
		describe(c)
		return ExitOK, true
	}
	args, err := c.expand(args)
	if err == nil {
		err = c.Flags.Parse(args)
	}
	switch {
	case err != nil:
		return c.UsageError("%v", err), true
	case c.help:
		c.printHelp()
	case c.version:
		// Scripts take the second word for Salt's version.
		fmt.Fprintf(c.Out, "%s %s (Natron %s)\n", c.Name, version.Salt, version.Natron)
	case c.report:
		VersionsReport(c.Out)
	default:
		if c.Flags.Changed("config-dir") {
			if info, err := os.Stat(c.ConfigDir); err != nil || !info.IsDir() {
				return c.UsageError("the configuration folder %s does not exist", c.ConfigDir), true
			}
		}
		if err := c.readSaltfile(); err != nil {
			return c.Fail(err), true
		}
		return ExitOK, false
	}
	return ExitOK, true
}

// expand rewrites aliases and unique prefixes to the flags' own names.
func (c *Command) expand(args []string) ([]string, error) {
	args = slices.Clone(args)
	for i := 0; i < len(args) && args[i] != "--"; i++ {
		long, isLong := strings.CutPrefix(args[i], "--")
		if !isLong {
			if c.shortsTakeNext(args[i]) {
				i++
			}
			continue
		}
		name, text, hasText := strings.Cut(long, "=")
		flag, err := c.resolve(name)
		if err != nil {
			return nil, err
		}
		args[i] = "--" + flag.Name
		if hasText {
			args[i] += "=" + text
		} else if flag.NoOptDefVal == "" {
			i++
		}
	}
	return args, nil
}

// shortsTakeNext reports whether word is short flags whose value is the next word.
func (c *Command) shortsTakeNext(word string) bool {
	for i := 1; i < len(word) && word[0] == '-'; i++ {
		if flag := c.Flags.ShorthandLookup(word[i : i+1]); flag == nil || flag.NoOptDefVal == "" {
			return flag != nil && i == len(word)-1
		}
	}
	return false
}

func (c *Command) resolve(name string) (*pflag.Flag, error) {
	if flag := c.Flags.Lookup(cmp.Or(c.aliases[name], name)); flag != nil {
		return flag, nil
	}
	var all, found []string
	c.Flags.VisitAll(func(f *pflag.Flag) { all = append(all, f.Name) })
	for alias := range c.aliases {
		all = append(all, alias)
	}
	for _, candidate := range all {
		if strings.HasPrefix(candidate, name) {
			found = append(found, cmp.Or(c.aliases[candidate], candidate))
		}
	}
	slices.Sort(found)
	switch found = slices.Compact(found); len(found) {
	case 1:
		return c.Flags.Lookup(found[0]), nil
	case 0:
		if near := config.Nearest(name, all); near != "" {
			return nil, fmt.Errorf("no such option: --%s (did you mean --%s?)", name, near)
		}
		return nil, fmt.Errorf("no such option: --%s", name)
	}
	return nil, fmt.Errorf("ambiguous option: --%s (--%s?)", name, strings.Join(found, ", --"))
}

// UsageError reports a bad command line, and returns the status for it.
func (c *Command) UsageError(format string, args ...any) int {
	fmt.Fprintf(c.Err, "Usage: %s %s\n\n%s: error: %s\n", c.Name, c.Usage, c.Name, fmt.Sprintf(format, args...))
	return ExitUsage
}

// Fail reports an error and returns the status for it. An error in the chain
// may have a method Hint() string, shown on a second line, and ExitStatus() int.
func (c *Command) Fail(err error) int {
	fmt.Fprint(c.Err, c.describe(err))
	return statusOf(err)
}

func (c *Command) describe(err error) string {
	text := fmt.Sprintf("%s: %v\n", c.Name, err)
	var hinted interface{ Hint() string }
	if errors.As(err, &hinted) && hinted.Hint() != "" {
		text += fmt.Sprintf("%s: hint: %s\n", c.Name, hinted.Hint())
	}
	return text
}

func statusOf(err error) int {
	var coded interface{ ExitStatus() int }
	if errors.As(err, &coded) {
		return coded.ExitStatus()
	}
	return ExitFailure
}

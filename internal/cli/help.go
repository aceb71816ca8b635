package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/pflag"
)

const helpWidth = 100

func (c *Command) printHelp() {
	fmt.Fprintf(c.Out, "Usage: %s %s\n\n%s\n", c.Name, c.Usage, c.Description)
	if examples := c.Examples(); examples != "" {
		fmt.Fprintf(c.Out, "\nExamples:\n  %s\n", strings.ReplaceAll(examples, "\n", "\n  "))
	}
	fmt.Fprintf(c.Out, "\nOptions:\n%s", withPlainSwitches(c.Flags).FlagUsagesWrapped(helpWidth))
}

// withPlainSwitches returns a copy of flags that pflag lists as --async, and not as --async[=true|false].
func withPlainSwitches(flags *pflag.FlagSet) *pflag.FlagSet {
	listed := pflag.NewFlagSet(flags.Name(), pflag.ContinueOnError)
	listed.SortFlags = false
	flags.VisitAll(func(original *pflag.Flag) {
		flag := *original
		if flag.Value.Type() == "bool" {
			flag.Value = plainSwitch{flag.Value}
			flag.NoOptDefVal = ""
		}
		listed.AddFlag(&flag)
	})
	return listed
}

// plainSwitch is a flag that takes no value, so help names none.
type plainSwitch struct{ pflag.Value }

func (plainSwitch) Type() string { return "" }

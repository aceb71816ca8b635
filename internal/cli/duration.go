package cli

import (
	"time"

	"github.com/natron-salt/natron/internal/sys/timetext"
)

// duration is the value of a flag that takes a length of time.
type duration time.Duration

func (d *duration) Set(text string) error {
	parsed, err := timetext.Duration(text)
	*d = duration(parsed)
	return err
}

func (d *duration) String() string {
	if *d == 0 {
		return ""
	}
	return time.Duration(*d).String()
}

func (*duration) Type() string { return "time" }

// DurationFlag adds a flag that takes a length of time.
func (c *Command) DurationFlag(into *time.Duration, flag, shorthand, usage string) {
	c.Flags.VarP((*duration)(into), flag, shorthand, usage)
}

// OptionDuration adds such a flag, which sets a configuration option to its seconds.
func (c *Command) OptionDuration(flag, shorthand, option, usage string) {
	var given time.Duration
	c.DurationFlag(&given, flag, shorthand, usage)
	c.options = append(c.options, optionFlag{flag, option, func() any { return given.Seconds() }})
}

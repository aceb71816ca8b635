package cli

import (
	"cmp"
	"errors"
	"math"
	"regexp"
	"strconv"
	"time"
)

var errDuration = errors.New("write seconds, or a time such as 90s, 15m, 1h30m, 7d or 2w")

// longUnits are those that Go's durations lack. They come first.
var longUnits = regexp.MustCompile(`^(?:([\d.]+)w)?(?:([\d.]+)d)?`)

// ParseDuration reads the value of any flag that takes a length of time. A bare number is seconds.
func ParseDuration(text string) (time.Duration, error) {
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		text += "s"
	}
	found := longUnits.FindStringSubmatch(text)
	rest := text[len(found[0]):]
	if found[0] != "" {
		rest = cmp.Or(rest, "0")
	}
	weeks, badWeeks := strconv.ParseFloat(cmp.Or(found[1], "0"), 64)
	days, badDays := strconv.ParseFloat(cmp.Or(found[2], "0"), 64)
	short, badRest := time.ParseDuration(rest)
	long := (7*weeks + days) * float64(24*time.Hour)
	if cmp.Or(badWeeks, badDays, badRest) != nil || short < 0 || long+float64(short) >= math.MaxInt64 {
		return 0, errDuration
	}
	return time.Duration(long) + short, nil
}

// duration is the value of such a flag.
type duration time.Duration

func (d *duration) Set(text string) error {
	parsed, err := ParseDuration(text)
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
